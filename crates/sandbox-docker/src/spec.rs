//! Turns settings into the description of a container.

use std::{os::unix::fs::MetadataExt, path::Path};

use outboard_driver::guest::SOCKET;
use outboard_driver::host::{refusal, refuse_if_containing};
use outboard_driver::remote::{ID_LABEL, LOCATION_LABEL, STORE_LABEL};
use outboard_driver::{Context, Network, Result, Settings, Target, User};
use serde_json::{Value, json};

use super::archive::Owner;
use super::dir::{self, bind};
use super::image::Image;

/// A volume that holds the guest and the home folder.
pub(super) const OWN_VOLUME: &str = "/outboard";
pub(super) const GUEST: &str = "/outboard/guest";
pub(super) const WORKSPACE: &str = "/workspace";
/// A folder in [`OWN_VOLUME`] at which the workspace's volume is mounted again, so that an archive can set its owner.
/// Docker 29.7 skips an entry for the destination itself, and none takes an archive for a read-only root.
pub(super) const WORKSPACE_IN_OWN_VOLUME: &str = "workspace";
const NOBODY: Owner = (65534, 65534);

pub(super) fn container_name(id: &str) -> String {
    format!("outboard-{id}")
}

/// Named, so that they can be found and removed even when someone else has removed the container.
pub(super) fn volume_names(id: &str) -> [String; 2] {
    ["home", "workspace"].map(|part| format!("outboard-{id}-{part}"))
}

/// Who commands run as, in Docker's notation.
pub(super) fn user(settings: &Settings, image: &Image) -> Result<String> {
    let (uid, gid) = match (&settings.user, &settings.dir) {
        (User::Named(name), _) => return Ok(name.clone()),
        (User::OfImage, _) => return Ok(image.user.clone()),
        (User::Unprivileged, None) => NOBODY,
        // A bind mount keeps its owner, and nobody else could write there.
        (User::Unprivileged, Some(dir)) => match dir.metadata() {
            Ok(found) if found.uid() != 0 => (found.uid(), found.gid()),
            _ => {
                let why = "it belongs to root, so only root could work there in Docker; give it \
                           another owner, or set `kind` to local";
                return Err(refusal("dir", dir, why));
            }
        },
    };
    Ok(format!("{uid}:{gid}"))
}

/// Files in /tmp count as memory and outlive a killed command, so they must leave room.
pub(super) fn tmp_options(settings: &Settings) -> String {
    let size = settings.memory_mb.map(|megabytes| format!(",size={}", u64::from(megabytes) << 19));
    format!("exec,mode=1777{}", size.unwrap_or_default())
}

pub(super) fn container(
    context: &Context,
    target: &Target,
    image: &Image,
    user: &str,
) -> Result<Value> {
    let settings = &target.settings;
    let labels =
        json!({ STORE_LABEL: context.label, LOCATION_LABEL: target.location, ID_LABEL: target.id });
    let volume = |name: &str, to: &str| json!({ "Type": "volume", "Source": name, "Target": to, "VolumeOptions": { "Labels": labels } });
    let [home, workspace] = volume_names(&target.id);
    let mut mounts = vec![volume(&home, OWN_VOLUME)];
    match &settings.dir {
        Some(_) => mounts.extend(dir::mounts(target)?),
        None => {
            mounts.push(volume(&workspace, WORKSPACE));
            mounts.push(volume(&workspace, &format!("{OWN_VOLUME}/{WORKSPACE_IN_OWN_VOLUME}")));
        }
    }
    for mount in &settings.mounts {
        refuse_if_containing("mounts", &mount.from, &context.hidden_paths())?;
        let to = Path::new(&mount.to);
        if to.starts_with(OWN_VOLUME) || to == Path::new(WORKSPACE) || to == Path::new("/tmp") {
            return Err(refusal("mounts", to, "the sandbox needs that path; choose another `to`"));
        }
        mounts.push(bind(&mount.from, to, false));
    }

    let start = settings.dir.as_deref().unwrap_or(Path::new(WORKSPACE));
    // A filter implies "no new privileges", so whoever lifts that goes without.
    let set_id =
        if settings.dir.is_some() && settings.no_new_privileges { "refuse" } else { "allow" };
    let home = format!("{OWN_VOLUME}/home");
    let mut arguments = ["serve", "--socket", SOCKET].map(Value::from).to_vec();
    arguments.extend(["--workspace", &start.to_string_lossy()].map(Value::from));
    arguments.extend(["--home", &home, "--set-id", set_id].map(Value::from));
    arguments.extend(dir::reserve_flags(target));
    let memory = settings.memory_mb.map(|megabytes| u64::from(megabytes) << 20);
    Ok(json!({
        "Image": image.name,
        "Entrypoint": [GUEST],
        "Cmd": arguments,
        "WorkingDir": "/",
        "User": user,
        "Hostname": "sandbox",
        "Labels": labels,
        "Healthcheck": { "Test": ["NONE"] },
        "StopSignal": "SIGTERM",
        "HostConfig": {
            "Mounts": mounts,
            "Tmpfs": { "/tmp": tmp_options(settings) },
            // Every other policy is the proxy's, which is reached through the guest.
            "NetworkMode": if settings.network == Network::Direct { "default" } else { "none" },
            "ReadonlyRootfs": settings.read_only,
            "CapDrop": settings.capabilities.as_ref().map(|_| ["ALL"]),
            "CapAdd": settings.capabilities,
            "SecurityOpt": settings.no_new_privileges.then_some(["no-new-privileges"]),
            "Memory": memory,
            "MemorySwap": memory,
            "PidsLimit": settings.pids,
            "IpcMode": "private",
            "Init": false,
            // Only the guest writes here, and only why it could not start.
            "LogConfig": { "Type": "json-file", "Config": { "max-size": "64k" } },
        },
    }))
}
