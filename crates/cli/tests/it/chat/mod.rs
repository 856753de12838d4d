//! `outboard chat`, as a person at a terminal sees it.

mod conversation;
mod piped;
mod screen;

use outboard_testkit::Script;
use tokio::time::{Instant, timeout_at};

use crate::pty::Terminal;
use crate::serve::Served;
use crate::test_env::{TIMEOUT, TestEnv};

const CTRL_C: &str = "\x03";
const CTRL_D: &str = "\x04";
const ROWS: u16 = 24;
const END_OF_FRAME: &[u8] = b"\x1b[?2026l";

/// A conversation on a pseudo-terminal, whose output goes to a terminal emulator.
struct Chat {
    terminal: Terminal,
    emulator: vt100::Parser,
    /// The start of a frame. The emulator gets only whole ones, as a real terminal would show them.
    unshown: Vec<u8>,
}

impl Chat {
    async fn start(env: &TestEnv, flags: &[&str]) -> Self {
        let command = env.command(["chat"].iter().chain(flags).copied());
        let mut chat = Self {
            terminal: Terminal::sized(command, ROWS, 80),
            emulator: vt100::Parser::new(ROWS, 80, 1000),
            unshown: Vec::new(),
        };
        chat.sees("Outboard").await;
        chat
    }

    fn say(&mut self, text: &str) {
        self.terminal.press(&format!("{text}\r"));
    }

    /// Waits until `words` are on the screen or in its scrollback.
    async fn sees(&mut self, words: &str) {
        self.until(words, |text| text.contains(words)).await;
    }

    /// Waits until `words` are the last thing said, and nothing is going on.
    async fn rests_after(&mut self, words: &str) {
        self.sees(&format!("{words}\n\n>\n  ")).await;
    }

    async fn until(&mut self, what: &str, holds: impl Fn(&str) -> bool) {
        let deadline = Instant::now() + TIMEOUT;
        while !holds(&self.text()) {
            let Ok(Some(more)) = timeout_at(deadline, self.terminal.read()).await else {
                let rest = String::from_utf8_lossy(&self.unshown).into_owned();
                panic!("no {what:?} in:\n{}\n{rest}", self.text());
            };
            self.unshown.extend(more);
            let end = self.unshown.windows(END_OF_FRAME.len()).rposition(|end| end == END_OF_FRAME);
            let whole = end.map_or(0, |at| at + END_OF_FRAME.len());
            self.emulator.process(self.unshown.drain(..whole).as_slice());
        }
    }

    /// The scrollback and the screen, with no space at the end of a row.
    fn text(&mut self) -> String {
        let screen = self.emulator.screen_mut();
        screen.set_scrollback(usize::MAX);
        let mut rows = Vec::new();
        for back in (0..=screen.scrollback()).rev() {
            screen.set_scrollback(back);
            rows.extend(screen.rows(0, u16::MAX).take(if back == 0 { usize::MAX } else { 1 }));
        }
        rows.iter().map(|row| row.trim_end().to_owned() + "\n").collect()
    }

    /// The first cell of the lowest row on the screen that has `words`, which are after narrow characters only.
    fn cell_of(&self, words: &str) -> &vt100::Cell {
        let screen = self.emulator.screen();
        let place =
            |(row, text): (u16, String)| Some((row, text[..text.find(words)?].chars().count()));
        let (row, column) = (0..).zip(screen.rows(0, u16::MAX)).filter_map(place).last().unwrap();
        screen.cell(row, column as u16).unwrap()
    }

    /// Checks that it ends with `code` and gives the terminal back. Returns the text, and every byte written.
    async fn ends(mut self, code: i32) -> (String, String) {
        while let Some(more) = crate::test_env::in_time(self.terminal.read()).await {
            self.unshown.extend(more);
        }
        self.emulator.process(&self.unshown);
        let (text, screen) = (self.text(), self.emulator.screen());
        assert!(self.terminal.is_cooked() && !screen.bracketed_paste() && !screen.hide_cursor());
        let (ended, written) = self.terminal.end().await;
        assert_eq!(ended, Some(code), "{text}");
        (text, written)
    }
}

/// A test environment whose commands are clients of a server.
async fn served(script: impl Script) -> (TestEnv, Served) {
    let mut env = TestEnv::new(script).await;
    let server = Served::start(&env).await;
    env.set("OUTBOARD_URL", &server.url);
    (env, server)
}
