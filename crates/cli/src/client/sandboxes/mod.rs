//! The seam between commands and sandboxes, which are run either by this process or by a server.

pub(super) mod embedded;
pub(super) mod remote;

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use outboard::sandbox::{
    ProcessInfo, SandboxConfig, SandboxInfo, SandboxUpdate, UnknownFilter, UnknownSandboxes,
    Written,
};
use outboard::tools::ToolOutput;
use outboard::{Error, ErrorKind};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};

use super::http::Http;
use super::is_id;
use crate::failure::Failure;
use crate::settings::Settings;
use crate::shell_word::shell_word;

pub(crate) type Source = Box<dyn AsyncRead + Send + Unpin>;
pub(crate) type Sink<'a> = &'a mut (dyn AsyncWrite + Send + Unpin);

/// The methods are those of [`outboard::sandbox::Sandboxes`].
#[async_trait]
pub(crate) trait Sandboxes: Send + Sync {
    async fn create(&self, config: SandboxConfig) -> Result<SandboxInfo, Error>;
    /// For the caller to delete. If this process is killed first, it is removed later.
    async fn temporary(&self, config: SandboxConfig) -> Result<Box<dyn Handle>, Error>;
    async fn get(&self, id: &str) -> Result<Box<dyn Handle>, Error>;
    async fn list(&self) -> Result<Vec<SandboxInfo>, Error>;
    async fn unknown(&self, filter: &UnknownFilter) -> Result<UnknownSandboxes, Error>;
    async fn adopt(&self, id: &str, filter: &UnknownFilter) -> Result<SandboxInfo, Error>;
    async fn delete_unknown(&self, id: &str, filter: &UnknownFilter) -> Result<(), Error>;

    /// Unlike [`Handle::delete`], it gives up a sandbox whose node is gone.
    async fn delete(&self, id: &str) -> Result<(), Error>;
    /// Ends this process's part, and leaves background processes running.
    async fn close(&self) {}
}

/// The methods are those of [`outboard::sandbox::Sandbox`]. Dropping a call stops its command.
#[async_trait]
pub(crate) trait Handle: Send + Sync {
    fn id(&self) -> &str;
    /// With `sinks`, stdout and stderr go there, and not into the result.
    async fn exec(&self, exec: Exec, sinks: Option<(Sink<'_>, Sink<'_>)>) -> Result<Ended, Error>;
    async fn spawn(&self, command: Command) -> Result<ProcessInfo, Error>;
    async fn processes(&self) -> Result<Vec<ProcessInfo>, Error>;
    async fn daemons(&self) -> Result<Vec<String>, Error>;
    async fn process_output(&self, process: &str) -> Result<KeptOutput, Error>;
    /// The same as text, with known secrets masked.
    async fn masked_output(&self, process: &str) -> Result<String, Error>;
    /// No bytes close the process's input.
    async fn process_input(&self, process: &str, bytes: &[u8]) -> Result<(), Error>;
    async fn stop_process(&self, process: &str) -> Result<ProcessInfo, Error>;
    async fn upload(&self, path: &str, content: Source) -> Result<Written, Error>;
    async fn download(&self, path: &str) -> Result<Source, Error>;
    async fn port_url(&self, port: u16) -> Result<String, Error>;
    async fn call_tool(&self, name: &str, input: Value) -> Result<ToolOutput, Error>;
    async fn update(&self, update: SandboxUpdate) -> Result<SandboxInfo, Error>;
    async fn sleep(&self) -> Result<SandboxInfo, Error>;
    async fn delete(&self) -> Result<(), Error>;

    /// The sandbox itself, if this process runs it.
    fn embedded(&self) -> Option<&outboard::sandbox::Sandbox> {
        None
    }
}

/// A program and its arguments.
#[derive(Default)]
pub(crate) struct Command {
    pub words: Vec<String>,
    pub cwd: Option<String>,
    pub env: BTreeMap<String, String>,
}

/// A command to wait for.
#[derive(Default)]
pub(crate) struct Exec {
    pub command: Command,
    pub timeout: Option<Duration>,
    pub stdin: Option<Source>,
}

/// What is still kept of a background process's output.
pub(crate) struct KeptOutput {
    pub bytes: Vec<u8>,
    /// How many came before them.
    pub dropped: u64,
}

/// How a command ended, in the API's form.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Ended {
    #[serde(default)]
    pub stdout: String,
    #[serde(default)]
    pub stderr: String,
    pub exit_code: i32,
    pub timed_out: bool,
    #[serde(default)]
    pub truncated: bool,
    pub interrupted: bool,
    pub elapsed_ms: u64,
    pub notes: Vec<String>,
}

/// The sandboxes of the server that the settings name, or else those of the data folder.
pub(crate) async fn open(settings: &Settings) -> Result<Box<dyn Sandboxes>, Failure> {
    Ok(match &settings.url {
        Some(url) => Box::new(remote::Remote(Http::new(url, settings)?)),
        None => Box::new(embedded::Embedded::open(settings).await?),
    })
}

/// The sandbox that the user means.
pub(crate) async fn find(sandboxes: &dyn Sandboxes, id: &str) -> Result<Box<dyn Handle>, Failure> {
    let id = id.trim();
    let unknown = || {
        Failure::usage(format!("there is no sandbox {id:?}; `outboard sandbox list` shows them"))
    };
    if !is_id(id) {
        return Err(unknown());
    }
    sandboxes.get(id).await.map_err(|error| match error.kind() {
        ErrorKind::NotFound => unknown(),
        _ => error.into(),
    })
}

/// Deletes a temporary sandbox. A failure to do so never hides the `outcome` of its work.
pub(crate) async fn remove(
    sandbox: &dyn Handle,
    outcome: Result<(), Failure>,
) -> Result<(), Failure> {
    let Err(error) = sandbox.delete().await else { return outcome };
    let advice = format!("try `outboard sandbox delete {}`", sandbox.id());
    let failure = Failure::failed(format!("the sandbox was not removed: {error}; {advice}"));
    if outcome.is_ok() {
        return Err(failure);
    }
    failure.report();
    outcome
}

impl Command {
    /// The words, quoted so that a shell reads nothing into them.
    fn line(&self) -> String {
        self.words.iter().map(|word| shell_word(word)).collect::<Vec<_>>().join(" ")
    }
}
