//! What a handle offers about git in a `dir`.

use outboard_guest::protocol::{Command, Program};

use super::Sandbox;
use crate::{ExecOutput, Result, SandboxUpdate, git_guard::advice};

impl Sandbox {
    /// Changes `git_writable`. Never starts the sandbox, but one that is awake restarts before its next operation.
    pub async fn set_git_writable(&self, is_writable: bool) -> Result<()> {
        self.update(SandboxUpdate::default().git_writable(is_writable)).await
    }

    pub(super) fn add_git_notes(&self, command: &Command, output: &mut ExecOutput) {
        let settings = self.instance.settings();
        let Some((watch, dir)) = self.instance.git.as_ref().zip(settings.dir.as_ref()) else {
            return;
        };
        let command = match &command.program {
            Program::Shell(text) => text.clone(),
            Program::Argv(arguments) => arguments.join(" "),
        };
        let printed = [&*output.stdout, &*output.stderr];
        let advice = advice(dir, watch.is_git_writable(), &command, printed, !output.success());
        output.notes.extend(advice.map(str::to_owned).into_iter().chain(watch.take_notes()));
    }
}
