//! The harnesses that are programs, and how a local sandbox gets the user's copy.

use std::path::{Path, PathBuf};

use outboard_api::{Error, ErrorCode, Harness};
use outboard_models::Api;
use outboard_sandbox::driver::{Workload, host::HostPath};
use outboard_sandbox::{Ability, SandboxConfig, Sandboxes};

use crate::claude_code::ClaudeCode;
use crate::codex::Codex;
use crate::protocol::Protocol;

/// Where the program is mounted. It is then `bin/NAME` in there.
pub(crate) const MOUNT: &str = "/harness";

pub struct Program {
    /// Its value of `harness`.
    pub(crate) harness: &'static str,
    pub(crate) command: &'static str,
    pub(crate) package: &'static str,
    pub(crate) api: Api,
    pub(crate) models: &'static str,
    pub(crate) protocol: &'static dyn Protocol,
}

const CLAUDE_CODE: Program = Program {
    harness: "claude-code",
    command: "claude",
    package: "@anthropic-ai/claude-code",
    api: Api::Messages,
    models: "one that Anthropic's Messages API serves, such as anthropic/claude-opus-5-6",
    protocol: &ClaudeCode,
};

const CODEX: Program = Program {
    harness: "codex",
    command: "codex",
    package: "@openai/codex",
    api: Api::Responses,
    models: "one that OpenAI's Responses API serves, such as openai/gpt-5.5",
    protocol: &Codex,
};

impl Program {
    /// `None` for a harness that runs in the backend.
    pub fn of(harness: Option<Harness>) -> Option<&'static Self> {
        match harness? {
            Harness::ClaudeCode => Some(&CLAUDE_CODE),
            Harness::Codex => Some(&CODEX),
            _ => None,
        }
    }

    /// Sizes a sandbox for it and, if that has the host's programs, mounts the copy on `path`.
    pub fn configure_sandbox(
        &self,
        sandbox: SandboxConfig,
        sandboxes: &Sandboxes,
        path: &str,
    ) -> Result<SandboxConfig, Error> {
        let kind = sandbox.kind.unwrap_or_default();
        self.check_kind(kind, sandboxes)?;
        let profile = sandboxes.profile(kind);
        let sandbox = profile.sized_for(sandbox, Workload::LargeProgram);
        let is_given = sandbox.mounts.iter().any(|mount| Path::new(&mount.to).starts_with(MOUNT));
        let uses_host =
            !profile.supports(Ability::Images) && profile.supports(Ability::HostFolders);
        if is_given || !uses_host {
            return Ok(sandbox);
        }
        let Self { harness, command, package, .. } = self;
        let found = self.find(path, sandbox.dir.as_deref()).ok_or_else(|| {
            let message = format!(
                "the {harness} harness needs `{command}` on PATH; get it with `npm install --global {package}`"
            );
            Error::from_code(ErrorCode::HarnessMissing, message)
        })?;
        // Codex's programs find each other within their package.
        let is_package = |folder: &&Path| folder.join(format!("{command}-package.json")).is_file();
        Ok(match found.ancestors().nth(2).filter(is_package) {
            Some(package) => sandbox.mount(package, MOUNT),
            None => sandbox.mount(&found, format!("{MOUNT}/bin/{command}")),
        })
    }

    /// The native program. What npm puts on `PATH` is a launcher for one in another package.
    fn find(&self, path: &str, dir: Option<&Path>) -> Option<PathBuf> {
        let path = HostPath::new(path, dir);
        let found = path.find(self.command)?;
        let Some(launcher) = found.ancestors().find(|folder| folder.ends_with(self.package)) else {
            return Some(found);
        };
        let (arch, command) = (std::env::consts::ARCH, self.command);
        let platform =
            format!("node_modules/{}-linux-{}", self.package, HostPath::npm_architecture());
        let places =
            [command.to_owned(), format!("vendor/{arch}-unknown-linux-musl/bin/{command}")];
        let native = launcher
            .ancestors()
            .flat_map(|above| places.iter().map(|place| above.join(&platform).join(place)))
            .find_map(|file| path.real(&file));
        Some(native.unwrap_or(found))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_program_that_the_agent_could_have_planted_is_passed_over() {
        let dir = tempfile::tempdir().unwrap();
        let dir = dir.path().canonicalize().unwrap();
        std::fs::write(dir.join("claude"), "").unwrap();
        let find = |within| super::CLAUDE_CODE.find(dir.to_str().unwrap(), within);
        assert_eq!(find(None), Some(dir.join("claude")));
        assert_eq!(find(Some(&dir)), None);
    }
}
