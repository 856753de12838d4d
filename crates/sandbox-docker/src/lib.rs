//! Sandboxes in Docker containers, through the Engine API.

mod api;
mod archive;
mod caps;
mod create;
mod diagnose;
mod dir;
mod endpoint;
mod found;
mod image;
mod relay;
mod spec;

use std::sync::Arc;

use async_trait::async_trait;
use hyper::Method;
use serde_json::json;
use tokio::sync::OnceCell;

use super::{
    Connection, Diagnosis, Driver, Found, Listed, Root, Site, Started, Target,
    container::{ID_LABEL, SITE_LABEL, escape},
    host_folders,
};
use crate::{Error, Kind, Result, link::GuestProgram};
use api::{Api, Body};
use archive::Item;
use endpoint::Endpoint;
use relay::Relay;

/// The pids that Docker needs for a moment to start the relay.
const ROOM_FOR_RELAY: u32 = 32;

pub(super) struct Docker {
    site: Arc<Site>,
    api: OnceCell<Api>,
}

impl Docker {
    pub(super) fn new(site: &Arc<Site>) -> Self {
        Self { site: site.clone(), api: OnceCell::new() }
    }

    async fn api(&self) -> Result<&Api> {
        let open = || async { Api::open(Endpoint::find(|name| self.site.variable(name))?).await };
        self.api.get_or_try_init(open).await
    }
}

#[async_trait]
impl Driver for Docker {
    async fn start(&self, target: &Target, progress: image::Report<'_>) -> Result<Started> {
        let (api, settings) = (self.api().await?, &target.settings);
        let guest = guest_for(api)?;
        let shows_host = settings.dir.is_some() || !settings.mounts.is_empty();
        if shows_host && matches!(api.endpoint, Endpoint::Tcp(_)) {
            let what = "`dir` or `mounts` with a daemon reached over TCP";
            let advice = "copy the files in, or set DOCKER_HOST to this machine's socket";
            return Err(Error::unsupported(Kind::Docker, what, advice));
        }
        host_folders::check(&self.site, settings)?;

        if target.fresh {
            // A crash may have cut an earlier attempt short, and a lost sandbox leaves its volumes.
            self.destroy(target).await?;
        }
        boot(api, &self.site, target, guest, progress).await.map_err(|error| target.midway(error))
    }

    async fn connect(&self, target: &Target) -> Result<Option<Connection>> {
        let (api, name) = (self.api().await?, spec::container_name(&target.id));
        let mut relay = relay::open(api, &name).await?;
        if let Relay::Failed(_) = relay {
            // Its commands may have used up `pids`, or it has just stopped, which this finds out.
            let cap = target.settings.pids;
            set_pids(api, &name, cap.map(|pids| pids.saturating_add(ROOM_FOR_RELAY))).await?;
            let again = relay::open(api, &name).await;
            set_pids(api, &name, cap).await?;
            relay = again?;
        }
        match relay {
            Relay::Open(pipe) => Ok(Some(Connection::Pipe(pipe))),
            Relay::NotRunning => Ok(None),
            Relay::Failed(reason) => Err(Error::Disconnected(reason)),
        }
    }

    async fn sleep(&self, target: &Target) -> Result<()> {
        let stop = format!("/containers/{}/stop?t=0", spec::container_name(&target.id));
        let stopped = self.api().await?.post(&stop, Body::None).await?;
        if !stopped.is_missing() {
            stopped.done("stop the container")?;
        }
        Ok(())
    }

    async fn destroy(&self, target: &Target) -> Result<()> {
        let api = self.api().await?;
        let container = format!("/containers/{}", spec::container_name(&target.id));
        let mut removed =
            api.call(Method::DELETE, &format!("{container}?force=1&v=1"), Body::None).await?;
        if removed.message().contains("already in progress") {
            removed = api.post(&format!("{container}/wait?condition=removed"), Body::None).await?;
        }
        if !removed.is_missing() {
            removed.done("remove the container")?;
        }
        for volume in spec::volume_names(&target.id) {
            let removed =
                api.call(Method::DELETE, &format!("/volumes/{volume}"), Body::None).await?;
            if !removed.is_missing() {
                removed.done("remove a volume")?;
            }
        }
        Ok(())
    }

    async fn resize(&self, target: &Target) -> Result<bool> {
        let api = self.api().await?;
        let found =
            api.get(&format!("/containers/{}/json", spec::container_name(&target.id))).await?;
        let container = found.done("inspect the container")?.json();
        caps::update(api, &container, &target.settings).await.map(|()| true)
    }

    async fn running(&self) -> Result<Vec<String>> {
        let filters = json!({ "label": [format!("{}={}", SITE_LABEL, self.site.label)] });
        let list = format!("/containers/json?filters={}", escape(&filters.to_string()));
        let found = self.api().await?.get(&list).await?.done("list containers")?.json();
        let ids = found.as_array().into_iter().flatten().map(|it| &it["Labels"][ID_LABEL]);
        Ok(ids.filter_map(|id| id.as_str().map(str::to_owned)).collect())
    }

    async fn daemon_id(&self) -> Result<Option<String>> {
        let info = self.api().await?.get("/info").await?.done("describe itself")?.json();
        Ok(info["ID"].as_str().filter(|id| !id.is_empty()).map(str::to_owned))
    }

    async fn list(&self) -> Result<Vec<Listed>> {
        found::list(self.api().await?, &self.site).await
    }

    async fn inspect(&self, target: &Target) -> Result<Option<Found>> {
        found::inspect(self.api().await?, &target.id).await
    }

    async fn diagnose(&self) -> Vec<Diagnosis> {
        diagnose::diagnose(self.api().await).await
    }
}

async fn boot(
    api: &Api,
    site: &Site,
    target: &Target,
    guest: GuestProgram,
    progress: image::Report<'_>,
) -> Result<Started> {
    let name = spec::container_name(&target.id);
    if target.fresh {
        create::create(api, site, target, guest, progress).await?;
    } else if !has_usable_container(api, &name, target).await? {
        check_volumes(api, target).await?;
        create::create(api, site, target, guest, progress).await?;
    } else if target.instance.as_deref() != Some(guest.digest) {
        create::upload(api, &name, spec::OWN, &[Item::File("guest", guest.bytes)]).await?;
    }
    let root = if target.settings.read_only { None } else { Some(root_of(api, &name).await?) };
    let started = api.post(&format!("/containers/{name}/start"), Body::None).await?;
    started.done("start the container")?;

    let reason = match relay::open(api, &name).await? {
        Relay::Open(pipe) => {
            // Stored so that a wake can tell whether the volume holds this version's guest.
            let instance = Some(guest.digest.to_owned());
            return Ok(Started { connection: Connection::Pipe(pipe), instance, root });
        }
        Relay::NotRunning => "its first process ended".to_owned(),
        Relay::Failed(reason) => reason,
    };
    let last_words = relay::last_words(api, &name).await;
    Err(Error::StartFailed(format!(
        "{reason}. {last_words} Check that `memory_mb` and `pids` leave room, and `user` and `image`"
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
    let found = api.get(&format!("/containers/{name}/json")).await?;
    if found.is_missing() {
        return Ok(false);
    }
    let container = found.done("inspect the container")?.json();
    let settings = &target.settings;
    let suits_dir = |layout| dir::is_up_to_date(&container, layout, settings);
    // A writable root is worth more than the size of /tmp.
    let suits_tmp = !settings.read_only
        || container["HostConfig"]["Tmpfs"]["/tmp"] == spec::tmp_options(settings);
    if suits_tmp && target.layout.as_deref().map_or(Ok(true), suits_dir)? {
        return caps::update(api, &container, settings).await.map(|()| true);
    }
    let removed = api.call(Method::DELETE, &format!("/containers/{name}"), Body::None).await?;
    removed.done("remove the container").map(|_| false)
}

/// The files are in the volumes, which outlive a pruned container.
async fn check_volumes(api: &Api, target: &Target) -> Result<()> {
    let [home, workspace] = spec::volume_names(&target.id);
    for volume in [home].into_iter().chain(target.settings.dir.is_none().then_some(workspace)) {
        let found = api.get(&format!("/volumes/{volume}")).await?;
        if found.is_missing() {
            return Err(Error::Lost);
        }
        found.done("inspect a volume")?;
    }
    Ok(())
}

/// The embedded guest, if the daemon's machine can run it.
fn guest_for(api: &Api) -> Result<GuestProgram> {
    let guest = GuestProgram::embedded().map_err(Error::Unavailable)?;
    let [os, architecture] = ["Os", "Arch"].map(|it| api.version[it].as_str().unwrap_or_default());
    if (os, architecture) != ("linux", guest.architecture()) {
        return Err(Error::Unavailable(format!(
            "the Docker daemon runs {os}/{architecture} containers, and this build of Outboard needs \
             linux/{}; set DOCKER_HOST to such a daemon, or build Outboard with OUTBOARD_GUEST \
             naming a guest for this one",
            guest.architecture()
        )));
    }
    Ok(guest)
}

/// A refusal is left for the next call to explain, since it means that the container is gone.
async fn set_pids(api: &Api, container: &str, pids: Option<u32>) -> Result<()> {
    let update = Body::Json(json!({ "PidsLimit": pids }));
    api.post(&format!("/containers/{container}/update"), update).await.map(drop)
}
