//! Finds sandboxes in the cluster without their records.

use outboard_driver::remote::{ID_LABEL, LOCATION_LABEL, STORE_LABEL};
use outboard_driver::{Inspection, Listed, Result};
use serde_json::Value;

use super::api::{Api, is_being_deleted, text, uid};
use super::{CLAIMS, Objects, PODS, status};

pub(super) async fn list(api: &Api<'_>, store_label: &str) -> Result<Vec<Listed>> {
    let mut found = Vec::new();
    for resource in [CLAIMS, PODS] {
        let listed = |it: &Value| {
            let label = |name: &str| it["metadata"]["labels"][name].as_str().map(str::to_owned);
            Some(Listed {
                id: label(ID_LABEL)?,
                location: label(LOCATION_LABEL),
                has_other_label: label(STORE_LABEL).as_deref() != Some(store_label),
                is_running: resource == PODS,
            })
        };
        let objects = api.list(resource, "label", ID_LABEL).await?;
        found.extend(objects.iter().filter(|it| !is_being_deleted(it)).filter_map(listed));
    }
    Ok(found)
}

impl Objects<'_> {
    pub(super) async fn inspect(&self) -> Result<Option<Inspection>> {
        let Some(claim) = self.get(CLAIMS).await?.filter(|it| !is_being_deleted(it)) else {
            let elsewhere = Inspection { may_be_unused: true, ..Inspection::default() };
            return Ok(self.is_elsewhere().await?.then_some(elsewhere));
        };
        let pod = self.get(PODS).await?;
        let cluster = self.api.cluster.credentials().await?.identity;
        let image = pod.as_ref().map(|pod| text(pod, "/spec/containers/0/image").to_owned());
        Ok(Some(Inspection {
            is_running: pod.is_some_and(|pod| !status::is_over(&pod)),
            may_be_unused: text(&claim, "/status/phase") != "Bound",
            driver_data: Some(format!("{}//{}/{cluster}", self.api.namespace, uid(&claim))),
            image,
            ..Inspection::default()
        }))
    }
}
