//! Taking the terminal over, and giving it back however the process ends.

use std::io::{self, IsTerminal};
use std::{panic, thread};

use crossterm::terminal::{disable_raw_mode, enable_raw_mode};
use parking_lot::Mutex;
use rustix::process::{Signal, kill_current_process_group};
use tokio::sync::mpsc;

use super::write_stdout;
use crate::failure::Failure;

const MARK_PASTES: &[u8] = b"\x1b[?2004h";
/// Pastes unmarked, long rows wrapped, the cursor shown, and no frame held back.
const AS_USUAL: &[u8] = b"\x1b[?2004l\x1b[?7h\x1b[?25h\x1b[?2026l";

/// Where log lines go. It is set for as long as the terminal is taken.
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
            if !divert(&panic.to_string()) {
                report(panic);
            }
        }));
        let (sender, logs) = mpsc::channel(1024);
        let mode = Self { logs };
        take(sender).map(|()| mode)
    }

    /// Stops the process, as Ctrl-Z does, and returns once the shell has brought it back.
    pub(crate) fn suspend(&self) -> Result<(), Failure> {
        let Some(sender) = LOGS.lock().clone() else { return Ok(()) };
        restore();
        let _ = kill_current_process_group(Signal::TSTP);
        take(sender)
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        restore();
    }
}

fn take(logs: mpsc::Sender<String>) -> Result<(), Failure> {
    *LOGS.lock() = Some(logs);
    enable_raw_mode()
        .map_err(|cause| Failure::failed(format!("cannot set up the terminal: {cause}")))?;
    write_stdout(MARK_PASTES)
}

/// Gives the terminal back, if it is taken.
pub(crate) fn restore() {
    if LOGS.lock().take().is_some() {
        let _ = disable_raw_mode();
        // Past the lock of stdout, which another thread may hold.
        let _ = rustix::io::write(io::stdout(), AS_USUAL);
    }
}

/// Whether `text` was kept off a screen that it would have spoilt.
pub(super) fn divert(text: &str) -> bool {
    let logs = LOGS.lock().clone().filter(|_| io::stderr().is_terminal());
    logs.map(|logs| logs.try_send(text.to_owned())).is_some()
}
