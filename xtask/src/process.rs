//! Running programs so that none outlives xtask.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// A program in a process group of its own. Dropping it ends the group.
pub(crate) struct Process {
    pub(crate) child: Child,
    /// Who is asked to stop: a daemon has to outlive its helpers, so it gets the signal alone.
    is_daemon: bool,
}

impl Process {
    pub(crate) fn start(command: &mut Command) -> Result<Self> {
        ensure!(!interrupted(), "interrupted");
        let child = command.stdin(Stdio::null()).process_group(0).spawn();
        let child = child.with_context(|| format!("can't run {}", describe(command)))?;
        Ok(Self { child, is_daemon: false })
    }

    pub(crate) fn start_daemon(
        command: &mut Command,
        timeout: Duration,
        is_ready: impl Fn() -> bool,
    ) -> Result<Self> {
        let (mut process, began) = (Self::start(command)?, Instant::now());
        process.is_daemon = true;
        while !is_ready() {
            ensure!(process.child.try_wait()?.is_none(), "it has exited");
            ensure!(began.elapsed() < timeout, "it was not ready within {timeout:?}");
            pause()?;
        }
        Ok(process)
    }

    pub(crate) fn wait(&mut self) -> Result<ExitStatus> {
        loop {
            if let Some(status) = self.child.try_wait()? {
                return Ok(status);
            }
            pause()?;
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let pid = Pid::from_child(&self.child);
        let mut runs = || matches!(self.child.try_wait(), Ok(None));
        if runs() {
            let kill = if self.is_daemon { kill_process } else { kill_process_group };
            let _ = kill(pid, Signal::TERM);
        }
        let deadline = Instant::now() + Duration::from_secs(30);
        while runs() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(20));
        }
        let _ = kill_process_group(pid, Signal::KILL);
        let _ = self.child.wait();
    }
}

/// Runs a command to its end. Its output goes to stderr, so that stdout holds only what the chore prints.
pub(crate) fn run(command: &mut Command) -> Result<()> {
    let status = Process::start(command.stdout(std::io::stderr()))?.wait()?;
    ensure!(status.success(), "`{}` failed ({status})", describe(command));
    Ok(())
}

/// What a quick command prints.
pub(crate) fn output(command: &mut Command) -> Result<String> {
    let output = command.stdin(Stdio::null()).output();
    let output = output.with_context(|| format!("can't run {}", describe(command)))?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`{}` failed: {}", describe(command), stderr.trim());
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

/// A command that runs in the repository's top folder.
pub(crate) fn in_root(program: impl AsRef<OsStr>, arguments: &[&str]) -> Command {
    let mut command = Command::new(program);
    command.args(arguments).current_dir(crate::root());
    command
}

pub(crate) fn cargo() -> Command {
    let mut cargo = in_root(crate::variable("CARGO").unwrap_or_else(|| "cargo".into()), &[]);
    // `cargo run` set these for xtask. Some build scripts watch them, and would run again.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    cargo
}

/// Turns the signals that would end xtask into an error from the next wait, so that clean-up runs.
pub(crate) fn catch_interrupts() -> Result<()> {
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, INTERRUPTED.clone())?;
    }
    Ok(())
}

pub(crate) fn interrupted() -> bool {
    INTERRUPTED.load(Ordering::Relaxed)
}

/// One turn of a loop that waits for something.
pub(crate) fn pause() -> Result<()> {
    std::thread::sleep(Duration::from_millis(50));
    ensure!(!interrupted(), "interrupted");
    Ok(())
}

pub(crate) fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

fn describe(command: &Command) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ")
}
