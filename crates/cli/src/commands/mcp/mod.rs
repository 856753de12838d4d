//! `outboard mcp`: a sandbox's tools for any MCP client, on stdio.

mod lines;
mod protocol;
mod service;

use std::convert::Infallible;
use std::io::{self, IsTerminal};
use std::pin::pin;
use std::time::Duration;

use clap::Args;
use futures_util::StreamExt;
use outboard::sandbox::SandboxConfig;
use outboard::tools::{Group, Toolbox};
use tokio::io::AsyncWriteExt;
use tokio_util::sync::CancellationToken;

use self::service::{MAX_CALLS, Service};
use super::sandbox_flags::SandboxFlags;
use crate::client::sandboxes::{self, Command, Exec, Handle, Sandboxes};
use crate::failure::Failure;
use crate::settings::Settings;
use crate::terminal;
use crate::turn::Interrupt;

const USE_EVERY: Duration = Duration::from_secs(3 * 60 * 60);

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
        let may_expire = self.id.is_none() && sandbox.embedded().is_none();
        let outcome = tokio::select! {
            served = serve(&*sandbox, toolbox) => served,
            () = interrupt.arrived() => Ok(()),
            never = keep_in_use(&*sandbox), if may_expire => match never {},
        };
        if self.id.is_some() { outcome } else { sandboxes::remove(&*sandbox, outcome).await }
    }
}

/// A server removes a temporary sandbox after a day without use, since its command may have been killed.
async fn keep_in_use(sandbox: &dyn Handle) -> Infallible {
    loop {
        tokio::time::sleep(USE_EVERY).await;
        let command = Command { words: vec!["true".into()], ..Command::default() };
        if let Err(error) = sandbox.exec(Exec { command, ..Exec::default() }, None).await {
            tracing::warn!(%error, "the server may remove the sandbox as unused");
        }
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
