//! Makes the fork of a git worktree or submodule a repository of its own.
//!
//! Its `.git` is a file that names data outside the workspace, which the fork cannot see.

use outboard_guest::protocol::Root;

use super::Sandbox;
use crate::{Result, machine::Live};

/// What worktrees share. The rest of the main repository's data is the state of its own checkout.
const SHARED: [&str; 8] =
    ["config", "hooks", "info", "lfs", "objects", "packed-refs", "refs", "shallow"];
/// What ties a worktree's own data to the main repository.
const TIES: [&str; 3] = ["commondir", "gitdir", "locked"];

/// Folders in the source, each with the names to leave out, that make a `.git` when laid over each other.
pub(super) struct GitData(Vec<(String, Vec<String>)>);

impl Sandbox {
    /// `None` also if the data is not shown to this sandbox: then git does not work here either.
    pub(super) async fn outside_git_data(&self) -> Option<GitData> {
        self.cell.settings.dir.as_ref()?;
        let pointer = self.read_text(".git").await.ok()?;
        let own = pointer.strip_prefix("gitdir:")?.trim();
        if !own.starts_with('/') && !own.starts_with("../") {
            return None;
        }
        self.stat(format!("{own}/HEAD")).await.ok()?;
        let mut layers = vec![(own.to_owned(), TIES.map(String::from).into())];
        if self.stat(format!("{own}/commondir")).await.is_ok() {
            // It is `worktrees/NAME` in the main repository's data.
            let main = format!("{own}/../..");
            let names = self.list_dir(&main).await.ok()?.items.into_iter().map(|entry| entry.name);
            layers
                .insert(0, (main, names.filter(|name| !SHARED.contains(&name.as_str())).collect()));
        }
        Some(GitData(layers))
    }
}

impl GitData {
    pub(super) async fn copy(self, from: &Live, to: &Live, fork: &Sandbox) -> Result<()> {
        fork.remove(".git").await?;
        for (folder, without) in self.0 {
            let archive = from.pack(Root::Folder(folder), without).await?;
            to.unpack(Root::Folder(".git".into()), archive).await?;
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
