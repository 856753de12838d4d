//! Shows a sandbox the user's own `agent-browser` and Chromium.

use std::fs;
use std::path::{Path, PathBuf};

use outboard_driver::host::{CHROMIUM_NAMES, HostPath};
use outboard_driver::{Context, Diagnosis, Error, Result, Settings};
use outboard_guest::jail::Access;

use super::view::View;

/// Where the browser tools look first.
const MOUNT: &str = "/browser";
const DRIVER: &str = "agent-browser";
const GET_DRIVER: &str = "run `npm install --global agent-browser`";
const GET_CHROMIUM: &str =
    "install chromium-headless-shell, chromium or google-chrome, but not as a snap";

/// Refuses a sandbox that asks for a browser which the host lacks.
pub(super) fn check(context: &Context, settings: &Settings) -> Result<()> {
    let path = context.variable("PATH").unwrap_or_default();
    let path = HostPath::new(&path, settings.dir.as_deref());
    let (program, fix) = match (driver(&path), chromium(&path)) {
        _ if is_given(settings) => return Ok(()),
        (None, _) => ("`agent-browser`", GET_DRIVER),
        (_, None) => ("Chromium", GET_CHROMIUM),
        _ => return Ok(()),
    };
    Err(Error::Invalid(format!(
        "a browser in a local sandbox needs {program} on PATH; {fix}, or set `kind` to docker"
    )))
}

pub(super) fn diagnose(context: &Context) -> Diagnosis {
    let path = context.variable("PATH").unwrap_or_default();
    let (path, subject) = (HostPath::new(&path, None), "local browser");
    match (driver(&path), chromium(&path)) {
        (Some(driver), Some(chromium)) => {
            Diagnosis::good(subject, format!("{} and {}", driver.display(), chromium.display()))
        }
        (None, Some(_)) => Diagnosis::broken(subject, "agent-browser is not on PATH", GET_DRIVER),
        (Some(_), None) => Diagnosis::broken(subject, "Chromium is not on PATH", GET_CHROMIUM),
        (None, None) => Diagnosis::broken(
            subject,
            "neither agent-browser nor Chromium is on PATH",
            format!("{GET_DRIVER}, and {GET_CHROMIUM}"),
        ),
    }
}

pub(super) fn show(view: &mut View, context: &Context, settings: &Settings) {
    let path = context.variable("PATH").unwrap_or_default();
    let (path, mount) = (HostPath::new(&path, settings.dir.as_deref()), Path::new(MOUNT));
    let Some(driver) = driver(&path).filter(|_| !is_given(settings)) else { return };
    view.show(&driver, &mount.join(DRIVER), Access::Read);
    let Some(chromium) = chromium(&path) else { return };
    // The program itself needs the files beside it. A script that starts it knows where they are.
    let is_whole = |folder: &&Path| folder.join("icudtl.dat").is_file() && !view.holds_home(folder);
    match chromium.parent().filter(is_whole) {
        Some(folder) => view.show(folder, &mount.join("chromium"), Access::Read),
        None => view.show(&chromium, &mount.join(CHROMIUM_NAMES[0]), Access::Read),
    }
}

/// Whether the user has put something of their own in its place.
fn is_given(settings: &Settings) -> bool {
    let mut places = settings.mounts.iter().map(|mount| Path::new(&mount.to));
    places.any(|to| to.starts_with(MOUNT))
        || settings.dir.as_ref().is_some_and(|dir| dir.starts_with(MOUNT))
}

/// The native program. What npm puts on `PATH` may be a launcher for the one beside it.
fn driver(path: &HostPath) -> Option<PathBuf> {
    let found = path.find(DRIVER)?;
    if found.extension().is_none_or(|extension| extension != "js") {
        return Some(found);
    }
    let libc = if cfg!(target_env = "musl") { "musl-" } else { "" };
    let native = format!("{DRIVER}-linux-{libc}{}", HostPath::npm_architecture());
    path.real(&found.with_file_name(native))
}

fn chromium(path: &HostPath) -> Option<PathBuf> {
    // A snap starts through a daemon on the host. Ubuntu's `chromium-browser` is a script for one.
    let is_snap = |file: &PathBuf| {
        let is_small = file.metadata().is_ok_and(|found| found.len() < 64 << 10);
        file.ends_with("snap")
            || is_small && fs::read_to_string(file).is_ok_and(|text| text.contains("/snap/bin/"))
    };
    CHROMIUM_NAMES.iter().filter_map(|name| path.find(name)).find(|file| !is_snap(file))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn npm_s_launcher_leads_to_the_native_program_and_a_snap_is_passed_over() {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path().canonicalize().unwrap();
        let native = folder.join(format!("agent-browser-linux-{}", HostPath::npm_architecture()));
        for file in [&native, &folder.join("agent-browser.js"), &folder.join("google-chrome")] {
            fs::write(file, "").unwrap();
        }
        std::os::unix::fs::symlink("agent-browser.js", folder.join(DRIVER)).unwrap();
        fs::write(folder.join("chromium-browser"), "exec /snap/bin/chromium \"$@\"").unwrap();

        let path = HostPath::new(folder.to_str().unwrap(), None);
        assert_eq!(driver(&path), Some(native));
        assert_eq!(chromium(&path), Some(folder.join("google-chrome")));
        let planted = HostPath::new(folder.to_str().unwrap(), Some(&folder));
        assert_eq!((driver(&planted), chromium(&planted)), (None, None));
    }
}
