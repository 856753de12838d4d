//! Makes a sandbox's container and fills its volumes.

use hyper::Method;
use outboard_driver::{Context, Error, Result, Target, guest, remote::escape};

use super::api::{Api, Body};
use super::archive::{self, Item, Owner};
use super::spec::{self, OWN_VOLUME, WORKSPACE_IN_OWN_VOLUME};
use super::{caps, image};

pub(super) async fn create(api: &Api, context: &Context, target: &Target) -> Result<()> {
    let (settings, guest) = (&target.settings, guest::Program::embedded()?);
    let image = image::provide(api, settings, guest.architecture(), &*target.on_progress).await?;
    let user = spec::user(settings, &image)?;
    let mut container = spec::container(context, target, &image, &user)?;
    container["HostConfig"]["NanoCpus"] = caps::nano_cpus(api, settings).await?.into();

    let name = spec::container_name(&target.id);
    let path = format!("/containers/create?name={name}");
    let created =
        api.post(&path, Body::Json(container)).await?.done("create the container")?.json();
    for warning in created["Warnings"].as_array().into_iter().flatten() {
        tracing::warn!(sandbox = target.id, %warning, "Docker did not apply a setting");
    }

    if api.call(Method::HEAD, &archive_path(&name, "/bin/sh"), Body::None).await?.is_missing() {
        return Err(Error::StartFailed(format!(
            "the image {} has no shell at /bin/sh to run commands; set `image` to one that has, \
             such as its `-slim` or `:debug` variant",
            image.name
        )));
    }
    let owner = owner(api, &name, &user).await?;
    let mut items = vec![Item::File("guest", guest.bytes), Item::Folder("home", owner)];
    if settings.dir.is_none() {
        // A new volume belongs to root.
        items.push(Item::Folder(WORKSPACE_IN_OWN_VOLUME, owner));
    }
    upload(api, &name, OWN_VOLUME, &items).await
}

pub(super) async fn upload(api: &Api, container: &str, to: &str, items: &[Item<'_>]) -> Result<()> {
    let tar = Body::Tar(archive::pack(items));
    let reply = api.call(Method::PUT, &archive_path(container, to), tar).await?;
    reply.done(&format!("fill {to} in the container")).map(drop)
}

fn archive_path(container: &str, path: &str) -> String {
    format!("/containers/{container}/archive?path={}", escape(path))
}

/// The ids behind `user`, by the image's own list of users where it is a name.
async fn owner(api: &Api, container: &str, user: &str) -> Result<Owner> {
    let (name, group) = user.split_once(':').unwrap_or((user, ""));
    let gid = group.parse().ok();
    if let Ok(uid) = if name.is_empty() { Ok(0) } else { name.parse() } {
        return Ok((uid, gid.unwrap_or(0)));
    }
    let passwd = archive::first_text(&api.get(&archive_path(container, "/etc/passwd")).await?.body);
    let found = passwd.unwrap_or_default().lines().find_map(|line| {
        let mut ids = line.strip_prefix(name)?.strip_prefix(':')?.split(':').skip(1);
        Some((ids.next()?.parse().ok()?, gid.or(ids.next()?.parse().ok())?))
    });
    found.ok_or_else(|| {
        Error::StartFailed(format!(
            "the image has no user {name:?}; set `user` to one that it has, or to numbers like 1000:1000"
        ))
    })
}
