//! Outboard's driver for sandboxes in Docker containers, through the Engine API.

mod api;
mod archive;
mod attach;
mod caps;
mod create;
mod diagnose;
mod dir;
mod endpoint;
mod image;
mod inspect;
mod spec;

use std::sync::Arc;

use outboard_driver::remote::{ID_LABEL, STORE_LABEL, escape};
use outboard_driver::{
    Ability, Cap, Connection, Context, Diagnosis, Driver, Error, Inspection, Kind, Listed, Profile,
    Result, Root, Started, Target, async_trait, guest,
};
use serde_json::json;
use tokio::sync::OnceCell;

use self::{api::Api, api::Body, archive::Item, attach::Attach, endpoint::Endpoint};

/// The pids that Docker needs for a moment to run an exec.
const PIDS_FOR_ATTACH: u32 = 32;

/// The driver of the `docker` kind.
pub struct Docker {
    context: Arc<Context>,
    api: OnceCell<Api>,
}

impl Docker {
    /// Touches nothing until it is used.
    pub fn new(context: Arc<Context>) -> Self {
        Self { context, api: OnceCell::new() }
    }

    async fn api(&self) -> Result<&Api> {
        let open =
            || async { Api::open(Endpoint::find(|name| self.context.variable(name))?).await };
        self.api.get_or_try_init(open).await
    }
}

#[async_trait]
impl Driver for Docker {
    fn profile(&self) -> Profile {
        use Ability::*;
        Profile {
            abilities: [Profile::GUEST, &[Images, HostFolders, DirectNetwork, Privileges]].concat(),
            memory_mb: Cap::Adjustable,
            cpus: Cap::Adjustable,
            pids: Cap::Adjustable,
            disk_mb: Cap::Adjustable,
            ..Profile::default()
        }
    }

    fn is_configured(&self) -> bool {
        self.context.variable("DOCKER_HOST").is_some()
    }

    async fn start(&self, target: &Target) -> Result<Started> {
        let (api, settings) = (self.api().await?, &target.settings);
        check_platform(api)?;
        let shows_host = settings.dir.is_some() || !settings.mounts.is_empty();
        if shows_host && matches!(api.endpoint, Endpoint::Tcp(_)) {
            let what = "`dir` or `mounts` with a daemon reached over TCP";
            let advice = "copy the files in, or set DOCKER_HOST to this machine's socket";
            return Err(Error::unsupported(Kind::Docker, what, advice));
        }
        if target.fresh {
            // A crash may have cut an earlier attempt short, and a lost sandbox leaves its volumes.
            self.destroy(target).await?;
        }
        boot(api, &self.context, target).await.map_err(|error| target.after_partial_start(error))
    }

    async fn connect(&self, target: &Target) -> Result<Option<Connection>> {
        let (api, name) = (self.api().await?, spec::container_name(&target.id));
        let mut attached = attach::open(api, &name).await?;
        if let Attach::Failed(_) = attached {
            // Its commands may have used up `pids`. If it has just stopped instead, the retry shows that.
            let cap = target.settings.pids;
            set_pids(api, &name, cap.map(|pids| pids.saturating_add(PIDS_FOR_ATTACH))).await?;
            let again = attach::open(api, &name).await;
            set_pids(api, &name, cap).await?;
            attached = again?;
        }
        match attached {
            Attach::Open(pipe) => Ok(Some(Connection::Pipe(pipe))),
            Attach::NotRunning => Ok(None),
            Attach::Failed(reason) => Err(Error::Disconnected(reason)),
        }
    }

    async fn sleep(&self, target: &Target) -> Result<()> {
        let stop = format!("/containers/{}/stop?t=0", spec::container_name(&target.id));
        let stopped = self.api().await?.post(&stop, Body::None).await?;
        stopped.unless_missing("stop the container").map(drop)
    }

    async fn destroy(&self, target: &Target) -> Result<()> {
        let api = self.api().await?;
        let container = format!("/containers/{}", spec::container_name(&target.id));
        let mut removed = api.delete(&format!("{container}?force=1&v=1")).await?;
        if removed.message().contains("already in progress") {
            removed = api.post(&format!("{container}/wait?condition=removed"), Body::None).await?;
        }
        removed.unless_missing("remove the container")?;
        for volume in spec::volume_names(&target.id) {
            api.delete(&format!("/volumes/{volume}")).await?.unless_missing("remove a volume")?;
        }
        Ok(())
    }

    async fn resize(&self, target: &Target) -> Result<bool> {
        let api = self.api().await?;
        let Some(container) = api.container(&spec::container_name(&target.id)).await? else {
            return Ok(false);
        };
        caps::update(api, &container, &target.settings).await.map(|()| true)
    }

    async fn running(&self) -> Result<Vec<String>> {
        let filters = json!({ "label": [format!("{}={}", STORE_LABEL, self.context.label)] });
        let list = format!("/containers/json?filters={}", escape(&filters.to_string()));
        let found = self.api().await?.get(&list).await?.done("list containers")?.json();
        let ids = found.as_array().into_iter().flatten().map(|it| &it["Labels"][ID_LABEL]);
        Ok(ids.filter_map(|id| id.as_str().map(str::to_owned)).collect())
    }

    async fn daemon_id(&self) -> Result<Option<String>> {
        let info = self.api().await?.info().await?;
        Ok(info["ID"].as_str().filter(|id| !id.is_empty()).map(str::to_owned))
    }

    async fn list(&self) -> Result<Vec<Listed>> {
        inspect::list(self.api().await?, &self.context).await
    }

    async fn inspect(&self, target: &Target) -> Result<Option<Inspection>> {
        inspect::inspect(self.api().await?, &target.id).await
    }

    async fn diagnose(&self) -> Vec<Diagnosis> {
        let checked = async { diagnose::check(self.api().await?).await };
        checked.await.unwrap_or_else(|error| {
            vec![Diagnosis::from_message(
                "Docker daemon",
                &error.to_string(),
                "check `docker info`",
            )]
        })
    }
}

async fn boot(api: &Api, context: &Context, target: &Target) -> Result<Started> {
    let (name, guest) = (spec::container_name(&target.id), guest::Program::embedded()?);
    if target.fresh {
        create::create(api, context, target).await?;
    } else if !has_usable_container(api, &name, target).await? {
        check_volumes(api, target).await?;
        create::create(api, context, target).await?;
    } else if target.driver_data.as_deref() != Some(guest.digest) {
        create::upload(api, &name, spec::OWN_VOLUME, &[Item::File("guest", guest.bytes)]).await?;
    }
    let root = if target.settings.read_only { None } else { Some(root_of(api, &name).await?) };
    let started = api.post(&format!("/containers/{name}/start"), Body::None).await?;
    started.done("start the container")?;

    let reason = match attach::open(api, &name).await? {
        Attach::Open(pipe) => {
            // Stored so that a wake can tell whether the volume holds this version's guest.
            let driver_data = Some(guest.digest.to_owned());
            return Ok(Started { connection: Connection::Pipe(pipe), driver_data, root });
        }
        Attach::NotRunning => "its first process ended".to_owned(),
        Attach::Failed(reason) => reason,
    };
    let last_log_lines = attach::last_log_lines(api, &name).await;
    Err(Error::StartFailed(format!(
        "{reason}. {last_log_lines} Check that `memory_mb` and `pids` leave room, and `user` and `image`"
    )))
}

async fn root_of(api: &Api, name: &str) -> Result<Root> {
    let found = api.get(&format!("/containers/{name}/json")).await?;
    let container = found.done("inspect the container")?.json();
    let id = container["Id"].as_str().unwrap_or_default().to_owned();
    Ok(Root { id, is_unused: container["State"]["Status"] == "created" })
}

/// Brings a container's caps up to date, or removes it if its mounts no longer suit, since Docker cannot change those.
async fn has_usable_container(api: &Api, name: &str, target: &Target) -> Result<bool> {
    let Some(container) = api.container(name).await? else { return Ok(false) };
    let settings = &target.settings;
    // A writable root is not discarded just to resize /tmp.
    let suits_tmp = !settings.read_only
        || container["HostConfig"]["Tmpfs"]["/tmp"] == spec::tmp_options(settings);
    if suits_tmp && (settings.dir.is_none() || dir::is_up_to_date(&container, target)?) {
        return caps::update(api, &container, settings).await.map(|()| true);
    }
    api.delete(&format!("/containers/{name}")).await?.done("remove the container").map(|_| false)
}

/// The files are in the volumes, which outlive a pruned container.
async fn check_volumes(api: &Api, target: &Target) -> Result<()> {
    let [home, workspace] = spec::volume_names(&target.id);
    for volume in [home].into_iter().chain(target.settings.dir.is_none().then_some(workspace)) {
        if !api.has_volume(&volume).await? {
            return Err(Error::Lost);
        }
    }
    Ok(())
}

/// Refuses a daemon whose machine cannot run the embedded guest.
fn check_platform(api: &Api) -> Result<()> {
    let guest = guest::Program::embedded()?;
    let [os, architecture] = ["Os", "Arch"].map(|it| api.version[it].as_str().unwrap_or_default());
    if (os, architecture) != ("linux", guest.architecture()) {
        return Err(Error::Unavailable(format!(
            "the Docker daemon runs {os}/{architecture} containers, and this build of Outboard needs \
             linux/{}; set DOCKER_HOST to such a daemon, or build Outboard with OUTBOARD_GUEST \
             naming a guest for this one",
            guest.architecture()
        )));
    }
    Ok(())
}

/// A refusal is left for the next call to explain, since it means that the container is gone.
async fn set_pids(api: &Api, container: &str, pids: Option<u32>) -> Result<()> {
    let update = Body::Json(json!({ "PidsLimit": pids }));
    api.post(&format!("/containers/{container}/update"), update).await.map(drop)
}
