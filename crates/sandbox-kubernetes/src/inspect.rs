//! Finds sandboxes in the cluster without their records.

use serde_json::Value;

use super::{
    CLAIMS, Objects, PODS,
    api::{Api, is_being_deleted, text, uid},
    spec, startup,
};
use crate::{
    Result, SandboxConfig,
    drivers::{
        Found, Listed, Site,
        container::{ID_LABEL, LOCATION_LABEL, SITE_LABEL},
    },
};

pub(super) async fn list(api: &Api<'_>, site: &Site) -> Result<Vec<Listed>> {
    let (mut found, site_label) = (Vec::new(), spec::site_label(site));
    for resource in [CLAIMS, PODS] {
        let listed = |it: &Value| {
            let label = |name: &str| it["metadata"]["labels"][name].as_str().map(str::to_owned);
            Some(Listed {
                name: label(ID_LABEL)?,
                location: label(LOCATION_LABEL),
                has_site_label: label(SITE_LABEL).as_ref() == Some(&site_label),
                is_running: resource == PODS,
            })
        };
        let objects = api.list(resource, "label", ID_LABEL).await?;
        found.extend(objects.iter().filter(|it| !is_being_deleted(it)).filter_map(listed));
    }
    Ok(found)
}

impl Objects<'_> {
    pub(super) async fn inspect(&self) -> Result<Option<Found>> {
        let Some(claim) = self.get(CLAIMS).await?.filter(|it| !is_being_deleted(it)) else {
            return match self.is_elsewhere().await? {
                true => Ok(Some(Found::default())),
                false => Ok(None),
            };
        };
        let pod = self.get(PODS).await?;
        let cluster = self.api.cluster.access().await?.identity;
        let mut config = SandboxConfig::new();
        config.image = pod.as_ref().map(|pod| text(pod, "/spec/containers/0/image").to_owned());
        Ok(Some(Found {
            is_running: pod.is_some_and(|pod| !startup::is_over(&pod)),
            has_run: text(&claim, "/status/phase") == "Bound",
            stopped_at: None,
            instance: Some(format!("{}//{}/{cluster}", self.api.namespace, uid(&claim))),
            config,
        }))
    }
}
