//! Runs this crate's shell scripts in a sandbox. Values reach them as variables, never as script text.

use std::time::Duration;

use outboard_sandbox::Sandbox;
use tokio::io::{AsyncReadExt, AsyncWrite};

use crate::error::one_line;
use crate::{Error, Result};

/// A script, after the shell functions that they all share.
macro_rules! with_functions {
    ($file:literal) => {
        concat!(
            include_str!("scripts/common.sh"),
            include_str!("scripts/repository.sh"),
            include_str!("scripts/snapshot.sh"),
            include_str!("scripts/compare.sh"),
            include_str!($file)
        )
    };
}

pub(crate) const BASELINE: &str = with_functions!("scripts/baseline.sh");
pub(crate) const BUNDLE: &str = with_functions!("scripts/bundle.sh");
pub(crate) const DIFF: &str = with_functions!("scripts/diff.sh");

pub(crate) const TIME_LIMIT: Duration = Duration::from_secs(15 * 60);

/// Work in a sandbox, with a scratch folder of its own there.
pub(crate) struct Job<'a> {
    sandbox: &'a Sandbox,
    /// Completes "cannot …".
    action: &'static str,
    name: String,
}

impl<'a> Job<'a> {
    pub(crate) fn new(sandbox: &'a Sandbox, action: &'static str) -> Self {
        Self { sandbox, action, name: format!("job-{}", uuid::Uuid::new_v4().simple()) }
    }

    /// Returns what the script printed, which is not to be trusted.
    pub(crate) async fn run(&self, script: &str, env: &[(&str, &str)]) -> Result<String> {
        let mut exec =
            self.sandbox.exec(script).timeout(TIME_LIMIT).env("OUTBOARD_JOB", &self.name);
        exec = exec.env("OUTBOARD_LFS_FILTER", crate::lfs::FILTER);
        for (name, value) in env {
            exec = exec.env(*name, *value);
        }
        let output = exec.await?;
        match output.exit_code {
            _ if output.timed_out => {
                Err(self.failure(format!("no result within {} seconds", TIME_LIMIT.as_secs())))
            }
            0 => Ok(output.stdout.trim_end().to_owned()),
            127 if output.stderr.is_empty() => Err(Error::GitMissingInSandbox),
            code => {
                let message = one_line(&format!("{}\n{}", output.notes.join("\n"), output.stderr));
                let silent = format!("git ended with code {code} in the sandbox");
                Err(self.failure(if message.is_empty() { silent } else { message }))
            }
        }
    }

    /// Copies a file out of the sandbox, unless it is past the limit.
    pub(crate) async fn download(
        &self,
        path: &str,
        to: &mut (impl AsyncWrite + Unpin),
        what: &'static str,
        megabytes: u64,
    ) -> Result<()> {
        let limit = megabytes << 20;
        let mut file = self.sandbox.open_file(path).await?.take(limit + 1);
        match tokio::time::timeout(TIME_LIMIT, tokio::io::copy(&mut file, to)).await {
            Ok(Ok(size)) if size > limit => Err(Error::TooLarge { what, megabytes }),
            Ok(Ok(_)) => Ok(()),
            Ok(Err(error)) => Err(self.failure(format!("the {what} did not arrive: {error}"))),
            Err(_) => Err(self.failure(format!("the {what} did not arrive in time"))),
        }
    }

    /// Removes the scratch folder. If that fails, a later job does it.
    pub(crate) async fn clean_up(&self) {
        let remove = self.sandbox.exec(r#"rm -rf "$HOME/.outboard/$OUTBOARD_JOB""#);
        let _ = remove.env("OUTBOARD_JOB", &self.name).timeout(Duration::from_secs(60)).await;
    }

    pub(crate) fn failure(&self, detail: String) -> Error {
        Error::Workspace { action: self.action, detail }
    }
}
