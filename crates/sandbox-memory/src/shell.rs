//! Runs one command in a new interpreter.

use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use bashkit::{ExecOptions, ExecutionLimits, SessionLimits};
use outboard_driver::{Error, Result, machine::fault_error};
use outboard_guest::protocol::{
    Channel, EntryKind, Exec, ExitReason, Fault, Outcome, Program, Reply, Stdin,
};
use outboard_guest::text::Capture;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::disk::{Disk, WORKSPACE};

/// The interpreter recurses, and its own limits on depth expect more than a thread's usual stack.
const STACK_BYTES: usize = 64 << 20;
/// As a shell reports a command that was sent SIGTERM.
const STOPPED: i32 = 143;
/// How long a stopped interpreter may take to reach the end of a built-in command.
const GRACE: Duration = Duration::from_secs(2);

enum Report {
    Printed(Channel, Vec<u8>),
    Exited(i32),
}

pub(super) async fn run(
    disk: Disk,
    exec: Exec,
    live: mpsc::Sender<Reply>,
    stop: CancellationToken,
) -> Result<Outcome> {
    let cwd = exec.command.cwd.as_deref().unwrap_or(WORKSPACE);
    if disk.stat(cwd).await?.kind != EntryKind::Directory {
        return Err(fault_error(Fault::io("start in", cwd, &ErrorKind::NotADirectory.into())));
    }
    if stop.is_cancelled() {
        let ending = ExitReason::Interrupted;
        return Ok(Outcome { exit_code: STOPPED, ending, ..Outcome::default() });
    }
    let (started, timeout, is_live) =
        (Instant::now(), exec.timeout_ms.map(Duration::from_millis), exec.live);
    let (mut stdout, mut stderr) = (Capture::new(exec.keep_bytes), Capture::new(exec.keep_bytes));
    let cancelled = Arc::new(AtomicBool::new(false));
    let mut reports = start(disk, exec, cancelled.clone())?;

    let gather = async {
        while let Some(report) = reports.recv().await {
            let (channel, bytes) = match report {
                Report::Printed(channel, bytes) => (channel, bytes),
                Report::Exited(code) => return Ok(code),
            };
            if channel == Channel::Stdout { &mut stdout } else { &mut stderr }.push(&bytes);
            if is_live {
                // The command goes on when its reader has left.
                let _ = live.send(Reply::Output(channel, bytes)).await;
            }
        }
        Err(Error::Failed("the in-memory shell crashed; write the command another way".into()))
    };
    let (ending, exit_code) = tokio::select! {
        code = gather => (ExitReason::Exited, code?),
        () = tokio::time::sleep(timeout.unwrap_or_default()), if timeout.is_some() => (ExitReason::TimedOut, STOPPED),
        () = stop.cancelled() => (ExitReason::Interrupted, STOPPED),
    };
    if ending != ExitReason::Exited {
        cancelled.store(true, Ordering::Relaxed);
        // Once the interpreter has gone, nothing more changes the files.
        let _ =
            tokio::time::timeout(GRACE, async { while reports.recv().await.is_some() {} }).await;
    }
    let (stdout, stderr, elapsed_ms) =
        (stdout.finish(), stderr.finish(), started.elapsed().as_millis() as u64);
    Ok(Outcome { exit_code, ending, stdout, stderr, elapsed_ms, ..Outcome::default() })
}

/// A busy script need not yield, so it gets a thread of its own and never stalls the caller's runtime.
fn start(disk: Disk, exec: Exec, cancelled: Arc<AtomicBool>) -> Result<mpsc::Receiver<Report>> {
    let (reporter, reports) = mpsc::channel(4);
    let thread = std::thread::Builder::new().name("outboard-shell".into()).stack_size(STACK_BYTES);
    let spawned = thread.spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build();
        runtime.map(|runtime| runtime.block_on(interpret(&disk, exec, cancelled, &reporter)))
    });
    spawned
        .map(|_| reports)
        .map_err(|error| Error::Failed(format!("cannot start the in-memory shell: {error}")))
}

async fn interpret(
    disk: &Disk,
    exec: Exec,
    cancelled: Arc<AtomicBool>,
    reporter: &mpsc::Sender<Report>,
) {
    let cwd = disk.absolute(exec.command.cwd.as_deref().unwrap_or(WORKSPACE));
    let mut shell = disk.shell().cwd(cwd).limits(limits(disk));
    for (name, value) in exec.command.env {
        shell = shell.env(name, value);
    }
    let mut shell = shell.session_limits(SessionLimits::unlimited()).build();
    let (script, mut options) = match exec.command.program {
        Program::Shell(text) => (text, ExecOptions::new()),
        Program::Argv(arguments) => {
            (r#""$@""#.to_owned(), ExecOptions::new().positional(arguments))
        }
    };
    if let Stdin::Bytes(bytes) = exec.stdin {
        options = options.stdin(bytes);
    }
    // On the script's first line, so that its line numbers hold.
    let script = if exec.merge { format!("exec 2>&1; {script}") } else { script };
    let errors = if exec.merge { Channel::Stdout } else { Channel::Stderr };
    let print = |channel| {
        move |bytes| async move {
            let sent = reporter.send(Report::Printed(channel, bytes)).await;
            sent.map_err(|_| bashkit::Error::Cancelled)
        }
    };
    let execution = shell.execute(&script).options(options).cancel_with(cancelled);
    let code = match execution.stdout_fn(print(Channel::Stdout)).stderr_fn(print(errors)).await {
        Ok(result) => result.exit_code,
        Err(error) => {
            let _ = print(errors)(format!("bash: {error}\n").into_bytes()).await;
            if matches!(error, bashkit::Error::Parse { .. }) { 2 } else { 1 }
        }
    };
    // The receiver is gone if the command was stopped.
    let _ = reporter.send(Report::Exited(code)).await;
}

/// The command's timeout bounds its work, so only the limits on memory and depth are kept.
fn limits(disk: &Disk) -> ExecutionLimits {
    const ENDLESS: usize = usize::MAX >> 2;
    ExecutionLimits::new()
        .timeout(Duration::from_secs(u32::MAX.into()))
        .max_commands(ENDLESS)
        .max_loop_iterations(ENDLESS)
        .max_total_loop_iterations(ENDLESS)
        .max_work_units(ENDLESS as u64)
        .max_aggregate_input_bytes(ENDLESS as u64)
        .max_stdout_bytes(ENDLESS)
        .max_stderr_bytes(ENDLESS)
        .max_live_intermediate_bytes(disk.capacity)
}
