//! One sandbox's pod and claim, and who may remove them.

use std::time::Duration;

use outboard_driver::{Error, Inspection, Result, Target};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::api::{Api, is_being_deleted, pause, text, time_since, uid};
use super::{CLAIMS, PODS, spec, status};

/// A pod that is still there this long after its grace period is on a dead node.
const DEAD_NODE_TIMEOUT: Duration = Duration::from_secs(60);
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(180);

pub(super) struct Objects<'a> {
    pub api: Api<'a>,
    pub name: String,
    pub target: &'a Target,
}

/// What a record keeps of a boot: `NAMESPACE/POD'S UID/CLAIM'S UID/CLUSTER`.
pub(super) fn driver_data(pod: &Value, claim: &Value, cluster: &str) -> String {
    format!("{}/{}/{}/{cluster}", text(pod, "/metadata/namespace"), uid(pod), uid(claim))
}

/// A sandbox stays where its files are, even if the setting has changed since.
pub(super) fn recorded_namespace(target: &Target) -> Option<&str> {
    target.driver_data.as_deref().filter(|_| !target.fresh)?.split('/').next()
}

impl Objects<'_> {
    pub(super) async fn inspect(&self) -> Result<Option<Inspection>> {
        let Some(claim) = self.get(CLAIMS).await?.filter(|it| !is_being_deleted(it)) else {
            let elsewhere = Inspection { may_be_unused: true, ..Inspection::default() };
            return Ok(self.is_elsewhere().await?.then_some(elsewhere));
        };
        let pod = self.get(PODS).await?;
        let cluster = self.api.cluster.credentials().await?.identity;
        Ok(Some(Inspection {
            image: pod.as_ref().map(|pod| text(pod, "/spec/containers/0/image").to_owned()),
            is_running: pod.is_some_and(|pod| !status::is_over(&pod)),
            may_be_unused: text(&claim, "/status/phase") != "Bound",
            driver_data: Some(format!("{}//{}/{cluster}", self.api.namespace, uid(&claim))),
            ..Inspection::default()
        }))
    }

    pub(super) async fn get(&self, resource: &str) -> Result<Option<Value>> {
        self.api.get(resource, &self.name).await
    }

    /// The claim that holds its files.
    pub(super) async fn disk(&self) -> Result<Value> {
        let is_usable = |it: &Value| !is_being_deleted(it) && text(it, "/status/phase") != "Lost";
        match self.get(CLAIMS).await? {
            None if self.is_elsewhere().await? => Err(Error::Unavailable(
                "the sandbox's files are in another cluster; set KUBECONFIG and its context to that \
                 one, or delete the sandbox"
                    .into(),
            )),
            claim => claim.filter(is_usable).ok_or(Error::Lost),
        }
    }

    /// Whether it was made in another cluster. Ask only if its claim is missing: an authority may be renewed.
    pub(super) async fn is_elsewhere(&self) -> Result<bool> {
        let data = self.target.driver_data.as_deref().filter(|_| !self.target.fresh);
        let Some(recorded) = data.and_then(|it| it.split('/').nth(3)) else { return Ok(false) };
        Ok(recorded != self.api.cluster.credentials().await?.identity)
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
        Err(self.removal_timed_out(resource))
    }

    /// Deletes the pod, and waits until its processes have ended.
    pub(super) async fn delete_pod(&self) -> Result<()> {
        let began = Instant::now();
        while let Some(pod) = self.remove(PODS).await? {
            if status::has_ended(&pod) {
                // Only the pod records this, and it is about to be removed.
                if let Some(why) = status::termination_reason(&pod) {
                    tracing::warn!(sandbox = self.target.id, why, "the sandbox's pod was ended");
                }
                break;
            }
            if began.elapsed() > REMOVAL_TIMEOUT {
                return Err(self.removal_timed_out(PODS));
            }
            sleep(pause(began)).await;
        }
        Ok(())
    }

    /// Begins the deletion, which the cluster finishes, and returns the object as it was.
    pub(super) async fn remove(&self, resource: &str) -> Result<Option<Value>> {
        let Some(object) = self.get(resource).await? else { return Ok(None) };
        let has_ended = resource == PODS && status::has_ended(&object);
        if self.belongs_to_later_owner(&object) && !has_ended {
            return Err(self.taken_over());
        }
        let is_on_dead_node = resource == PODS
            && time_since(&object, "/metadata/deletionTimestamp") > DEAD_NODE_TIMEOUT;
        if !is_being_deleted(&object) || is_on_dead_node {
            self.api.delete(resource, &object, is_on_dead_node).await?;
        }
        Ok(Some(object))
    }

    /// Whether a later owner made it, while this process was paused or disconnected.
    ///
    /// The uid alone would not do: an owner may die before it has recorded what it made. Nor would the lease, which
    /// starts lower in a store that was restored.
    pub(super) fn belongs_to_later_owner(&self, object: &Value) -> bool {
        let mut recorded = self.target.driver_data.iter().flat_map(|it| it.split('/'));
        let lease = object["metadata"]["annotations"][spec::LEASE].as_str();
        lease.and_then(|lease| lease.parse().ok()).is_some_and(|it: u64| it > self.target.lease)
            && !recorded.any(|recorded| recorded == uid(object))
    }

    pub(super) fn taken_over(&self) -> Error {
        Error::Owned(self.target.id.clone())
    }

    fn removal_timed_out(&self, resource: &str) -> Error {
        let Self { api: Api { namespace, .. }, name, .. } = self;
        Error::Unavailable(format!(
            "Kubernetes has not removed {name} after {REMOVAL_TIMEOUT:?}; see \
             `kubectl describe -n {namespace} {resource} {name}`"
        ))
    }
}
