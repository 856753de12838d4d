//! The demo's temporary folder and model, and the `outboard run` processes that it starts on them.

use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant};

use outboard::sandbox::Sandboxes;
use outboard::{Event, EventKind, Outboard, Update};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

use super::model::{MODEL, Script, ScriptedModel};
use crate::failure::Failure;
use crate::settings::variable;
use crate::terminal::{self, Line, Style};
use crate::turn::{Detail, EventFormatter};

pub(super) struct Scratch {
    pub model: ScriptedModel,
    folder: TempDir,
}

/// An `outboard run --json` in a process of its own.
pub(super) struct RunProcess {
    pub pid: u32,
    pub started: Instant,
    pub events: Vec<Event>,
    process: Child,
    output: Lines<BufReader<ChildStdout>>,
    formatter: Option<EventFormatter>,
    /// Events up to this one were shown by an earlier backend.
    pub shown: u64,
}

impl Scratch {
    pub(super) async fn new(script: Script) -> Result<Self, Failure> {
        let failed = |cause| Failure::failed(format!("cannot set up the demo: {cause}"));
        let folder = tempfile::Builder::new().prefix("outboard-demo-").tempdir().map_err(failed)?;
        let scratch = Self { model: ScriptedModel::start(script).await.map_err(failed)?, folder };
        let url = &scratch.model.base_url;
        let settings = format!("model = '{MODEL}'\nproviders.scripted.base_url = '{url}'\n");
        std::fs::write(scratch.config(), settings).map_err(failed)?;
        Ok(scratch)
    }

    pub(super) fn start(&self, arguments: &[&str]) -> Result<RunProcess, Failure> {
        let failed =
            |cause: std::io::Error| Failure::failed(format!("cannot start a backend: {cause}"));
        let mut command = Command::new(std::env::current_exe().map_err(failed)?);
        command.args(["run", "--json"]).args(arguments);
        command.arg("--config").arg(self.config()).arg("--data-dir").arg(self.data_dir());
        for name in ["OUTBOARD_URL", "OUTBOARD_MODEL", "OUTBOARD_DATABASE_URL"] {
            command.env_remove(name);
        }
        // Each backend would repeat its warnings, such as that this machine lacks some caps.
        command.env("OUTBOARD_LOG", variable("OUTBOARD_LOG").as_deref().unwrap_or("error"));
        // In a group of its own, Ctrl-C reaches only the demo, which then cleans up.
        command.stdin(Stdio::null()).stdout(Stdio::piped()).process_group(0).kill_on_drop(true);
        self.model.take_first_request();
        let started = Instant::now();
        let mut process = command.spawn().map_err(failed)?;
        let output = BufReader::new(process.stdout.take().expect("stdout is piped")).lines();
        let pid = process.id().unwrap_or_default();
        let (events, formatter) = (Vec::new(), None);
        Ok(RunProcess { pid, started, events, process, output, formatter, shown: 0 })
    }

    /// Deletes the sandboxes, whose processes would outlive the folder, and then the folder.
    pub(super) async fn remove(self) -> Result<(), Failure> {
        let outboard = Outboard::open(self.data_dir()).await?;
        let deleted = delete_all(outboard.sandboxes()).await;
        outboard.close().await;
        deleted?;
        let path = self.folder.path().to_owned();
        self.folder
            .close()
            .map_err(|cause| Failure::failed(format!("cannot remove {}: {cause}", path.display())))
    }

    fn config(&self) -> PathBuf {
        self.folder.path().join("outboard.toml")
    }

    pub(super) fn data_dir(&self) -> PathBuf {
        self.folder.path().join("data")
    }
}

async fn delete_all(sandboxes: &Sandboxes) -> Result<(), Failure> {
    for sandbox in sandboxes.list(None, 1000).await? {
        // A backend that was killed just now holds its lease until the kernel has ended it.
        let deadline = Instant::now() + Duration::from_secs(5);
        while let Err(error) = sandboxes.delete(&sandbox.id).await {
            if Instant::now() > deadline {
                return Err(error.into());
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
    Ok(())
}

impl RunProcess {
    /// Shows its events, up to the first that is `wanted`.
    pub(super) async fn read_until(
        &mut self,
        wanted: impl Fn(&EventKind) -> bool,
    ) -> Result<Event, Failure> {
        loop {
            let line = self.output.next_line().await.ok().flatten();
            let event = line.and_then(|line| serde_json::from_str::<Event>(&line).ok());
            let event = event
                .ok_or_else(|| Failure::failed("the backend ended early; run `outboard doctor`"))?;
            self.show(&event)?;
            self.events.push(event.clone());
            if wanted(&event.kind) {
                return Ok(event);
            }
        }
    }

    /// Shows the rest of its turn, and waits for it to exit.
    pub(super) async fn finish(&mut self) -> Result<(), Failure> {
        self.read_until(|kind| matches!(kind, EventKind::TurnEnded { .. })).await?;
        let has_failed =
            |event: &Event| matches!(event.kind, EventKind::ToolFinished { is_error: true, .. });
        if self.process.wait().await.is_ok_and(|status| status.success())
            && !self.events.iter().any(has_failed)
        {
            return Ok(());
        }
        Err(Failure::failed("that did not work; `outboard doctor` says what this machine lacks"))
    }

    /// Says whether it was the signal that ended it.
    pub(super) async fn kill(&mut self) -> bool {
        let _ = self.process.start_kill();
        self.process.wait().await.is_ok_and(|status| status.signal() == Some(9))
    }

    fn show(&mut self, event: &Event) -> Result<(), Failure> {
        let formatter = self
            .formatter
            .get_or_insert_with(|| EventFormatter::new(&event.session, Detail::Brief));
        let mut lines = formatter.format(&event.session, &Update::Event(Box::new(event.clone())));
        if event.seq <= self.shown {
            formatter.forget_heading();
            return Ok(());
        }
        match &event.kind {
            EventKind::UserMessage { text, .. } => {
                lines.push(Line::new(Style::DIM, "you:    ").then(Style::PLAIN, text))
            }
            EventKind::AgentMessage { text, .. } => {
                let (label, indent) =
                    (Line::new(Style::DIM, "script: "), Line::new(Style::DIM, "        "));
                let columns = terminal::columns().min(92).saturating_sub(4);
                lines.extend(Line::new(Style::PLAIN, text).wrapped(columns, &label, &indent));
            }
            _ => {}
        }
        terminal::print_lines(
            lines.into_iter().map(|line| Line::new(Style::PLAIN, "   ").join(line)),
        )
    }
}
