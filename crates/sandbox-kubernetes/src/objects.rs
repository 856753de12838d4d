//! One sandbox's pod and claim, and who may remove them.

use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::{
    CLAIMS, PODS,
    api::{Api, is_being_deleted, pause, text, time_since, uid},
    spec, startup,
};
use crate::{Error, Result, drivers::Target};

/// A pod that outstays its grace by this long is on a node that is gone.
const GIVE_UP_ON_NODE: Duration = Duration::from_secs(60);
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(180);

pub(super) struct Objects<'a> {
    pub api: Api<'a>,
    pub name: String,
    target: &'a Target,
}

/// What a record keeps of a boot: `NAMESPACE/POD'S UID/CLAIM'S UID/CLUSTER`.
pub(super) fn instance(pod: &Value, claim: &Value, cluster: &str) -> String {
    format!("{}/{}/{}/{cluster}", text(pod, "/metadata/namespace"), uid(pod), uid(claim))
}

/// A sandbox stays where its files are, even if the setting has changed since.
pub(super) fn recorded_namespace(target: &Target) -> Option<&str> {
    target.instance.as_deref().filter(|_| !target.fresh)?.split('/').next()
}

impl<'a> Objects<'a> {
    pub(super) fn new(api: Api<'a>, target: &'a Target) -> Self {
        Self { api, name: spec::name(&target.id), target }
    }

    pub(super) async fn get(&self, resource: &str) -> Result<Option<Value>> {
        self.api.get(resource, &self.name).await
    }

    /// The claim that holds its files.
    pub(super) async fn disk(&self) -> Result<Value> {
        let is_sound = |it: &Value| !is_being_deleted(it) && text(it, "/status/phase") != "Lost";
        match self.get(CLAIMS).await? {
            None if self.is_elsewhere().await? => Err(Error::Unavailable(
                "the sandbox's files are in another cluster; set KUBECONFIG and its context to that \
                 one, or delete the sandbox"
                    .into(),
            )),
            claim => claim.filter(is_sound).ok_or(Error::Lost),
        }
    }

    /// Whether it was made in another cluster. Ask only if its claim is missing: an authority may be renewed.
    pub(super) async fn is_elsewhere(&self) -> Result<bool> {
        let instance = self.target.instance.as_deref().filter(|_| !self.target.fresh);
        let Some(recorded) = instance.and_then(|it| it.split('/').nth(3)) else { return Ok(false) };
        Ok(recorded != self.api.cluster.access().await?.identity)
    }

    /// Makes the pod or the claim, in place of any that an earlier boot has left.
    pub(super) async fn replace(&self, resource: &str, object: &Value) -> Result<Value> {
        let began = Instant::now();
        while began.elapsed() < REMOVAL_TIMEOUT {
            if let Some(made) = self.api.create(resource, object).await? {
                return Ok(made);
            }
            // A claim stays for as long as a pod uses it.
            for resource in [PODS, CLAIMS].into_iter().filter(|it| [PODS, resource].contains(it)) {
                self.remove(resource).await?;
            }
            sleep(pause(began)).await;
        }
        Err(self.lingers(resource))
    }

    /// Deletes the pod, and waits until its processes have ended.
    pub(super) async fn end_pod(&self) -> Result<()> {
        let began = Instant::now();
        while let Some(pod) = self.remove(PODS).await? {
            if startup::has_ended(&pod) {
                // The pod is the only record of this, and it is going.
                if let Some(why) = startup::hardship(&pod) {
                    tracing::warn!(sandbox = self.target.id, why, "the sandbox's pod was ended");
                }
                break;
            }
            if began.elapsed() > REMOVAL_TIMEOUT {
                return Err(self.lingers(PODS));
            }
            sleep(pause(began)).await;
        }
        Ok(())
    }

    /// Begins the deletion, which the cluster finishes, and returns the object as it was.
    pub(super) async fn remove(&self, resource: &str) -> Result<Option<Value>> {
        let Some(object) = self.get(resource).await? else { return Ok(None) };
        let has_ended = resource == PODS && startup::has_ended(&object);
        if self.is_anothers(&object) && !has_ended {
            return Err(self.taken_over());
        }
        if !is_being_deleted(&object) {
            self.api.delete(resource, &object, false).await?;
        } else if resource == PODS
            && time_since(&object, "/metadata/deletionTimestamp") > GIVE_UP_ON_NODE
        {
            self.api.delete(resource, &object, true).await?;
        }
        Ok(Some(object))
    }

    /// Whether a later owner made it, while this process was frozen or cut off.
    ///
    /// The uid alone would not do: an owner may die before it has recorded what it made. Nor would the lease, which
    /// starts lower in a store that was restored.
    pub(super) fn is_anothers(&self, object: &Value) -> bool {
        let mut recorded = self.target.instance.iter().flat_map(|instance| instance.split('/'));
        let lease = object["metadata"]["annotations"][spec::LEASE].as_str();
        lease.and_then(|lease| lease.parse().ok()).is_some_and(|it: u64| it > self.target.lease)
            && !recorded.any(|recorded| recorded == uid(object))
    }

    pub(super) fn taken_over(&self) -> Error {
        Error::Owned(self.target.id.clone())
    }

    fn lingers(&self, resource: &str) -> Error {
        let Self { api: Api { namespace, .. }, name, .. } = self;
        Error::Unavailable(format!(
            "Kubernetes has not removed {name} after {REMOVAL_TIMEOUT:?}; see \
             `kubectl describe -n {namespace} {resource} {name}`"
        ))
    }
}
