//! Sandboxes in Kubernetes: a volume claim for each, and a pod while it is awake.
//!
//! All that is known of a sandbox is in its record and in the cluster, so any backend can take it over.

mod access;
mod api;
mod boot;
mod diagnose;
mod found;
mod isolation;
mod kubeconfig;
mod objects;
mod program;
mod relay;
mod spec;
mod startup;
mod template;

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use tokio::sync::Mutex;

use super::{
    Connection, Diagnosis, Driver, Found, Listed, Root, Site, Started, Target,
    container::{ID_LABEL, SITE_LABEL},
};
use crate::{Error, Network, Progress, Result};
use api::{Api, Cluster};
use objects::Objects;
use program::Program;

const PODS: &str = "pods";
const CLAIMS: &str = "persistentvolumeclaims";

pub(super) struct Kubernetes {
    site: Arc<Site>,
    cluster: Cluster,
    program: OnceLock<Result<Program>>,
    /// Keeps sandboxes that start together from each sending the guest.
    providing: Mutex<()>,
}

impl Kubernetes {
    pub(super) fn new(site: &Arc<Site>) -> Self {
        let (program, providing) = Default::default();
        Self { site: site.clone(), cluster: Cluster::new(site), program, providing }
    }

    async fn api(&self, namespace: Option<&str>) -> Result<Api<'_>> {
        let namespace = match namespace.or(self.site.kubernetes.namespace.as_deref()) {
            Some(namespace) => namespace.to_owned(),
            None => self.cluster.access().await?.client.default_namespace().to_owned(),
        };
        Ok(Api { cluster: &self.cluster, namespace })
    }

    async fn objects<'a>(&'a self, target: &'a Target) -> Result<Objects<'a>> {
        Ok(Objects::new(self.api(objects::recorded_namespace(target)).await?, target))
    }

    fn program(&self) -> Result<&Program> {
        self.program.get_or_init(Program::embedded).as_ref().map_err(Error::clone)
    }
}

#[async_trait]
impl Driver for Kubernetes {
    async fn start(
        &self,
        target: &Target,
        progress: &(dyn Fn(Progress) + Send + Sync),
    ) -> Result<Started> {
        self.site.kubernetes.validate()?;
        let objects = self.objects(target).await?;
        if target.settings.network != Network::Direct {
            isolation::provide(&objects.api).await?;
        }
        {
            let _alone = self.providing.lock().await;
            self.program()?.provide(&objects.api).await?;
        }
        let pod = spec::pod(&self.site, target, self.program()?)?;
        let claim = if target.fresh {
            objects.replace(CLAIMS, &spec::claim(&self.site, target)).await?
        } else {
            objects.disk().await?
        };
        let boot = async {
            let pod = objects.replace(PODS, &pod).await?;
            let pipe = objects.await_guest(&pod, &self.site.kubernetes, progress).await?;
            let cluster = self.cluster.access().await?.identity;
            let instance = Some(objects::instance(&pod, &claim, &cluster));
            let root = Some(Root { id: api::uid(&pod).to_owned(), is_unused: true });
            Ok(Started { connection: Connection::Pipe(pipe), instance, root })
        };
        boot.await.map_err(|error| target.midway(error))
    }

    async fn connect(&self, target: &Target) -> Result<Option<Connection>> {
        let objects = self.objects(target).await?;
        let runs = || async {
            Ok::<_, Error>(objects.get(PODS).await?.is_some_and(|pod| startup::is_running(&pod)))
        };
        if !runs().await? {
            return Ok(None);
        }
        match relay::open(&objects.api, &objects.name).await? {
            Ok(pipe) => Ok(Some(Connection::Pipe(pipe))),
            Err(why) if runs().await? && !relay::is_gone(&why) => Err(Error::Disconnected(why)),
            Err(_) => Ok(None),
        }
    }

    async fn sleep(&self, target: &Target) -> Result<()> {
        self.objects(target).await?.end_pod().await
    }

    async fn destroy(&self, target: &Target) -> Result<()> {
        let objects = self.objects(target).await?;
        if objects.get(PODS).await?.is_some_and(|pod| objects.is_anothers(&pod)) {
            return Err(objects.taken_over());
        }
        if objects.remove(CLAIMS).await?.is_none() && objects.is_elsewhere().await? {
            tracing::warn!(
                claim = objects.name,
                "the sandbox's claim is in another cluster; delete it there"
            );
        }
        objects.remove(PODS).await.map(drop)
    }

    /// Pods that have ended count, since they too have to be removed.
    async fn running(&self) -> Result<Vec<String>> {
        let ours = format!("{}={}", SITE_LABEL, spec::site_label(&self.site));
        let pods = self.api(None).await?.list(PODS, "label", &ours).await?;
        let ids = pods.iter().filter_map(|pod| pod["metadata"]["labels"][ID_LABEL].as_str());
        Ok(ids.map(str::to_owned).collect())
    }

    async fn is_running(&self, target: &Target) -> Result<bool> {
        let pod = self.objects(target).await?.get(PODS).await?;
        Ok(pod.is_some_and(|pod| !startup::is_over(&pod)))
    }

    async fn list(&self) -> Result<Vec<Listed>> {
        found::list(&self.api(None).await?, &self.site).await
    }

    async fn inspect(&self, target: &Target) -> Result<Option<Found>> {
        self.objects(target).await?.inspect().await
    }

    async fn diagnose(&self) -> Vec<Diagnosis> {
        diagnose::diagnose(self).await
    }
}
