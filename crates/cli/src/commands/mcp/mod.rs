//! `outboard mcp`: a sandbox's tools for any MCP client, on stdio.

mod lines;
mod protocol;
mod service;

use std::io::{self, IsTerminal};
use std::pin::pin;

use clap::Args;
use futures_util::StreamExt;
use outboard::sandbox::SandboxConfig;
use outboard::tools::{Group, Toolbox};
use tokio::io::AsyncWriteExt;
use tokio_util::sync::CancellationToken;

use self::service::{MAX_CALLS, Service};
use super::sandbox_flags::SandboxFlags;
use crate::client::sandboxes::{self, Handle, Sandboxes};
use crate::failure::Failure;
use crate::settings::Settings;
use crate::terminal;
use crate::turn::Interrupt;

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
        let config = self.sandbox.config()?;
        if self.id.is_some() && config != SandboxConfig::default() {
            let advice = "give them to `outboard sandbox create`";
            return Err(Failure::usage(format!("--id takes no sandbox flags; {advice}")));
        }
        let interrupt = Interrupt::listen()?;
        let all = sandboxes::open(&settings).await?;
        let outcome = self.attend(&*all, config, &interrupt).await;
        all.close().await;
        outcome
    }

    async fn attend(
        &self,
        all: &dyn Sandboxes,
        config: SandboxConfig,
        interrupt: &Interrupt,
    ) -> Result<(), Failure> {
        let mut groups = self.tools.clone();
        if groups.is_empty() {
            groups.extend(Toolbox::default().iter().map(|tool| tool.group()));
        }
        groups.extend(self.sandbox.browser.then_some(Group::Browser));
        let config = if groups.contains(&Group::Browser) { config.browser(true) } else { config };
        let sandbox = match &self.id {
            Some(id) => sandboxes::find(all, id).await?,
            None => all.temporary(config).await?,
        };
        let toolbox = Toolbox::of(&groups);
        // A signal is one of the usual ways for a client to end its server.
        let outcome = interrupt.unless(serve(&*sandbox, toolbox)).await.unwrap_or(Ok(()));
        if self.id.is_some() { outcome } else { sandboxes::remove(&*sandbox, outcome).await }
    }
}

/// Answers until stdin or stdout is closed, which also stops the calls that still run.
async fn serve(sandbox: &dyn Handle, toolbox: Toolbox) -> Result<(), Failure> {
    if io::stdin().is_terminal() {
        terminal::write_stderr("Waiting for an MCP client on stdin. Ctrl-D ends this.\n");
    }
    let closed = CancellationToken::new();
    let service = Service::new(sandbox, toolbox, closed.clone());
    let requests = lines::read(tokio::io::stdin(), closed.drop_guard());
    // The room beyond the calls is for pings and cancellations.
    let mut replies =
        pin!(requests.map(|line| service.answer(line)).buffer_unordered(2 * MAX_CALLS));
    let mut stdout = tokio::io::stdout();
    while let Some(reply) = replies.next().await {
        let Some(reply) = reply else { continue };
        let written = stdout.write_all(terminal::json_line(&reply)?.as_bytes()).await;
        match written.and(stdout.flush().await) {
            Ok(()) => {}
            Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => break,
            Err(cause) => return Err(Failure::failed(format!("cannot write to stdout: {cause}"))),
        }
    }
    Ok(())
}
