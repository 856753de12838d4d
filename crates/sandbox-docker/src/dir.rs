//! The mounts in and around a `dir`.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};

use super::spec::{OWN, WORKSPACE};
use crate::{
    Result,
    config::Resolved,
    drivers::host_folders::{
        git::{Layout, Protection},
        refusal,
    },
};

pub(super) fn mounts(layout: &Layout, settings: &Resolved) -> Result<Vec<Value>> {
    let dir = &layout.dir;
    if dir.starts_with(OWN) || dir == Path::new("/tmp") {
        return Err(refusal("dir", dir, "the sandbox needs that path; name another folder"));
    }
    // The daemon would follow it, and show whatever it leads to.
    if let Some(link) = layout.guarded.keys().find(|it| it.is_symlink()) {
        let why = format!(
            "git finds settings or hooks through the link {}, and Docker cannot make a link read-only; put what it \
             leads to in its place, or set `kind` to local",
            link.display()
        );
        return Err(refusal("dir", dir, &why));
    }
    let mut mounts: Vec<_> =
        layout.outside.iter().map(|(path, writable)| bind(path, path, *writable)).collect();
    for path in layout
        .covered
        .iter()
        .filter(|it| !settings.mounts.iter().any(|mount| Path::new(&mount.to) == *it))
    {
        mounts.push(match path.is_dir() {
            true => json!({ "Type": "tmpfs", "Target": path, "ReadOnly": true }),
            false => bind(Path::new("/dev/null"), path, false),
        });
    }
    let alias = (!dir.starts_with(WORKSPACE)).then_some(Path::new(WORKSPACE));
    for to in alias.into_iter().chain([&**dir]) {
        mounts.push(bind(dir, to, true));
        mounts.extend(
            layout.guarded_at(to).map(|(from, to, it)| bind(from, &to, it == Protection::Pinned)),
        );
    }
    Ok(mounts)
}

/// The guest's arguments for the paths that commands may not create.
pub(super) fn reserve_flags(layout: &Layout) -> impl Iterator<Item = Value> {
    layout.reserved.iter().flat_map(|path| [json!("--reserve"), json!(path)])
}

/// Whether a container was made for this layout. Docker Desktop rewrites sources, so only targets are compared.
pub(super) fn is_up_to_date(
    container: &Value,
    layout: &Layout,
    settings: &Resolved,
) -> Result<bool> {
    let places = |mounts: &[Value]| -> BTreeSet<_> {
        let shown = mounts.iter().filter(|it| it["Type"] != "volume");
        shown
            .map(|it| (it["Type"].to_string(), it["Target"].to_string(), it["ReadOnly"] == true))
            .collect()
    };
    let mut wanted = mounts(layout, settings)?;
    wanted
        .extend(settings.mounts.iter().map(|mount| bind(&mount.from, Path::new(&mount.to), false)));
    let flags = container["Config"]["Cmd"]
        .as_array()
        .into_iter()
        .flatten()
        .skip_while(|it| *it != "--reserve");
    let mounted =
        container["HostConfig"]["Mounts"].as_array().map(Vec::as_slice).unwrap_or_default();
    Ok(places(mounted) == places(&wanted) && flags.cloned().eq(reserve_flags(layout)))
}

pub(super) fn bind(from: &Path, to: &Path, writable: bool) -> Value {
    let tidy = |path: &Path| path.components().collect::<PathBuf>().to_string_lossy().into_owned();
    json!({
        "Type": "bind",
        "Source": tidy(from),
        "Target": tidy(to),
        "ReadOnly": !writable,
        // Before version 25, Docker leaves the mounts within a read-only one writable.
        "BindOptions": { "NonRecursive": !writable },
    })
}
