//! What the browser tools run: `agent-browser` from npm, and the Docker test image with that and Chromium added.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::{Services, cached, docker, docker_image, node, programs};
use crate::process;

const TAG: &str = "outboard-test-browser:latest";

/// The recipes in `docker/` and `docs/browser.md` name the same version.
const PACKAGE: &str = "agent-browser@0.41.2";
const CHROMIUM: &str = "chromium-headless-shell";

/// A `PATH` with both programs.
pub(super) fn path(services: &Services) -> Result<String> {
    let chromium = Path::new(services.supplied("OUTBOARD_TEST_CHROMIUM", "Chromium")?);
    let folder = chromium.parent().context("OUTBOARD_TEST_CHROMIUM is no path")?;
    Ok(format!("{}:{}", modules()?.join(".bin").display(), folder.display()))
}

fn modules() -> Result<PathBuf> {
    node::install_packages("agent-browser", &[PACKAGE])
}

/// Copies this machine's Chromium into the test image, which takes seconds where apt would take minutes.
pub(super) fn image(services: &Services) -> Result<String> {
    let host = services.supplied(docker::HOST, "Docker")?;
    let base = services.supplied(docker::IMAGE, "Docker")?;
    let launcher = programs::require(CHROMIUM, CHROMIUM)?;
    let version = process::output(Command::new(&launcher).arg("--version"))?;
    let base_id = docker::run(host, &["image", "inspect", "--format", "{{.Id}}", base])?;
    let recipe = [PACKAGE, &version, &base_id].join(",").replace(' ', "_");
    if docker_image::exists(host, TAG, &recipe) {
        return Ok(TAG.into());
    }
    let folder = cached("browser-layer", &recipe, |folder| {
        let architecture = if cfg!(target_arch = "x86_64") { "x64" } else { "arm64" };
        let driver = folder.join("usr/local/bin/agent-browser");
        let native =
            modules()?.join(format!("agent-browser/bin/agent-browser-linux-{architecture}"));
        process::run(Command::new("install").arg("-D").arg(native).arg(driver))?;
        let mut copy = Command::new("cp");
        copy.args(["--parents", "--recursive", "--dereference"]).args(chromium_files()?);
        process::run(copy.arg(folder))
    })?;
    let container = docker::run(host, &["create", base])?;
    let (from, to) = (folder.display(), format!("{container}:/"));
    let copy = |part| docker::run(host, &["cp", &format!("{from}/{part}"), &to]);
    let label = format!("--change=LABEL recipe={recipe}");
    let commit = |_| docker::run(host, &["commit", &label, &container, TAG]);
    let made = copy("usr").and_then(|_| copy("etc")).and_then(commit);
    docker::run(host, &["rm", &container])?;
    made.map(|_| TAG.into())
}

/// Debian's Chromium, the libraries that it loads, and a font.
fn chromium_files() -> Result<BTreeSet<PathBuf>> {
    let font = Path::new("/usr/share/fonts/truetype/dejavu/DejaVuSans.ttf");
    if !font.exists() {
        programs::install("fonts-dejavu-core")?;
    }
    let owned_by = |packages: &[&str]| -> Result<Vec<PathBuf>> {
        let listed = process::output(Command::new("dpkg").arg("--listfiles").args(packages))?;
        let is_wanted = |file: &PathBuf| file.is_file() && !file.starts_with("/usr/share");
        Ok(listed.lines().map(PathBuf::from).filter(is_wanted).collect())
    };
    // NSS loads its parts by name, so `ldd` does not show them.
    let mut files = owned_by(&[CHROMIUM, "chromium-common", "libnss3"])?;
    let linked = process::output(Command::new("ldd").arg(format!("/usr/lib/chromium/{CHROMIUM}")))?;
    files.extend(linked.split_whitespace().filter(|word| word.starts_with('/')).map(PathBuf::from));
    files.extend([font.into(), "/etc/fonts/fonts.conf".into()]);

    // The image keeps its own C library, which must match its loader.
    let libc = owned_by(&["libc6"])?;
    files.retain(|file| libc.iter().all(|part| part.file_name() != file.file_name()));
    // There `/lib` is a link, as here.
    let in_real_folder =
        |file: &PathBuf| Some(fs::canonicalize(file.parent()?).ok()?.join(file.file_name()?));
    Ok(files.iter().filter_map(in_real_folder).collect())
}
