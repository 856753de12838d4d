//! Starting commands and reaping them.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Stdio};
use std::rc::Rc;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Pid, WaitOptions};

use super::caps::Counts;
use super::environment::find_program;
use super::process_tree::{MARKER_VARIABLE, ProcessSet};
use super::replace::save;
use super::runtime::{Fd, Notify};
use super::worker::Worker;
use super::{Guest, Phase};
use crate::protocol::{Channel, Command, Fault, FaultKind, Program};

/// How long output is still awaited from children that outlive a command and hold its pipes.
pub(super) const DRAIN_TIMEOUT: Duration = Duration::from_millis(100);

/// Linux refuses an argument of 128 KiB, so longer text goes to the shell as a file.
const MAX_ARGUMENT: usize = 120 << 10;

#[derive(Default)]
pub(super) struct Launcher {
    running: RefCell<BTreeMap<i32, Rc<Child>>>,
    launched: Cell<u64>,
    pub(super) launches: Notify,
    /// Our `oom_score_adj` and its value. It can be opened only while we are dumpable.
    oom_score: Option<(File, Vec<u8>)>,
}

/// A command that has been started.
pub(super) struct Child {
    pid: Pid,
    marker: String,
    pub(super) counts_before: Counts,
    pub(super) disk_hits_before: u64,
    _script: Option<Script>,
    exit_code: Cell<Option<i32>>,
    changes: Notify,
}

/// Our ends of a command's pipes.
pub(super) struct Pipes {
    pub(super) input: Option<Fd>,
    pub(super) outputs: Vec<(Channel, Fd)>,
}

/// A file with a long command, which is removed when this is dropped.
struct Script(PathBuf);

impl Launcher {
    pub(super) fn new() -> Self {
        let path = "/proc/self/oom_score_adj";
        let oom_score = File::options().write(true).open(path).ok().zip(fs::read(path).ok());
        Self { oom_score, ..Self::default() }
    }

    pub(super) fn launch(
        &self,
        guest: &Guest,
        command: &Command,
        with_input: bool,
        merge: bool,
    ) -> Result<(Rc<Child>, Pipes), Fault> {
        if guest.phase.get() != Phase::Serving {
            let message = "the sandbox is going to sleep, so the command was not started";
            return Err(Fault::new(FaultKind::Interrupted, message));
        }
        let cwd = enter(guest, command.cwd.as_deref())?;
        let variables = guest.environment.with(&command.env)?;
        let (mut process, script) = match &command.program {
            Program::Shell(text) => shell(guest, text)?,
            Program::Argv(arguments) => {
                let Some((name, arguments)) = arguments.split_first() else {
                    return Err(Fault::invalid("the command is empty"));
                };
                let program = find_program(name, &variables, &cwd).ok_or_else(|| {
                    Fault::new(FaultKind::NotFound, format!("there is no program {name:?} on PATH"))
                })?;
                let mut process = process::Command::new(program);
                process.arg0(name).args(arguments);
                (process, None)
            }
        };
        self.launched.update(|count| count + 1);
        let marker = format!("{}-{}", guest.boot, self.launched.get());
        process.env_clear().envs(variables).env("PWD", &cwd).env(MARKER_VARIABLE, &marker);
        process.process_group(0);

        let program = process.get_program().to_string_lossy().into_owned();
        let spawner = guest.quota.prepare_launch();
        let (counts_before, disk_hits_before) = (guest.caps.read(), guest.quota.limit_hits());
        let started = make_pipes(&mut process, with_input, merge)
            .and_then(|pipes| Ok((self.spawn(process, spawner)?, pipes)));
        let (pid, pipes) = started.map_err(|error| match Errno::from_io_error(&error) {
            Some(Errno::AGAIN) => Fault::new(
                FaultKind::PidsCap,
                "the sandbox has as many processes as its `pids` setting allows; stop some, or raise `pids`",
            ),
            _ => Fault::io("run", &program, &error),
        })?;
        let child = Rc::new(Child {
            pid,
            marker,
            counts_before,
            disk_hits_before,
            _script: script,
            exit_code: Cell::new(None),
            changes: Notify::default(),
        });
        self.running.borrow_mut().insert(pid.as_raw_pid(), child.clone());
        self.launches.notify_all();
        guest.quota.wake();
        Ok((child, pipes))
    }

    /// The child inherits the highest score, so at the memory cap the kernel kills commands and not us.
    /// Setting it on the child afterwards would miss whatever that had forked by then.
    fn spawn(&self, mut process: process::Command, spawner: Option<&Worker>) -> io::Result<Pid> {
        if let Some((file, _)) = &self.oom_score {
            let _ = rustix::io::write(file, b"1000");
        }
        let child = match spawner {
            Some(thread) => thread.run_blocking(move || process.spawn()),
            None => process.spawn(),
        };
        if let Some((file, own_score)) = &self.oom_score {
            let _ = rustix::io::write(file, own_score);
        }
        Ok(Pid::from_child(&child?))
    }

    /// Whether this is the first process of a command that still runs.
    pub(super) fn is_command(&self, pid: i32) -> bool {
        self.running.borrow().contains_key(&pid)
    }

    /// Collects every child that has exited, orphans too. True if any is left.
    pub(super) fn reap(&self) -> bool {
        loop {
            let (pid, status) = match rustix::process::wait(WaitOptions::NOHANG) {
                Ok(Some(exited)) => exited,
                other => return other.is_ok(),
            };
            if let Some(child) = self.running.borrow_mut().remove(&pid.as_raw_pid()) {
                let from_signal = status.terminating_signal().map(|signal| 128 + signal);
                child.exit_code.set(status.exit_status().or(from_signal));
                child.changes.notify_all();
            }
        }
    }
}

impl Child {
    pub(super) async fn exit_code(&self) -> i32 {
        self.changes.until_some(|| self.exit_code.get()).await
    }

    /// Ends the command and everything that it started.
    pub(super) async fn stop(&self) {
        // Once the leader has been reaped, its number may come to name another group.
        let group = self.exit_code.get().is_none().then_some(self.pid);
        ProcessSet::Of { group, marker: &self.marker }.end().await;
    }

    /// Ends what a command that has only just exited left behind.
    pub(super) async fn stop_leftovers(&self) {
        ProcessSet::Of { group: Some(self.pid), marker: &self.marker }.end().await;
    }
}

impl Drop for Script {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// Changes our own folder, for the child to inherit: a static program that asks `Command` for one gets a slow `fork`
/// in place of `posix_spawn`. Everything else here uses absolute paths.
fn enter(guest: &Guest, cwd: Option<&str>) -> Result<PathBuf, Fault> {
    let path = cwd.map_or_else(|| guest.workspace.clone(), |cwd| guest.resolve(cwd));
    let enter = || std::env::set_current_dir(&path);
    let entered = match enter() {
        Err(_) if cwd.is_none() => fs::create_dir_all(&path).and_then(|()| enter()),
        entered => entered,
    };
    let name = cwd.map_or_else(|| path.to_string_lossy(), Into::into);
    entered.map_err(|error| Fault::io("start in the folder", &name, &error))?;
    Ok(path.components().collect())
}

fn shell(guest: &Guest, text: &str) -> Result<(process::Command, Option<Script>), Fault> {
    let Some(shell) = guest.environment.shell.as_deref() else {
        let message = "the sandbox has neither bash nor sh; choose an `image` that has a shell";
        return Err(Fault::new(FaultKind::NoShell, message));
    };
    if text.contains('\0') {
        return Err(Fault::invalid(
            "a command cannot hold a NUL character; write it as an escape, such as printf '\\0'",
        ));
    }
    let mut process = process::Command::new(shell);
    process.arg0(shell.file_name().map_or(shell, Path::new));
    if text.len() <= MAX_ARGUMENT {
        process.args(["-c", "--", text]);
        return Ok((process, None));
    }
    let script = Script(guest.scripts.join(format!("{}.sh", guest.launcher.launched.get())));
    let failed =
        |error| Fault::io("save a long command in", &guest.scripts.to_string_lossy(), &error);
    save(&script.0, text.as_bytes()).map_err(failed)?;
    process.arg(&script.0);
    Ok((process, Some(script)))
}

fn make_pipes(process: &mut process::Command, with_input: bool, merge: bool) -> io::Result<Pipes> {
    let mut pipes = Pipes { input: None, outputs: Vec::new() };
    process.stdin(Stdio::null());
    if with_input {
        let (reader, writer) = io::pipe()?;
        process.stdin(reader);
        pipes.input = Some(Fd::new(writer)?);
    }
    let mut output = |channel| {
        let (reader, writer) = io::pipe()?;
        pipes.outputs.push((channel, Fd::new(reader)?));
        io::Result::Ok(writer)
    };
    let stdout = output(Channel::Stdout)?;
    let stderr = if merge { stdout.try_clone()? } else { output(Channel::Stderr)? };
    process.stdout(stdout).stderr(stderr);
    Ok(pipes)
}
