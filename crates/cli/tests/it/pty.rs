//! Runs a command on a real pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};

use rustix::fs::{Mode, OFlags};
use rustix::process::Signal;
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};
use tokio::process::{Child, Command};
use tokio::sync::mpsc;

use crate::test_env::in_time;
use crate::watch::send;

pub(crate) struct Terminal {
    pub child: Child,
    keyboard: File,
    output: mpsc::UnboundedReceiver<Vec<u8>>,
    written: Vec<u8>,
    /// How much of `written` earlier calls of `expect` have passed.
    seen: usize,
}

impl Terminal {
    pub(crate) fn start(command: Command) -> Self {
        Self::sized(command, 0, 0)
    }

    pub(crate) fn sized(mut command: Command, rows: u16, columns: u16) -> Self {
        let keyboard = File::from(
            openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap(),
        );
        grantpt(&keyboard).and_then(|()| unlockpt(&keyboard)).unwrap();
        set_size(&keyboard, rows, columns);
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let device =
            rustix::fs::open(ptsname(&keyboard, Vec::new()).unwrap(), flags, Mode::empty())
                .unwrap();
        command
            .stdin(device.try_clone().unwrap())
            .stdout(device.try_clone().unwrap())
            .stderr(device);
        let child = command.spawn().unwrap();

        let ((sender, output), mut screen) =
            (mpsc::unbounded_channel(), keyboard.try_clone().unwrap());
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(size @ 1..) = screen.read(&mut buffer) {
                let _ = sender.send(buffer[..size].to_vec());
            }
        });
        Self { child, keyboard, output, written: Vec::new(), seen: 0 }
    }

    /// Waits until `words` appear, after those that were last expected.
    pub(crate) async fn expect(&mut self, words: &str) {
        loop {
            let mut windows = self.written[self.seen..].windows(words.len());
            if let Some(at) = windows.position(|window| window == words.as_bytes()) {
                return self.seen += at + words.len();
            }
            let more = in_time(self.output.recv()).await;
            let more = more.unwrap_or_else(|| {
                panic!("no {words:?} in {}", String::from_utf8_lossy(&self.written))
            });
            self.written.extend(more);
        }
    }

    /// The next bytes that the command writes, or none once it has ended.
    pub(crate) async fn read(&mut self) -> Option<Vec<u8>> {
        self.output.recv().await.inspect(|more| self.written.extend(more))
    }

    pub(crate) fn type_line(&mut self, line: &str) {
        self.press(&format!("{line}\n"));
    }

    pub(crate) fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    /// The command has no controlling terminal, so the kernel would not tell it.
    pub(crate) fn resize(&self, rows: u16, columns: u16) {
        set_size(&self.keyboard, rows, columns);
        send(&self.child, Signal::WINCH);
    }

    /// Whether it echoes, and waits for whole lines, as a shell expects to find it.
    pub(crate) fn is_cooked(&self) -> bool {
        let modes = tcgetattr(&self.keyboard).unwrap().local_modes;
        modes.contains(LocalModes::ECHO | LocalModes::ICANON | LocalModes::ISIG)
    }

    /// The exit code, and all that was written to the terminal.
    pub(crate) async fn end(mut self) -> (Option<i32>, String) {
        let status = in_time(self.child.wait()).await.unwrap();
        while let Some(more) = in_time(self.output.recv()).await {
            self.written.extend(more);
        }
        (status.code(), String::from_utf8_lossy(&self.written).replace("\r\n", "\n"))
    }
}

fn set_size(terminal: &File, ws_row: u16, ws_col: u16) {
    tcsetwinsize(terminal, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
}
