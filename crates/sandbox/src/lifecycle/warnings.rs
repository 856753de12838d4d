//! Warnings about what was lost to a sleep, a crash or a new container, and about git settings that do not apply.

use std::time::Duration;

use outboard_driver::machine::Machine;
use outboard_guest::protocol::Leftovers;
use outboard_guest::protocol::Request;

use super::{Instance, try_ask};
use crate::{Ability, Error, ExecOutput, Result, Sandbox, SandboxRecord, git_settings};

const REPLY_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_LISTED: usize = 10;

/// Prints something if files need git-lfs and there is none.
const LFS_IS_MISSING: &str = "command -v git-lfs >/dev/null || \
    { git config filter.lfs.process >/dev/null && git ls-files ':(attr:filter=lfs)' | head -n 1; }";

impl Instance {
    /// Runs after each start, before any command.
    pub(super) async fn begin_boot(&self, machine: &dyn Machine) -> Result<()> {
        let SandboxRecord { unreported_boot, config, .. } = self.record().await?;
        if let Some(boot) = unreported_boot {
            self.warn_of_leftovers(machine, &boot, "The sandbox stopped").await;
        }
        let (dir, git_writable) = (config.dir.as_deref(), config.git_writable == Some(true));
        let mut git = git_settings::read(&self.manager.context, dir, git_writable).await;
        match machine.ask(&Request::ConfigureGit(git.files)).await {
            Ok(()) => {}
            Err(error @ (Error::Disconnected(_) | Error::Owned(_))) => return Err(error),
            // With a full disk, say, commands must still run, so that they can free space.
            Err(error) => git.problems.push(format!("Git's settings may not apply: {error}")),
        }
        for problem in git.problems {
            self.warn("git_settings", &problem).await;
        }
        Ok(())
    }

    /// Runs before a sleep. A warning that the observer refuses now is sent at the next start.
    pub(super) async fn end_boot(&self, machine: &dyn Machine) -> Result<()> {
        let boot = &machine.welcome().boot;
        if self.record().await?.unreported_boot.as_ref() == Some(boot)
            && self.warn_of_leftovers(machine, boot, "The sandbox went to sleep").await
        {
            self.claimed().await?.record.unreported_boot = None;
        }
        Ok(())
    }

    /// Returns whether nothing is left to report.
    async fn warn_of_leftovers(&self, machine: &dyn Machine, boot: &str, cause: &str) -> bool {
        let request = Request::Leftovers { boot: boot.to_owned() };
        let answer = try_ask(machine, &request, REPLY_TIMEOUT).await;
        let Some(Leftovers { daemons, files }) = answer else { return false };
        let mut losses = Vec::new();
        if !daemons.is_empty() {
            losses.push(format!(
                "That ended these programs, which commands had left running: {}. Start them again if they are \
                 needed; one that runs as a background process of its own keeps the sandbox awake.",
                list(&daemons)
            ));
        }
        if !files.is_empty() {
            losses.push(format!(
                "Its temporary folders were emptied, so these files are gone: {}. The workspace and the home \
                 folder are kept.",
                list(&files)
            ));
        }
        losses.is_empty()
            || self.warn("sandbox_state_lost", &format!("{cause}. {}", losses.join(" "))).await
    }

    /// `setup` is the output of that command, if the sandbox has one.
    pub(super) async fn warn_of_new_root(&self, setup: Option<&ExecOutput>) {
        let cause = self.profile().new_root_cause;
        let setup = match setup {
            None => String::new(),
            Some(output) if output.success() => " `setup` has run again.".to_owned(),
            Some(output) => format!(" `setup` ran again, and {}", output.describe()),
        };
        let message = format!(
            "{cause}, so anything that was installed or changed outside the workspace and the home folder \
             is gone.{setup}"
        );
        self.warn("sandbox_root_lost", &message).await;
    }

    /// A kind without images has the user's own git-lfs.
    pub(super) async fn warn_if_lfs_is_missing(&self, sandbox: &Sandbox) {
        if self.settings().dir.is_some()
            && self.profile().supports(Ability::Images)
            && sandbox.exec(LFS_IS_MISSING).await.is_ok_and(|found| !found.stdout.is_empty())
        {
            let message = "This repository keeps files in Git LFS, but the sandbox's image has no git-lfs. Git \
                           fails on those files once they change. Add git-lfs to `image`, or install it in `setup`.";
            self.warn("git_lfs_missing", message).await;
        }
    }
}

/// The sandbox chose these words, so they are bounded, and quoted with their control characters escaped.
fn list(items: &[String]) -> String {
    let quote = |item: &String| format!("{:?}", format!("{item:.200}")).replace("</", "<\\/");
    let quoted: Vec<_> = items.iter().take(MAX_LISTED).map(quote).collect();
    quoted.join(", ") + if items.len() >= MAX_LISTED { ", and perhaps more" } else { "" }
}
