//! The mounts in and around a `dir`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use outboard_driver::{DirMount, Result, Target, host::refusal};
use serde_json::{Value, json};

use super::spec::OWN_VOLUME;

pub(super) fn mounts(target: &Target) -> Result<Vec<Value>> {
    let Some(dir) = &target.settings.dir else { return Ok(Vec::new()) };
    if dir.starts_with(OWN_VOLUME) || dir == Path::new("/tmp") {
        return Err(refusal("dir", dir, "the sandbox needs that path; name another folder"));
    }
    let is_mounted = |path| target.settings.mounts.iter().any(|it| Path::new(&it.to) == path);
    let mut mounts = Vec::new();
    for mount in &target.dir_mounts {
        mounts.push(match mount {
            // The daemon would follow it, and show whatever it leads to.
            DirMount::Pin { from, .. } if from.is_symlink() => {
                let why = format!(
                    "git finds settings or hooks through the link {}, and Docker cannot make a link read-only; \
                     put what it leads to in its place, or set `kind` to local",
                    from.display()
                );
                return Err(refusal("dir", dir, &why));
            }
            DirMount::Bind { from, to, writable } | DirMount::Pin { from, to, writable } => bind(from, to, *writable),
            DirMount::Hide(path) if is_mounted(path) => continue,
            DirMount::Hide(path) if path.is_dir() => json!({ "Type": "tmpfs", "Target": path, "ReadOnly": true }),
            DirMount::Hide(path) => bind(Path::new("/dev/null"), path, false),
        });
    }
    Ok(mounts)
}

/// The guest's arguments for the paths that commands may not create.
pub(super) fn reserve_flags(target: &Target) -> impl Iterator<Item = Value> {
    target.reserved_paths.iter().flat_map(|path| [json!("--reserve"), json!(path)])
}

/// Whether a container has the target's mounts. Docker Desktop rewrites sources, so those are not compared.
pub(super) fn is_up_to_date(container: &Value, target: &Target) -> Result<bool> {
    let places = |mounts: &[Value]| -> BTreeSet<_> {
        let shown = mounts.iter().filter(|it| it["Type"] != "volume");
        let place = |it: &Value| json!([it["Type"], it["Target"], it["ReadOnly"] == true]);
        shown.map(|it| place(it).to_string()).collect()
    };
    let mut wanted = mounts(target)?;
    let own = target.settings.mounts.iter();
    wanted.extend(own.map(|mount| bind(&mount.from, Path::new(&mount.to), false)));
    let arguments = container["Config"]["Cmd"].as_array().into_iter().flatten();
    let flags = arguments.skip_while(|it| *it != "--reserve");
    let mounted = container["HostConfig"]["Mounts"].as_array().map_or(&[][..], Vec::as_slice);
    Ok(places(mounted) == places(&wanted) && flags.cloned().eq(reserve_flags(target)))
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
