use outboard_guest::protocol::Root;

use super::Sandbox;
use crate::{Error, Result, SandboxConfig, State, lifecycle::Origin};

impl Sandbox {
    /// A new sandbox, of any kind, with a copy of this one's workspace and home folder.
    ///
    /// Processes are not copied. The fork is temporary if this one is, and runs its `setup` only if that differs.
    pub async fn fork(&self, config: SandboxConfig) -> Result<Sandbox> {
        // Temporary at first, so that a failure or a crash leaves no half-made copy.
        let fork =
            Sandbox::temporary(&self.cell.fleet, config.checked()?, self.cell.load().await?.seed);
        let outcome = async {
            self.fork_into(&fork).await?;
            if self.cell.is_temporary() { Ok(()) } else { fork.keep().await }
        };
        match outcome.await {
            Ok(()) => Ok(fork),
            Err(error) => Err(error.after_clean_up(fork.delete().await)),
        }
    }

    /// Like [`fork`](Self::fork), into a sandbox that has been recorded but never used.
    pub async fn fork_into(&self, fork: &Sandbox) -> Result<()> {
        let (from, to) = (self.cell.load().await?, fork.cell.load().await?);
        if to.config.dir.is_some() {
            return Err(Error::Invalid(
                "a fork gets its own copy of the files, so it cannot have a `dir`".into(),
            ));
        }
        if to.state != State::None || to.id == from.id {
            return Err(Error::Invalid(format!(
                "sandbox {} is in use; fork into a new one",
                to.id
            )));
        }
        // With no files to copy, the fork gets the same ones from its provisioner when it is first used.
        if from.state == State::None
            && from.config.dir.is_none()
            && from.config.setup == to.config.setup
            && from.seed == to.seed
        {
            return Ok(());
        }
        let _awake = self.wake().await?;
        let covers_setup = from.config.setup == to.config.setup;
        fork.cell
            .set_origin(Some(Origin { sandbox: Sandbox::of(self.cell.clone()), covers_setup }));
        let outcome = fork.wake().await;
        fork.cell.set_origin(None);
        outcome.map(drop)
    }

    /// The archives pass through as bytes: only the two guests read them.
    pub(crate) async fn copy_files_to(&self, fork: &Sandbox) -> Result<()> {
        let ((from, _from_hold), (to, _to_hold)) = (self.enter().await?, fork.enter().await?);
        for root in [Root::Workspace, Root::Home] {
            to.unpack(root, from.pack(root).await?).await?;
        }
        Ok(())
    }
}
