//! The terminal's raw mode, which is undone however the process ends.

use std::io::{self, IsTerminal};
use std::{panic, thread};

use crossterm::terminal::{disable_raw_mode, enable_raw_mode};
use parking_lot::Mutex;
use rustix::process::{Signal, kill_current_process_group};
use tokio::sync::mpsc;

use super::write_stdout;
use crate::failure::Failure;

const ENABLE_BRACKETED_PASTE: &[u8] = b"\x1b[?2004h";
/// Turns bracketed paste off, line wrap on, the cursor on and synchronized output off.
const RESET_MODES: &[u8] = b"\x1b[?2004l\x1b[?7h\x1b[?25h\x1b[?2026l";

/// Where log lines go. It is set while raw mode is on.
static LOGS: Mutex<Option<mpsc::Sender<String>>> = Mutex::new(None);

/// While it lives, keys arrive one by one, unechoed, and logs arrive here in place of the screen.
pub(crate) struct RawMode {
    pub logs: mpsc::Receiver<String>,
}

impl RawMode {
    pub(crate) fn enter() -> Result<Self, Failure> {
        let (owner, report) = (thread::current().id(), panic::take_hook());
        panic::set_hook(Box::new(move |panic| {
            // The panic of a session's task is contained, and the conversation goes on.
            if thread::current().id() == owner {
                restore();
            }
            if !capture_log(&panic.to_string()) {
                report(panic);
            }
        }));
        let (sender, logs) = mpsc::channel(1024);
        let mode = Self { logs };
        enable(sender).map(|()| mode)
    }

    /// Stops the process, as Ctrl-Z does, and returns once the shell has brought it back.
    pub(crate) fn suspend(&self) -> Result<(), Failure> {
        let Some(sender) = LOGS.lock().clone() else { return Ok(()) };
        restore();
        let _ = kill_current_process_group(Signal::TSTP);
        enable(sender)
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        restore();
    }
}

fn enable(logs: mpsc::Sender<String>) -> Result<(), Failure> {
    *LOGS.lock() = Some(logs);
    enable_raw_mode()
        .map_err(|cause| Failure::failed(format!("cannot set up the terminal: {cause}")))?;
    write_stdout(ENABLE_BRACKETED_PASTE)
}

/// Leaves raw mode, if it is on.
pub(crate) fn restore() {
    if LOGS.lock().take().is_some() {
        let _ = disable_raw_mode();
        // This bypasses the lock of stdout, which another thread may hold.
        let _ = rustix::io::write(io::stdout(), RESET_MODES);
    }
}

/// In raw mode, sends `text` to [`RawMode::logs`] and returns true.
pub(super) fn capture_log(text: &str) -> bool {
    let logs = LOGS.lock().clone().filter(|_| io::stderr().is_terminal());
    logs.map(|logs| logs.try_send(text.to_owned())).is_some()
}
