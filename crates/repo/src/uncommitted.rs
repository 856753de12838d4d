//! Finds the work in a `repo` on the backend that a checkout leaves out.
//!
//! `git status` runs in a scratch repository, since the real one's settings can name programs to run.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::time::Duration;

use crate::git::{Git, NOWHERE};
use crate::remote::Remote;
use crate::repo::object_format;
use crate::report::listed;
use crate::{Warning, lfs};

const TIME_LIMIT: Duration = Duration::from_secs(10);
const SETTINGS: &str = r"^core\.(autocrlf|eol|filemode|symlinks|ignorecase|excludesfile|attributesfile)$|^filter\.lfs\.clean$";

pub(crate) async fn warning(remote: &Remote) -> Option<Warning> {
    let repository = remote.path()?;
    let work_tree = if repository.ends_with(".git") { repository.parent()? } else { repository };
    let (mut paths, mut pending) = (Vec::new(), vec![String::new()]);
    let search = async {
        while let Some(prefix) = pending.pop() {
            let folder = work_tree.join(&prefix);
            let Some(changed) = changed_paths(&folder).await else { continue };
            paths.extend(changed.iter().map(|path| format!("{prefix}{path}")));
            pending.extend(submodules(&folder).await.iter().map(|path| format!("{prefix}{path}/")));
        }
    };
    // After a timeout, the warning names what has been found so far.
    let _ = tokio::time::timeout(TIME_LIMIT, search).await;
    let message = format!(
        "{} has uncommitted work, which is not in the checkout: {}. To work in the folder as it is, use `--dir` \
         (`dir`) instead of `--repo`.",
        work_tree.display(),
        listed(&paths, 0)
    );
    (!paths.is_empty()).then(|| Warning::new("uncommitted_work", message))
}

/// None for a bare repository, or one that cannot be read.
async fn changed_paths(work_tree: &Path) -> Option<Vec<String>> {
    let real = work_tree.join(".git");
    real.symlink_metadata().ok()?;
    let places = Git::new(&real, "rev-parse --path-format=absolute --git-dir --git-common-dir");
    let settings = Git::new(&real, "config -z --get-regexp").with_user_settings().args([SETTINGS]);
    let (places, settings) =
        tokio::join!(places.args(["--verify", "-q", "HEAD"]).finish(), settings.finish());
    let places = String::from_utf8(places.ok()?.stdout).ok()?;
    let mut places = places.lines();
    let (git_dir, common_dir) = (Path::new(places.next()?), Path::new(places.next()?));
    let head = places.next().unwrap_or("ref: refs/heads/main");

    let scratch = tempfile::tempdir().ok()?;
    let at = |name: &str| scratch.path().join(name);
    let format = object_format(head);
    let config =
        format!("[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = {format}\n");
    for name in ["refs", "outboard"] {
        fs::create_dir(at(name)).ok()?;
    }
    for (name, content) in [("HEAD", head), ("config", &config), ("outboard/lfs", lfs::FILTER)] {
        fs::write(at(name), content).ok()?;
    }
    for name in ["objects", "info"] {
        symlink(common_dir.join(name), at(name)).ok()?;
    }
    for entry in fs::read_dir(git_dir).ok()?.flatten() {
        let Ok(name) = entry.file_name().into_string() else { continue };
        if name == "index" || name.starts_with("sharedindex.") {
            symlink(entry.path(), at(&name)).ok()?;
        }
    }

    let mut git = Git::new(scratch.path(), "status --porcelain -z --no-renames");
    git = git.env("GIT_WORK_TREE", work_tree).env("GIT_OPTIONAL_LOCKS", "0");
    // The home folder has the user's own ignore rules.
    git =
        git.with_user_settings().env("GIT_CONFIG_GLOBAL", NOWHERE).env("GIT_CONFIG_NOSYSTEM", "1");
    for (key, value) in settings.ok()?.settings() {
        let filter = key.starts_with("filter.").then_some(r#"sh "$GIT_DIR/outboard/lfs" pointer"#);
        git = git.config(key, filter.unwrap_or(&value));
    }
    let entries = git.args(["--ignore-submodules=dirty"]).records().await.ok()?;
    Some(entries.iter().filter_map(|entry| entry.get(3..)).map(str::to_owned).collect())
}

async fn submodules(work_tree: &Path) -> Vec<String> {
    let file = work_tree.join(".gitmodules");
    if !file.is_file() {
        return Vec::new();
    }
    let git = Git::new(Path::new(NOWHERE), "config -z --file").args([file]);
    let listing = git.args(["--get-regexp", r"^submodule\..*\.path$"]).finish().await;
    let is_inside = |path: &String| {
        let folder = work_tree.join(path);
        folder != work_tree
            && folder.starts_with(work_tree)
            && folder.canonicalize().is_ok_and(|it| it == folder)
    };
    listing.iter().flat_map(|it| it.settings()).map(|(_, path)| path).filter(is_inside).collect()
}
