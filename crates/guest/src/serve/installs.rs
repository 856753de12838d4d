//! Sends what package managers install to the home folder, where commands cannot write to the system's.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};

use rustix::fs::Access;

use super::environment::{Variables, find_program};
use super::replace::save;

/// Variables that say where a tool installs, and their folders in the home folder.
const TARGETS: [(&str, &str); 5] = [
    ("BUN_INSTALL_BIN", ".local/bin"),
    ("CARGO_INSTALL_ROOT", ".local"),
    ("DENO_INSTALL_ROOT", ".local"),
    ("GEM_HOME", ".local/share/gem"),
    ("PNPM_HOME", ".local/share/pnpm"),
];

/// The same, for tools that use the home folder unless an image has told them otherwise.
const OVERRIDDEN_TARGETS: [(&str, &str); 11] = [
    ("BUNDLE_APP_CONFIG", ".bundle"),
    ("CARGO_HOME", ".cargo"),
    ("GOBIN", ".local/bin"),
    ("GOPATH", "go"),
    ("NPM_CONFIG_PREFIX", ".local"),
    ("npm_config_prefix", ".local"),
    ("PIPX_BIN_DIR", ".local/bin"),
    ("PIPX_HOME", ".local/share/pipx"),
    ("PYTHONUSERBASE", ".local"),
    ("UV_TOOL_BIN_DIR", ".local/bin"),
    ("UV_TOOL_DIR", ".local/share/uv/tools"),
];

/// Where the programs then are. pnpm has used both of its folders.
const PROGRAMS: [&str; 6] = [
    ".local/bin",
    ".local/share/gem/bin",
    ".local/share/pnpm",
    ".local/share/pnpm/bin",
    ".yarn/bin",
    "go/bin",
];

const NPMRC: &str = ".outboard/npmrc";

/// Changes the variables that commands start from. Those in `env` still win.
pub(super) fn redirect(variables: &mut Variables, home: &Path) {
    if is_writable(Path::new("/usr/local")) {
        return;
    }
    let before = variables.clone();
    let folder_in = |name: &str| before.get(OsStr::new(name)).map(PathBuf::from);
    let is_read_only = |name| folder_in(name).map(|folder| !is_writable(&folder));
    let mut set = |name: &str, value: OsString| variables.insert(name.into(), value);

    // Crates and settings that an image has put there would be lost by moving it.
    let cargo_is_filled = folder_in("CARGO_HOME").is_some_and(|folder| {
        ["registry", "config.toml"].iter().any(|part| folder.join(part).exists())
    });
    let targets = TARGETS.into_iter().filter(|(name, _)| is_read_only(name) != Some(false));
    let overridden = OVERRIDDEN_TARGETS.into_iter().filter(|(name, _)| {
        is_read_only(name) == Some(true) && !(*name == "CARGO_HOME" && cargo_is_filled)
    });
    for (name, folder) in targets.chain(overridden) {
        set(name, home.join(folder).into());
    }
    // What the image has installed or downloaded is still found.
    if let Some(gems) = folder_in("GEM_HOME").filter(|_| folder_in("GEM_PATH").is_none()) {
        set("GEM_PATH", format!("{}:", gems.display()).into());
    }
    let modules = folder_in("GOPATH").map(|folder| folder.join("pkg/mod"));
    if let Some(modules) = modules.filter(|it| it.exists() && folder_in("GOMODCACHE").is_none()) {
        set("GOMODCACHE", modules.into());
    }

    // The system's packages are safe here. pip then picks the user's folder by itself, but not in a virtual environment.
    set("PIP_BREAK_SYSTEM_PACKAGES", "1".into());
    if let Some(npmrc) = npm_settings(&before, home) {
        set("NPM_CONFIG_GLOBALCONFIG", npmrc.into());
    }

    let old: Vec<_> = folder_in("PATH").iter().flat_map(std::env::split_paths).collect();
    let new = PROGRAMS.iter().map(|folder| home.join(folder)).filter(|it| !old.contains(it));
    if let Ok(path) = std::env::join_paths(new.chain(old.iter().cloned())) {
        set("PATH", path);
    }
}

/// Cargo builds a member in the top folder of its workspace, which is read-only if only the member is ours.
pub(super) fn redirect_cargo_builds(variables: &mut Variables, workspace: &Path, home: &Path) {
    let is_read_only_top =
        |folder: &Path| folder.join("Cargo.toml").exists() && !is_writable(folder);
    if workspace.ancestors().any(is_read_only_top) && !workspace.join("target").exists() {
        variables.entry("CARGO_TARGET_DIR".into()).or_insert(home.join(".cache/target").into());
    }
}

/// A copy of npm's global settings, with a prefix. nvm refuses to work if the prefix is in a variable or in `~/.npmrc`.
fn npm_settings(variables: &Variables, home: &Path) -> Option<PathBuf> {
    if variables.keys().any(|name| name.eq_ignore_ascii_case("npm_config_globalconfig")) {
        return None;
    }
    let path = home.join(NPMRC);
    if !path.exists() {
        let node = find_program("node", variables, home).and_then(|node| node.canonicalize().ok());
        let beside_node = node.and_then(|node| Some(node.parent()?.parent()?.join("etc/npmrc")));
        let mut global = beside_node.into_iter().chain(["/etc/npmrc".into()]);
        let global = global.find(|file| file.is_file()).and_then(|file| fs::read(file).ok());
        save(&path, &[&global.unwrap_or_default()[..], b"\nprefix=${HOME}/.local\n"].concat())
            .ok()?;
    }
    Some(path)
}

/// Whether commands can write to this folder, or make it.
fn is_writable(folder: &Path) -> bool {
    let nearest = folder.ancestors().find(|above| above.exists());
    nearest.is_some_and(|nearest| rustix::fs::access(nearest, Access::WRITE_OK).is_ok())
}
