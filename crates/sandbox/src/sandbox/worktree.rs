//! Makes the fork of a git worktree or submodule a repository of its own.
//!
//! Its `.git` is a file that names data outside the workspace, which the fork cannot see.

use std::sync::Arc;

use outboard_driver::machine::Machine;
use outboard_guest::protocol::{Request, Root};

use super::{Sandbox, fork::copy_folder};
use crate::{Error, Result};

/// What worktrees share. The rest of the main repository's data is the state of its own checkout.
const SHARED: [&str; 8] =
    ["config", "hooks", "info", "lfs", "objects", "packed-refs", "refs", "shallow"];
/// What ties a worktree's own data to the main repository.
const LINKS_TO_MAIN: [&str; 3] = ["commondir", "gitdir", "locked"];

impl Sandbox {
    /// Does nothing if the data is not shown to this sandbox: then git does not work here either.
    pub(super) async fn copy_outside_git_data(
        &self,
        from: &Arc<dyn Machine>,
        to: &dyn Machine,
        fork: &Sandbox,
    ) -> Result<()> {
        if self.instance.settings().dir.is_none() {
            return Ok(());
        }
        let pointer = if_there(self.read_text(".git").await)?.unwrap_or_default();
        let own = pointer.strip_prefix("gitdir:").unwrap_or_default().trim();
        let has =
            async |name| if_there(self.stat(format!("{own}/{name}")).await).map(|it| it.is_some());
        if !own.starts_with('/') && !own.starts_with("../") || !has("HEAD").await? {
            return Ok(());
        }
        // Folders, each with the names to leave out, that make a `.git` when they are merged.
        let mut layers = vec![(own.to_owned(), LINKS_TO_MAIN.map(String::from).into())];
        if has("commondir").await? {
            // Two stacks of reftables can't be laid over each other.
            if has("reftable").await? {
                return Ok(());
            }
            // It is `worktrees/NAME` in the main repository's data.
            let main = format!("{own}/../..");
            let names = self.list_dir(&main).await?.items.into_iter().map(|entry| entry.name);
            layers
                .insert(0, (main, names.filter(|name| !SHARED.contains(&name.as_str())).collect()));
        }
        fork.remove(".git").await?;
        for (folder, without) in layers {
            let pack = Request::Pack { root: Root::Folder(folder), without };
            copy_folder(from, pack, to, Root::Folder(".git".into())).await?;
        }
        // These say that the files are elsewhere, or that there are none.
        let is_kept = |line: &&[u8]| {
            let line = line.trim_ascii();
            !line.starts_with(b"worktree = ") && line != b"bare = true"
        };
        let config = fork.read_file(".git/config").await?;
        let lines: Vec<_> = config.split_inclusive(|&byte| byte == b'\n').filter(is_kept).collect();
        fork.write_file(".git/config", lines.concat()).await.map(drop)
    }
}

/// A connection that broke says nothing of the file.
fn if_there<T>(found: Result<T>) -> Result<Option<T>> {
    match found {
        Err(Error::File { .. } | Error::TooLarge(_) | Error::Invalid(_)) => Ok(None),
        found => found.map(Some),
    }
}
