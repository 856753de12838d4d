//! `outboard mcp`: a sandbox's tools for any MCP client, on stdio.
//!
//! This does not use the server of `rmcp` 3.16, which refuses the batches that MCP 2025-03-26 requires, lets
//! calls run on for 5 seconds after stdin has closed, and grows a debug build of that crate from 38 to 49 MB.

mod protocol;
mod service;

use std::io::{self, IsTerminal};
use std::pin::pin;

use clap::Args;
use futures_util::StreamExt;
use outboard::tools::{Group, Toolbox};
use outboard_client::sandbox::{Sandbox, SandboxConfig};
use tokio::io::AsyncWriteExt;

use self::service::Service;
use super::sandbox::{TemporarySandbox, open_backend};
use super::sandbox_flags::SandboxFlags;
use crate::failure::Failure;
use crate::interrupt::Interrupt;
use crate::settings::Settings;
use crate::terminal;

#[derive(Args)]
pub(crate) struct Mcp {
    /// Use this sandbox and keep it [default: a fresh one, which is removed at exit]
    #[arg(long)]
    id: Option<String>,
    /// Offer these groups of tools: shell, files, processes, browser [default: the first three]
    #[arg(long, value_name = "GROUPS", value_delimiter = ',')]
    tools: Vec<Group>,
    #[command(flatten)]
    sandbox: SandboxFlags,
}

impl Mcp {
    pub(crate) async fn run(self, settings: Settings) -> Result<(), Failure> {
        let config = self.sandbox.config(&settings)?;
        if self.id.is_some() && config != SandboxConfig::default() {
            let advice = "give them to `outboard sandbox create`";
            return Err(Failure::usage(format!("--id takes no sandbox flags; {advice}")));
        }
        let mut groups = self.tools;
        if groups.is_empty() {
            groups.extend(Toolbox::default().iter().map(|tool| tool.group()));
        }
        groups.extend(self.sandbox.browser.then_some(Group::Browser));
        let config = if groups.contains(&Group::Browser) { config.browser(true) } else { config };

        let interrupt = Interrupt::listen()?;
        let backend = open_backend(&settings).await?;
        // A signal is one of the usual ways for a client to end its server, so it is no failure.
        let serve = async |sandbox: &Sandbox| {
            interrupt.abortable(serve(sandbox, Toolbox::of(&groups))).await.unwrap_or(Ok(()))
        };
        let outcome = async {
            if let Some(id) = &self.id {
                return serve(&backend.find_sandbox(id).await?).await;
            }
            let temporary = TemporarySandbox::create(&backend, config).await?;
            let outcome = tokio::select! {
                outcome = serve(&temporary.sandbox) => outcome,
                never = temporary.keep_alive(), if backend.is_server() => match never {},
            };
            temporary.remove(outcome).await
        };
        let outcome = outcome.await;
        backend.sweep_and_close().await;
        outcome
    }
}

/// Serves until stdin or stdout is closed, which also stops the calls that still run.
async fn serve(sandbox: &Sandbox, toolbox: Toolbox) -> Result<(), Failure> {
    if io::stdin().is_terminal() {
        terminal::write_stderr("Waiting for an MCP client on stdin. Ctrl-D ends this.\n");
    }
    let service = Service::new(sandbox, toolbox);
    let (mut replies, mut stdout) = (pin!(service.replies()), tokio::io::stdout());
    while let Some(reply) = replies.next().await {
        let written = stdout.write_all(terminal::json_line(&reply)?.as_bytes()).await;
        match written.and(stdout.flush().await) {
            Ok(()) => {}
            Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => break,
            Err(cause) => return Err(Failure::failed(format!("cannot write to stdout: {cause}"))),
        }
    }
    Ok(())
}
