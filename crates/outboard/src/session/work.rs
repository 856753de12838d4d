//! Taking a session's work out, as a patch or a branch.

use outboard_repo::{Diff, Pushed};

use super::Session;
use crate::{Error, agent::Settings};

impl Session {
    /// The changes to its workspace since it began, as a patch that `git apply` takes.
    ///
    /// If that lacks any work, other than files that git ignores, it starts with `# warning` lines that name it.
    pub async fn diff(&self) -> Result<Vec<u8>, Error> {
        Ok(self.diff_with_warnings().await?.without_ignored().into_bytes())
    }

    /// Like [`Self::diff`], with the warnings apart from the patch.
    pub async fn diff_with_warnings(&self) -> Result<Diff, Error> {
        let Settings { origin, .. } = Settings::load(&self.backend.store, &self.ids.root).await?;
        Ok(self.backend.services.workspaces.diff(&origin, &self.sandbox().await?).await?)
    }

    /// Pushes its work to `branch` of its `repo`, never by force, and returns the commit.
    /// What is uncommitted goes in one more commit, with `message`. What the branch lacks is logged.
    pub async fn push(&self, branch: &str, message: Option<&str>) -> Result<String, Error> {
        let pushed = self.push_with_warnings(branch, message).await?;
        for warning in &pushed.warnings {
            tracing::warn!(session = self.id(), code = warning.code, "{warning}");
        }
        Ok(pushed.commit)
    }

    /// Like [`Self::push`], and also returns what the branch lacks.
    pub async fn push_with_warnings(
        &self,
        branch: &str,
        message: Option<&str>,
    ) -> Result<Pushed, Error> {
        let settings = Settings::load(&self.backend.store, &self.ids.root).await?;
        let no_repo = "the session has no `repo` to push to; take its diff instead";
        let repo = settings.agent.repo.as_ref().ok_or_else(|| Error::invalid(no_repo))?;
        let (workspaces, sandbox) = (&self.backend.services.workspaces, self.sandbox().await?);
        Ok(Box::pin(workspaces.push(&settings.origin, repo, &sandbox, branch, message)).await?)
    }
}
