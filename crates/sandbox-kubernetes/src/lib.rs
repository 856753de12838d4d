//! Outboard's driver for sandboxes in Kubernetes: a volume claim for each, and a pod while it is awake.
//!
//! All that is known of a sandbox is in its record and in the cluster, so any backend can take it over.

mod api;
mod attach;
mod credentials;
mod diagnose;
mod isolation;
mod kubeconfig;
mod objects;
mod program;
mod spec;
mod status;
mod template;
mod wait;

use std::sync::{Arc, OnceLock};

use outboard_driver::remote::{ID_LABEL, LOCATION_LABEL, STORE_LABEL};
use outboard_driver::{
    Ability, Cap, Connection, Context, Diagnosis, Driver, Error, Inspection, Kind, Listed, Network,
    Profile, Result, Root, SandboxConfig, Settings, Started, Storage, Target, async_trait,
};
use serde_json::Value;
use tokio::sync::Mutex;

use self::{api::Api, api::Cluster, objects::Objects, program::Program};

pub use outboard_api::sandbox::KubernetesSettings;

const PODS: &str = "pods";
const CLAIMS: &str = "persistentvolumeclaims";

/// The driver of the `kubernetes` kind.
pub struct Kubernetes {
    settings: KubernetesSettings,
    /// The store's label, in a form that Kubernetes accepts.
    label: String,
    cluster: Cluster,
    program: OnceLock<Result<Program>>,
    /// Keeps sandboxes that start together from each uploading the guest.
    uploading: Mutex<()>,
}

impl Kubernetes {
    /// Touches nothing until it is used.
    pub fn new(context: Arc<Context>, settings: KubernetesSettings) -> Self {
        let (label, program, uploading) =
            (spec::label_value(&context.label), OnceLock::new(), Mutex::new(()));
        Self { settings, label, cluster: Cluster::new(context), program, uploading }
    }

    fn image<'a>(&'a self, sandbox: &'a Settings) -> Result<&'a str> {
        sandbox.image.as_deref().or(self.settings.image.as_deref()).ok_or_else(|| {
            let advice = "set the sandbox's `image`, or `image` under [kubernetes] for all";
            Error::Invalid(format!("a kubernetes sandbox needs an image; {advice}"))
        })
    }

    async fn api(&self, namespace: Option<&str>) -> Result<Api<'_>> {
        let namespace = match namespace.or(self.settings.namespace.as_deref()) {
            Some(namespace) => namespace.to_owned(),
            None => self.cluster.credentials().await?.client.default_namespace().to_owned(),
        };
        Ok(Api { cluster: &self.cluster, namespace })
    }

    async fn objects<'a>(&'a self, target: &'a Target) -> Result<Objects<'a>> {
        let api = self.api(objects::recorded_namespace(target)).await?;
        Ok(Objects { api, name: spec::name(&target.id), target })
    }

    fn program(&self) -> Result<&Program> {
        self.program.get_or_init(Program::embedded).as_ref().map_err(Error::clone)
    }
}

#[async_trait]
impl Driver for Kubernetes {
    fn profile(&self) -> Profile {
        use Ability::*;
        Profile {
            abilities: [Profile::GUEST, &[Images, DirectNetwork, Privileges]].concat(),
            storage: Storage::Remote,
            memory_mb: Cap::Adjustable,
            cpus: Cap::Adjustable,
            // The default is `storage_size`.
            disk_mb: Cap::Fixed(None),
            pids_setting: Some("the kubelet's `podPidsLimit`"),
            new_root_cause: "The sandbox woke in a new pod",
            ..Profile::default()
        }
    }

    fn validate(&self, config: &SandboxConfig) -> Result<()> {
        let refuse = |what, advice| Err(Error::unsupported(Kind::Kubernetes, what, advice));
        if config.disk_mb == Some(0) {
            refuse("`disk_mb: 0`", "a volume needs a size; leave it out for `storage_size`")
        } else if config.user.as_deref().is_some_and(|user| spec::numeric_user(user).is_none()) {
            refuse("a name as `user`", "give numbers, like 1000:1000")
        } else {
            Ok(())
        }
    }

    fn preflight(&self, settings: &Settings) -> Result<()> {
        self.image(settings).map(drop)
    }

    async fn start(&self, target: &Target) -> Result<Started> {
        self.settings.validate()?;
        let objects = self.objects(target).await?;
        if target.settings.network != Network::Direct {
            isolation::provide(&objects.api, false).await?;
        }
        {
            let _uploading = self.uploading.lock().await;
            self.program()?.provide(&objects.api).await?;
        }
        let pod = spec::pod(self, target)?;
        let claim = if target.fresh {
            objects.replace(CLAIMS, &spec::claim(self, target)).await?
        } else {
            objects.disk().await?
        };
        let boot = async {
            let pod = objects.replace(PODS, &pod).await?;
            let pipe = objects.wait_for_guest(&pod, &self.settings).await?;
            let cluster = self.cluster.credentials().await?.identity;
            let driver_data = Some(objects::driver_data(&pod, &claim, &cluster));
            let root = Some(Root { id: api::uid(&pod).to_owned(), is_unused: true });
            Ok(Started { connection: Connection::Pipe(pipe), driver_data, root })
        };
        boot.await.map_err(|error| target.after_partial_start(error))
    }

    async fn connect(&self, target: &Target) -> Result<Option<Connection>> {
        let objects = self.objects(target).await?;
        let runs = async || {
            objects.get(PODS).await.map(|pod| pod.is_some_and(|it| status::is_running(&it)))
        };
        if !runs().await? {
            return Ok(None);
        }
        match attach::open(&objects.api, &objects.name).await? {
            Ok(pipe) => Ok(Some(Connection::Pipe(pipe))),
            Err(why) if runs().await? && !attach::is_gone(&why) => Err(Error::Disconnected(why)),
            Err(_) => Ok(None),
        }
    }

    async fn sleep(&self, target: &Target) -> Result<()> {
        self.objects(target).await?.delete_pod().await
    }

    async fn destroy(&self, target: &Target) -> Result<()> {
        let objects = self.objects(target).await?;
        if objects.get(PODS).await?.is_some_and(|pod| objects.belongs_to_later_owner(&pod)) {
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
        let ours = format!("{STORE_LABEL}={}", self.label);
        let pods = self.api(None).await?.list(PODS, "label", &ours).await?;
        let ids = pods.iter().filter_map(|pod| pod["metadata"]["labels"][ID_LABEL].as_str());
        Ok(ids.map(str::to_owned).collect())
    }

    async fn is_running(&self, target: &Target) -> Result<bool> {
        let pod = self.objects(target).await?.get(PODS).await?;
        Ok(pod.is_some_and(|pod| !status::is_over(&pod)))
    }

    async fn list(&self) -> Result<Vec<Listed>> {
        let (api, mut found) = (self.api(None).await?, Vec::new());
        for resource in [CLAIMS, PODS] {
            let listed = |it: &Value| {
                let label = |name: &str| it["metadata"]["labels"][name].as_str().map(str::to_owned);
                Some(Listed {
                    id: label(ID_LABEL)?,
                    location: label(LOCATION_LABEL),
                    has_other_label: label(STORE_LABEL).as_ref() != Some(&self.label),
                    is_running: resource == PODS,
                })
            };
            let objects = api.list(resource, "label", ID_LABEL).await?;
            found.extend(objects.iter().filter(|it| !api::is_being_deleted(it)).filter_map(listed));
        }
        Ok(found)
    }

    async fn inspect(&self, target: &Target) -> Result<Option<Inspection>> {
        self.objects(target).await?.inspect().await
    }

    async fn diagnose(&self) -> Vec<Diagnosis> {
        diagnose::diagnose(self).await
    }
}
