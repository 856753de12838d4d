//! `outboard demo --serve`: the console, on a backend whose only model is a script.

use std::io::{self, IsTerminal, Write};
use std::process::Stdio;

use outboard::sandbox::SandboxConfig;
use outboard::{Agent, Approval, ModelSettings, NewSession, Outboard, ProviderSettings};
use outboard_server::{Server, Token};
use tempfile::NamedTempFile;
use tokio::process::Command;
use tokio::signal::unix::SignalKind;

use super::model::MODEL;
use super::scratch::Scratch;
use super::{Demo, print, script};
use crate::commands::serve::{bind, local_url};
use crate::failure::Failure;
use crate::interrupt::{Interrupt, listen_for};
use crate::settings::variable;
use crate::terminal::{self, Line, Style};

/// The console's form starts from the agent of this name.
const AGENT: &str = "default";
/// Short, so that there is sleep to see.
const IDLE_SECONDS: u32 = 2;

impl Demo {
    pub(super) async fn serve_console(&self) -> Result<(), Failure> {
        let interrupt = Interrupt::listen()?;
        let scratch = Scratch::new(script::CONSOLE).await?;
        let outcome = self.serve_until(&scratch, &interrupt).await;
        outcome.and(scratch.remove().await)?;
        print(Style::DIM, "\nThe demo's sessions and sandboxes have been removed.")
    }

    async fn serve_until(&self, scratch: &Scratch, interrupt: &Interrupt) -> Result<(), Failure> {
        // Closing the terminal cleans up too.
        let mut hangup = listen_for(SignalKind::hangup())?;
        let stop = async { drop(interrupt.abortable(hangup.recv()).await) };
        let (listener, address) = bind(self.listen.as_deref().unwrap_or("127.0.0.1:0")).await?;
        let outboard = self.backend(scratch).await?;
        let token = Token::kept_in(scratch.data_dir())?;
        // This token ends with the demo, so its link may be opened any number of times.
        let mut link = format!("{}/#token={}", local_url(address), token.expose());
        let start = |prompt| {
            outboard.session(NewSession::new(Agent::default()).base(AGENT).message(prompt))
        };
        start(script::CHAT).await?;
        start(script::PAGE).await?;
        link += &format!("&session={}", start(script::BUG).await?.id());

        terminal::print_lines([
            Line::new(Style::BOLD, "The console is at ").then(Style::ACCENT, &link)
        ])?;
        print(
            Style::DIM,
            "The model is a script and its prices are made up, so no key is needed. The rest is real.\n\
             Ctrl-C ends the demo and removes all that it made.",
        )?;
        let _kept_for_the_browser = open_in_browser(&link);
        Ok(Server::new(outboard, token).run(listener, stop).await?)
    }

    async fn backend(&self, scratch: &Scratch) -> Result<Outboard, Failure> {
        let mut sandbox = SandboxConfig::new().kind(self.sandbox).idle_seconds(IDLE_SECONDS);
        sandbox.image.clone_from(&self.image);
        let builder = Outboard::builder(scratch.data_dir())
            // None of the user's keys, so that nothing here can cost money.
            .variables([("OUTBOARD_MODEL", MODEL)])
            .provider("scripted", ProviderSettings::chat(&scratch.model.base_url))
            .model(MODEL, ModelSettings::default().prices(3.0, 15.0))
            .agent(AGENT, Agent::new(MODEL).sandbox(sandbox).approval("spawn", Approval::Ask));
        Ok(builder.open().await?)
    }
}

/// By way of a private file, since every user of the machine can read a command line.
fn open_in_browser(link: &str) -> Option<NamedTempFile> {
    let opener = if cfg!(target_os = "macos") {
        "open"
    } else {
        variable("DISPLAY").or_else(|| variable("WAYLAND_DISPLAY")).map(|_| "xdg-open")?
    };
    if !io::stdout().is_terminal() {
        return None;
    }
    let mut page = NamedTempFile::with_suffix(".html").ok()?;
    let link = link.replace('&', "&amp;");
    write!(page, r#"<!doctype html><meta http-equiv="refresh" content="0;url={link}">"#).ok()?;
    let mut command = Command::new(opener);
    command.arg(page.path()).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    // In a group of its own, the browser outlives the Ctrl-C that ends the demo.
    command.process_group(0).spawn().ok().map(|_| page)
}
