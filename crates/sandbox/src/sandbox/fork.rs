use std::path::Path;
use std::sync::Arc;

use outboard_api::unstable::require;
use outboard_driver::machine::Machine;
use outboard_guest::protocol::{Request, Root};

use super::Sandbox;
use crate::{Result, SandboxConfig, State, lifecycle::Origin};

impl Sandbox {
    /// A new sandbox, of any kind, with a copy of this one's workspace and home folder.
    ///
    /// Processes and `mounts` are not copied. The fork is temporary if this one is. It skips its `setup` if that is
    /// the same, and could write nowhere else here: the root is read-only, and there are no `toolchains`.
    pub async fn fork(&self, config: SandboxConfig) -> Result<Sandbox> {
        require(config.dir.is_none(), || {
            "a fork gets its own copy of the files, so it cannot have a `dir`".into()
        })?;
        let manager = &self.instance.manager;
        let (config, seed) = (manager.checked(config)?, self.instance.load().await?.seed);
        // Temporary at first, so that a failure or a crash leaves no half-made copy.
        let fork = Sandbox::temporary(manager, config, seed);
        let outcome = async {
            self.fork_into(&fork).await?;
            if self.instance.is_temporary() { Ok(()) } else { fork.keep().await }
        };
        match outcome.await {
            Ok(()) => Ok(fork),
            Err(error) => Err(error.after_clean_up(fork.delete().await)),
        }
    }

    async fn fork_into(&self, fork: &Sandbox) -> Result<()> {
        let (from, to) = (self.instance.load().await?, fork.instance.load().await?);
        // With no files to copy, the fork gets the same ones from its provisioner when it is first used.
        if from.state == State::None
            && from.config.dir.is_none()
            && from.config.setup == to.config.setup
            && from.seed == to.seed
        {
            return Ok(());
        }
        let _awake = self.wake().await?;
        let own = self.instance.settings();
        let is_all_copied =
            own.read_only && !own.toolchains && !self.instance.profile().forks_rerun_setup;
        let covers_setup = is_all_copied && from.config.setup == to.config.setup;
        fork.instance
            .set_origin(Some(Origin { sandbox: Sandbox::of(self.instance.clone()), covers_setup }));
        let outcome = fork.wake().await;
        fork.instance.set_origin(None);
        outcome.map(drop)
    }

    /// The archives pass through as bytes: only the two guests read them.
    pub(crate) async fn copy_files_to(&self, fork: &Sandbox) -> Result<()> {
        let ((from, _from_hold), (to, _to_hold)) = (self.enter().await?, fork.enter().await?);
        for root in [Root::Workspace, Root::Home] {
            let without = [self.mounts_in(&root, &*from), fork.mounts_in(&root, &*to)].concat();
            copy_folder(&from, Request::Pack { root: root.clone(), without }, &*to, root).await?;
        }
        self.copy_outside_git_data(&from, &*to, fork).await
    }

    /// Where `mounts` appear within this root, relative to it.
    fn mounts_in(&self, root: &Root, machine: &dyn Machine) -> Vec<String> {
        let folders = match root {
            Root::Workspace => vec![self.instance.workspace.as_str(), "/workspace"],
            Root::Home => vec![machine.welcome().home.as_str()],
            Root::Folder(folder) => vec![folder.as_str()],
        };
        let settings = self.instance.settings();
        let names = settings.mounts.iter().filter_map(|mount| {
            folders.iter().find_map(|folder| Path::new(&mount.to).strip_prefix(folder).ok())
        });
        names.map(|name| name.to_string_lossy().into_owned()).collect()
    }
}

/// Unpacks the archive that `pack` gives into the other machine's `root`.
pub(super) async fn copy_folder(
    from: &Arc<dyn Machine>,
    pack: Request,
    to: &dyn Machine,
    root: Root,
) -> Result<()> {
    let mut archive = from.clone().download(from.stream(&pack, None, None).await?);
    to.content_of(to.upload(&Request::Unpack(root), None, &mut archive).await?)
}
