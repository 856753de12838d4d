//! `outboard demo`: a tour with real backends and a real sandbox, and a script for a model.

mod console;
mod model;
mod scratch;
mod script;

use std::time::Duration;

use clap::Args;
use outboard::sandbox::{Kind, State};
use outboard::{Event, EventKind, Outboard};

use self::scratch::Scratch;
use crate::failure::Failure;
use crate::interrupt::Interrupt;
use crate::terminal::format::duration;
use crate::terminal::{self, Line, Style};

/// How far into the three-second command the backend is killed.
const KILL_AFTER: Duration = Duration::from_millis(700);

#[derive(Args)]
pub(crate) struct Demo {
    /// The kind of sandbox to show
    #[arg(long, value_name = "KIND", default_value_t)]
    sandbox: Kind,
    /// A Docker or Kubernetes image, or an E2B template
    #[arg(long)]
    image: Option<String>,
    /// Open the web console on the scripted model, instead of giving the tour
    #[arg(long)]
    serve: bool,
    /// Where the console listens [default: a free port of 127.0.0.1]
    #[arg(long, value_name = "HOST:PORT", requires = "serve")]
    listen: Option<String>,
}

impl Demo {
    pub(crate) async fn run(self) -> Result<(), Failure> {
        if self.serve {
            return self.serve_console().await;
        }
        if self.sandbox == Kind::Memory {
            return Err(Failure::usage("that kind of sandbox ends with its backend; show another"));
        }
        let interrupt = Interrupt::listen()?;
        let scratch = Scratch::new(script::TOUR).await?;
        let outcome = interrupt.abortable(self.tour(&scratch)).await.flatten();
        outcome.and(scratch.remove().await)?;

        heading("Next, with a real model")?;
        terminal::print(
            "   export ANTHROPIC_API_KEY=…        # or OPENAI_API_KEY, GEMINI_API_KEY",
        )?;
        terminal::print("   outboard run --dir . \"Find a bug and fix it\"")?;
        heading("Or look round the web console, still without a key")?;
        terminal::print("   outboard demo --serve")?;
        print(Style::DIM, "\nThe demo's session and sandbox have been removed.")
    }

    async fn tour(&self, scratch: &Scratch) -> Result<(), Failure> {
        print(Style::BOLD, "Outboard demo")?;
        terminal::print(
            "The model here is a script, so no key is needed. The engine, the journal and\n\
             the sandbox are the real ones, and each time is measured as you watch.",
        )?;
        if cfg!(debug_assertions) {
            print(
                Style::DIM,
                "This is a debug build, which is several times slower than a release.",
            )?;
        }
        // Makes the journal, so that this one-off work is not in the first figure.
        Outboard::open(scratch.data_dir()).await?.close().await;
        let session = self.answer_without_a_sandbox(scratch).await?;
        start_lazily(scratch, &session).await?;
        survive_a_crash(scratch, &session).await
    }

    async fn answer_without_a_sandbox(&self, scratch: &Scratch) -> Result<String, Failure> {
        heading("1. An answer needs no sandbox")?;
        let mut arguments = vec![script::CHAT, "--sandbox", self.sandbox.as_str()];
        arguments.extend(self.image.iter().flat_map(|image| ["--image", image]));
        let mut backend = scratch.start(&arguments)?;
        let session = backend.read_until(|_| true).await?.session;
        backend.finish().await?;
        let asked = scratch.model.take_first_request();
        let asked = asked.ok_or_else(|| unexpected("the model was never called"))?;
        let has_files = scratch.data_dir().join("sandboxes").exists();
        if has_files || state_event(&backend.events, State::Starting).is_some() {
            return Err(unexpected("a sandbox was started"));
        }
        let time = duration(asked - backend.started);
        confirm(&format!("{time} from process start to the model request"))?;
        confirm("no sandbox: no process, no folder")?;
        Ok(session)
    }
}

async fn start_lazily(scratch: &Scratch, session: &str) -> Result<(), Failure> {
    heading("2. The sandbox starts when a tool needs it")?;
    let mut backend = scratch.start(&[script::LOOK, "--session", session])?;
    backend.finish().await?;
    let starting = state_event(&backend.events, State::Starting)
        .ok_or_else(|| unexpected("no sandbox was started"))?;
    let finished = tool_result(&backend.events).ok_or_else(|| unexpected("no command ran"))?.0;
    let time = duration(finished.at.since(starting.at));
    confirm(&format!("{time} from no sandbox to the command's result"))
}

async fn survive_a_crash(scratch: &Scratch, session: &str) -> Result<(), Failure> {
    heading("3. A command survives kill -9 of the backend")?;
    let mut first = scratch.start(&[script::BUILD, "--session", session])?;
    let started = first.read_until(|kind| matches!(kind, EventKind::ToolStarted { .. })).await?;
    tokio::time::sleep(KILL_AFTER).await;
    if !first.kill().await {
        return Err(unexpected("the backend ended before it could be killed"));
    }
    let kill = Line::new(Style::BAD, &format!("   $ kill -9 {}", first.pid));
    terminal::print_lines([kill.then(Style::DIM, "   # the backend, in mid-command")])?;

    let mut second = scratch.start(&["--session", session])?;
    second.shown = started.seq;
    let comment = format!("   # a new backend, pid {}", second.pid);
    let resume = Line::new(Style::BOLD, "   $ outboard run --session last");
    terminal::print_lines([resume.then(Style::DIM, &comment)])?;
    second.finish().await?;
    let (finished, output) =
        tool_result(&second.events).ok_or_else(|| unexpected("the command has no result"))?;
    if !output.contains("building\nbuilt\n") || !output.replace(' ', "").contains("runs:1\n") {
        return Err(unexpected("the command did not run exactly once"));
    }
    let took = duration(finished.at.since(started.at));
    confirm(&format!("the 3-second command ran once, and its whole output arrived after {took}"))
}

fn state_event(events: &[Event], wanted: State) -> Option<&Event> {
    events.iter().find(
        |event| matches!(event.kind, EventKind::SandboxState { state, .. } if state == wanted),
    )
}

fn tool_result(events: &[Event]) -> Option<(&Event, &str)> {
    events.iter().find_map(|event| match &event.kind {
        EventKind::ToolFinished { output, .. } => Some((event, output.as_str())),
        _ => None,
    })
}

fn heading(text: &str) -> Result<(), Failure> {
    terminal::print_lines([Line::default(), Line::new(Style::BOLD, text)])
}

fn confirm(claim: &str) -> Result<(), Failure> {
    print(Style::GOOD, &format!("   ✓ {claim}"))
}

fn unexpected(what: &str) -> Failure {
    Failure::failed(format!(
        "{what}, which should not happen; please report it with the output of `outboard doctor`"
    ))
}

fn print(style: Style, text: &str) -> Result<(), Failure> {
    terminal::print_lines([Line::new(style, text)])
}
