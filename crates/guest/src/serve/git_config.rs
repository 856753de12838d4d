//! Gives git its settings, through files in the home folder.
//!
//! The global configuration only includes our files, so whatever commands add to it wins and is kept.

use std::ffi::OsStr;
use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use super::replace::save;
use super::runtime::with_timeout;
use super::{Guest, Response, files};
use crate::protocol::{Command, Fault, GIT_CONFIG, GIT_FOLDER, GIT_OVERRIDES, GitFile, Reply};

/// Beside [`GIT_FOLDER`], which is replaced as a whole.
const DEFAULTS: &str = ".outboard/git-defaults";
/// A sandbox has one user, though its folders may seem to have other owners.
const TRUST: &str = "[safe]\n\tdirectory = *\n";
const IDENTITY: &str = "[user]\n\tname = Outboard\n\temail = agent@outboard.invalid\n";
const XDG_CONFIG: &str = ".config/git/config";
const MAX_CONFIG_BYTES: u64 = 1 << 20;

/// With no `settings`, those that are there stay: a fork has them from its source.
pub(super) async fn configure(guest: &Guest, settings: Vec<GitFile>) -> Response {
    let home = &guest.home;
    let failed = |error| Fault::io("save git's settings in", &home.to_string_lossy(), &error);
    if !home.join(DEFAULTS).exists() {
        let identity = if has_identity(guest).await { "" } else { IDENTITY };
        save(&home.join(DEFAULTS), [TRUST, identity].concat().as_bytes()).map_err(failed)?;
    }
    if !settings.is_empty() {
        let folder = home.join(GIT_FOLDER);
        let _ = fs::remove_dir_all(&folder);
        for file in settings {
            save(&folder.join(file.name), &file.bytes).map_err(failed)?;
        }
    }
    // Commands that write a `.gitconfig` tend to replace it, so that file is the second choice.
    let is_moved = guest.environment.with(&[])?.contains_key(OsStr::new("XDG_CONFIG_HOME"));
    if is_moved || include_in(&home.join(XDG_CONFIG)).is_err() {
        include_in(&home.join(".gitconfig")).map_err(failed)?;
    }
    Ok(Reply::Done)
}

/// The value of `GIT_CONFIG_PARAMETERS` that brings in the overrides, if there are any.
///
/// That is how `git -c` passes settings on. Unlike `GIT_CONFIG_COUNT`, it is read by every version and left alone by scripts.
pub(super) fn overrides(home: &Path) -> Option<String> {
    let file = Some(home.join(GIT_FOLDER).join(GIT_OVERRIDES)).filter(|file| file.is_file())?;
    Some(format!("'include.path={}'", file.to_str()?.replace('\'', r"'\''")))
}

/// Whether the image or a mount names a user, whom our default would hide.
async fn has_identity(guest: &Guest) -> bool {
    if !Path::new("/etc/gitconfig").exists() && !guest.home.join(XDG_CONFIG).exists() {
        return false;
    }
    let ask = Command { cwd: Some("/".into()), ..Command::argv(["git", "config", "user.email"]) };
    let Ok((git, _pipes)) = guest.launcher.launch(guest, &ask, false, true) else { return false };
    with_timeout(Duration::from_secs(10), git.exit_code()).await == Some(0)
}

/// Puts the includes first, unless the file has them.
fn include_in(config: &Path) -> io::Result<()> {
    let includes =
        format!("[include]\n\tpath = ~/{DEFAULTS}\n\tpath = ~/{GIT_FOLDER}/{GIT_CONFIG}\n");
    let old = files::read_up_to(config, MAX_CONFIG_BYTES + 1);
    let old = files::if_exists(old)?.unwrap_or_default();
    if old.len() as u64 > MAX_CONFIG_BYTES {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    if memchr::memmem::find(&old, includes.as_bytes()).is_some() {
        return Ok(());
    }
    save(config, &[includes.as_bytes(), &old].concat())
}
