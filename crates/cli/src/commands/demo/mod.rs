//! `outboard demo`: a tour with real backends and a real sandbox, and a script for a model.

mod console;
mod model;
mod scenes;
mod script;
mod stage;

use std::time::Duration;

use clap::Args;
use outboard::sandbox::{Kind, State};
use outboard::{Event, EventKind};

use self::stage::Stage;
use crate::failure::Failure;
use crate::terminal::figures::duration;
use crate::terminal::{self, Line, Style};
use crate::turn::Interrupt;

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
        if !self.sandbox.supports(outboard::sandbox::Ability::Durability) {
            return Err(Failure::usage("that kind of sandbox ends with its backend; show another"));
        }
        let interrupt = Interrupt::listen()?;
        let stage = Stage::new(script::TOUR).await?;
        let outcome = interrupt.unless(self.tour(&stage)).await;
        let cleared = stage.clear().await;
        outcome.unwrap_or(Err(Failure::silent(Failure::CANCELLED))).and(cleared)?;

        heading("Next, with a real model")?;
        for line in [
            "export ANTHROPIC_API_KEY=…        # or OPENAI_API_KEY, GEMINI_API_KEY",
            "outboard run --dir . \"Find a bug and fix it\"",
        ] {
            say(Line::new(Style::PLAIN, &format!("   {line}")))?;
        }
        heading("Or look round the web console, still without a key")?;
        say(Line::new(Style::PLAIN, "   outboard demo --serve"))?;
        say(Line::new(Style::DIM, "\nThe demo's session and sandbox have been removed."))
    }

    async fn tour(&self, stage: &Stage) -> Result<(), Failure> {
        say(Line::new(Style::BOLD, "Outboard demo"))?;
        say(Line::new(
            Style::PLAIN,
            "The model here is a script, so no key is needed. The engine, the journal and",
        ))?;
        say(Line::new(
            Style::PLAIN,
            "the sandbox are the real ones, and each time is measured as you watch.",
        ))?;
        if cfg!(debug_assertions) {
            say(Line::new(
                Style::DIM,
                "This is a debug build, which is several times slower than a release.",
            ))?;
        }
        stage.prepare().await?;
        let session = self.answer_without_a_sandbox(stage).await?;
        start_lazily(stage, &session).await?;
        survive_a_crash(stage, &session).await
    }

    async fn answer_without_a_sandbox(&self, stage: &Stage) -> Result<String, Failure> {
        heading("1. An answer needs no sandbox")?;
        let mut arguments = vec![script::CHAT, "--sandbox", self.sandbox.as_str()];
        arguments.extend(self.image.iter().flat_map(|image| ["--image", image]));
        let mut backend = stage.start(&arguments)?;
        let session = backend.until(|_| true).await?.session;
        backend.finish().await?;
        let asked =
            stage.model.take_first_request().ok_or_else(|| wrong("the model was never called"))?;
        if stage.has_sandbox_files() || when(&backend.events, State::Starting).is_some() {
            return Err(wrong("a sandbox was started"));
        }
        proven(&format!(
            "{} from process start to the model request",
            duration(asked - backend.started)
        ))?;
        proven("no sandbox: no process, no folder")?;
        Ok(session)
    }
}

async fn start_lazily(stage: &Stage, session: &str) -> Result<(), Failure> {
    heading("2. The sandbox starts when a tool needs it")?;
    let mut backend = stage.start(&[script::LOOK, "--session", session])?;
    backend.finish().await?;
    let starting =
        when(&backend.events, State::Starting).ok_or_else(|| wrong("no sandbox was started"))?;
    let finished = result(&backend.events).ok_or_else(|| wrong("no command ran"))?.0;
    proven(&format!(
        "{} from no sandbox to the command's result",
        duration(finished.at.since(starting.at))
    ))
}

async fn survive_a_crash(stage: &Stage, session: &str) -> Result<(), Failure> {
    heading("3. A command survives kill -9 of the backend")?;
    let mut first = stage.start(&[script::BUILD, "--session", session])?;
    let started = first.until(|kind| matches!(kind, EventKind::ToolStarted { .. })).await?;
    tokio::time::sleep(KILL_AFTER).await;
    if !first.kill().await {
        return Err(wrong("the backend ended before it could be killed"));
    }
    say(Line::new(Style::BAD, &format!("   $ kill -9 {}", first.pid))
        .then(Style::DIM, "   # the backend, in mid-command"))?;

    let mut second = stage.start(&["--session", session])?;
    second.shown = started.seq;
    let comment = format!("   # a new backend, pid {}", second.pid);
    say(Line::new(Style::BOLD, "   $ outboard run --session last").then(Style::DIM, &comment))?;
    second.finish().await?;
    let (finished, output) =
        result(&second.events).ok_or_else(|| wrong("the command has no result"))?;
    if !output.contains("building\nbuilt\n") || !output.replace(' ', "").contains("runs:1\n") {
        return Err(wrong("the command did not run exactly once"));
    }
    let took = duration(finished.at.since(started.at));
    proven(&format!("the 3-second command ran once, and its whole output arrived after {took}"))
}

fn when(events: &[Event], wanted: State) -> Option<&Event> {
    events.iter().find(
        |event| matches!(event.kind, EventKind::SandboxState { state, .. } if state == wanted),
    )
}

fn result(events: &[Event]) -> Option<(&Event, &str)> {
    events.iter().find_map(|event| match &event.kind {
        EventKind::ToolFinished { output, .. } => Some((event, output.as_str())),
        _ => None,
    })
}

fn heading(text: &str) -> Result<(), Failure> {
    say(Line::new(Style::PLAIN, "\n").then(Style::BOLD, text))
}

fn proven(claim: &str) -> Result<(), Failure> {
    say(Line::new(Style::GOOD, &format!("   ✓ {claim}")))
}

fn wrong(what: &str) -> Failure {
    Failure::failed(format!(
        "{what}, which should not happen; please report it with the output of `outboard doctor`"
    ))
}

fn say(line: Line) -> Result<(), Failure> {
    terminal::write_stdout(line.painted(Style::on_stdout).as_bytes())
}
