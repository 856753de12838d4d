//! The little of WASI that a module gets: its settings, the time, random bytes and three streams.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::io::Read;
use std::time::{Duration, Instant, SystemTime};

use crate::wasm::Error;
use crate::wasm::error::excerpt;
use crate::wasm::imports::{MAX_PARAMETERS, NO_SUCH_FILE, Wasi};
use crate::wasm::machine::Machine;
use crate::wasm::memory::{Memory, size};

/// The one model that a module knows of. The host decides which model answers.
pub(crate) const MODEL: &str = "outboard/model";

const ARGUMENTS: &[&str] = &["fx", "acp"];
/// fx does not start without a key. The limit on steps is the host's to apply.
const VARIABLES: &[&str] =
    &["AI_GATEWAY_API_KEY=none", "FX_MODEL=outboard/model", "FX_MAX_AGENT_STEPS=1000000"];

const MAX_UNREAD: usize = 64 << 20;
const MAX_STDERR: usize = 2048;
const INVALID: i32 = 28;

pub(crate) struct Process {
    pub stdin: VecDeque<u8>,
    /// Whole lines of stdout.
    pub lines: VecDeque<Vec<u8>>,
    line: Vec<u8>,
    stderr: Vec<u8>,
    started: Instant,
}

impl Process {
    pub(crate) fn new() -> Self {
        let (stdin, lines, line, stderr) = Default::default();
        Self { stdin, lines, line, stderr, started: Instant::now() }
    }

    pub(crate) async fn call(
        &mut self,
        machine: &mut Machine,
        import: Wasi,
        [a, b, c, d, ..]: [u32; MAX_PARAMETERS],
    ) -> Result<i32, Error> {
        let memory = &mut machine.memory();
        match import {
            Wasi::Arguments => write_list(memory, ARGUMENTS, a, b)?,
            Wasi::ArgumentSizes => write_sizes(memory, ARGUMENTS, a, b)?,
            Wasi::Variables => write_list(memory, VARIABLES, a, b)?,
            Wasi::VariableSizes => write_sizes(memory, VARIABLES, a, b)?,
            Wasi::Time => memory.write(c, &self.now(a).to_le_bytes())?,
            Wasi::Random => {
                let keys = RandomState::new();
                for (index, word) in memory.bytes(a, b)?.chunks_mut(8).enumerate() {
                    word.copy_from_slice(&keys.hash_one(index).to_le_bytes()[..word.len()]);
                }
            }
            Wasi::Read if a == 0 => self.read(memory, b, c, d)?,
            Wasi::Write if a == 1 || a == 2 => self.write(memory, a == 1, b, c, d)?,
            Wasi::Read | Wasi::Write => return Ok(NO_SUCH_FILE),
            Wasi::Poll => {
                let Some((wait, event)) = self.first_event(memory, a, c)? else {
                    return Ok(INVALID);
                };
                memory.write(b, &event)?;
                memory.write_size(d, 1)?;
                machine.sleep(wait).await?;
            }
            Wasi::Exit => return Err(Error::Exited(format!(", with code {a}"))),
        }
        Ok(0)
    }

    /// Adds what the module wrote to stderr, where a panic explains itself.
    pub(crate) fn explain(&self, error: Error) -> Error {
        let stderr = excerpt(&String::from_utf8_lossy(&self.stderr));
        match error {
            Error::Trapped(how) if !stderr.is_empty() => {
                Error::Trapped(format!("{how} ({stderr})"))
            }
            Error::Exited(how) if !stderr.is_empty() => Error::Exited(format!("{how} ({stderr})")),
            error => error,
        }
    }

    /// In nanoseconds. Clock 0 is the calendar's, and the others start with the instance.
    fn now(&self, clock: u32) -> u64 {
        let time = match clock {
            0 => SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
            _ => self.started.elapsed(),
        };
        u64::try_from(time.as_nanos()).unwrap_or(u64::MAX)
    }

    fn read(&mut self, memory: &mut Memory, list: u32, count: u32, out: u32) -> Result<(), Error> {
        // It only runs while we wait for an answer, so no more input will come.
        if self.stdin.is_empty() {
            return Err(Error::Protocol("it left a request unanswered".into()));
        }
        let mut total = 0;
        if let Some((at, capacity)) = memory.buffers(list, count)?.into_iter().find(|it| it.1 > 0) {
            total = self.stdin.read(memory.bytes(at, capacity)?).unwrap_or(0);
        }
        memory.write_size(out, total)
    }

    fn write(
        &mut self,
        memory: &mut Memory,
        is_stdout: bool,
        list: u32,
        count: u32,
        out: u32,
    ) -> Result<(), Error> {
        let mut total = 0;
        for (at, length) in memory.buffers(list, count)? {
            let bytes = &*memory.bytes(at, length)?;
            total += bytes.len();
            if total + self.line.len() + self.stdin.len() > MAX_UNREAD {
                return Err(Error::Protocol("it wrote over 64 MiB at once".into()));
            }
            if !is_stdout {
                self.stderr.extend(&bytes[bytes.len().saturating_sub(MAX_STDERR)..]);
                self.stderr.drain(..self.stderr.len().saturating_sub(MAX_STDERR));
                continue;
            }
            for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
                self.line.extend(piece);
                if piece.ends_with(b"\n") {
                    // No message is this short, and holding many such would cost more than their bytes.
                    let line = std::mem::take(&mut self.line);
                    self.lines.extend(Some(line).filter(|line| line.len() > 16));
                }
            }
        }
        memory.write_size(out, total)
    }

    /// The subscription that is due first, as a wait and an event. The streams are always ready.
    fn first_event(
        &self,
        memory: &mut Memory,
        list: u32,
        count: u32,
    ) -> Result<Option<(Duration, [u8; 32])>, Error> {
        let (subscriptions, _) = memory.bytes(list, count.min(1024) * 48)?.as_chunks::<48>();
        let due = |subscription: &[u8; 48]| {
            let (words, _) = subscription.as_chunks::<8>();
            let (kind, clock, is_absolute) = (words[1][0], words[2][0], words[5][0] & 1 == 1);
            let from = if is_absolute { self.now(clock.into()) } else { 0 };
            let wait =
                if kind == 0 { u64::from_le_bytes(words[3]).saturating_sub(from) } else { 0 };
            let mut event = [0; 32];
            event[..8].copy_from_slice(&words[0]);
            event[10] = kind;
            (Duration::from_nanos(wait), event)
        };
        Ok(subscriptions.iter().map(due).min())
    }
}

fn write_sizes(memory: &mut Memory, list: &[&str], count: u32, bytes: u32) -> Result<(), Error> {
    memory.write_size(count, list.len())?;
    memory.write_size(bytes, list.iter().map(|item| item.len() + 1).sum())
}

fn write_list(memory: &mut Memory, list: &[&str], pointers: u32, mut at: u32) -> Result<(), Error> {
    let mut addresses = Vec::new();
    for item in list {
        addresses.extend(at.to_le_bytes());
        memory.write(at, format!("{item}\0").as_bytes())?;
        at = at.saturating_add(size(item.len() + 1));
    }
    memory.write(pointers, &addresses)
}
