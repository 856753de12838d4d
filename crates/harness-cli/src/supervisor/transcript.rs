//! From the harness's output to the engine's records.

use std::mem;

use outboard_api::ErrorCode;
use outboard_engine::{HarnessEvent, TurnError};
use outboard_models::{Block, Reply};

use super::{Host, OPENING, Supervisor, report};
use crate::checkpoint::{Phase, uuid_of};
use crate::json::parse_object;
use crate::process::ProcessCommand;
use crate::protocol::Parsed;

/// A longer line is skipped. With the next two, it keeps within the 64 MiB that the guest holds.
const MAX_LINE: usize = 24 << 20;
/// So much output that gives no record still gets a checkpoint, so that the guest can drop it.
const MAX_UNSAVED: u64 = 1 << 20;
/// A reply that takes more output than this, or has more blocks, is recorded in parts.
const MAX_REPLY_OUTPUT: u64 = 32 << 20;
const MAX_BLOCKS: usize = 512;
/// Output needs no model request, so the session's limits do not bound it.
const MAX_TURN_OUTPUT: u64 = 1 << 30;
/// What a record counts as against that. A tiny line can give records of many times its size.
const RECORD_WEIGHT: u64 = 4 << 10;

/// What has been read since the last checkpoint.
#[derive(Default)]
pub(super) struct Transcript {
    start: u64,
    /// The journal's head when reading began.
    first_head: u64,
    /// Where the bytes read so far end.
    offset: u64,
    line: Vec<u8>,
    is_overlong: bool,
    blocks: Vec<Block>,
}

impl Transcript {
    pub(super) fn at(offset: u64, head: u64) -> Self {
        Self { start: offset, first_head: head, offset, ..Self::default() }
    }

    /// Whether the output and the records up to `head` are more than a turn may have.
    fn is_excessive(&self, head: u64) -> bool {
        self.offset - self.start + (head - self.first_head) * RECORD_WEIGHT > MAX_TURN_OUTPUT
    }

    /// Takes bytes up to the end of a line at most, and returns what is ready to be parsed.
    fn take(&mut self, piece: &[u8]) -> Option<Vec<u8>> {
        self.offset += piece.len() as u64;
        self.line.extend_from_slice(piece);
        let is_whole = piece.ends_with(b"\n");
        if self.is_overlong || self.line.len() > MAX_LINE {
            (self.line, self.is_overlong) = (Vec::new(), !is_whole);
            return Some(Vec::new());
        }
        is_whole.then(|| mem::take(&mut self.line))
    }
}

impl Supervisor {
    pub(super) fn read(&mut self, host: &mut dyn Host, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            // What follows the end of a turn is read again by the next.
            let Some(active) = &mut self.active else { return };
            let Some(line) = active.transcript.take(piece) else { return };
            let (head, before) = (host.engine().head(), self.state.clone());
            let parsed = parse_object(&line)
                .map(|line| self.program.protocol.read(&mut self.state.protocol, &line));
            let mut ending = None;
            for parsed in parsed.into_iter().flatten() {
                ending = self.handle_parsed(host, parsed).or(ending);
            }

            let (Some(active), Some(run)) = (&self.active, &self.state.run) else { return };
            let Transcript { offset, ref blocks, .. } = active.transcript;
            if active.transcript.is_excessive(host.engine().head()) {
                let message = "the harness printed over 1 GiB in one turn, with each record of the \
                               journal counted as 4 KiB; send a message to start it afresh";
                ending = Some(Ending(Some(TurnError::new(ErrorCode::HarnessFailed, message))));
            }
            let limit = if blocks.is_empty() { MAX_UNSAVED } else { MAX_REPLY_OUTPUT };
            let is_due = offset - run.offset > limit || blocks.len() > MAX_BLOCKS;
            if is_due || ending.is_some() || host.engine().head() != head || self.state != before {
                self.end_reply(host);
                self.state.run.iter_mut().for_each(|run| run.offset = offset);
                if let Some(Ending(error)) = ending {
                    return self.end_turn(host, error);
                }
                self.save(host);
                let trim = (host.session().committed(), ProcessCommand::Trim(offset));
                let _ = self.active.as_ref().map(|active| active.commands.send(trim));
            }
        }
    }

    /// Records the reply under way, if there is one.
    pub(super) fn end_reply(&mut self, host: &mut dyn Host) {
        let Some(active) = &mut self.active else { return };
        let blocks = mem::take(&mut active.transcript.blocks);
        if !blocks.is_empty() {
            let usage = mem::take(&mut active.unreported);
            let reply = Reply { usage, ..Reply::new(&active.model, blocks) };
            report(host, HarnessEvent::Replied(reply));
        }
    }

    fn handle_parsed(&mut self, host: &mut dyn Host, parsed: Parsed) -> Option<Ending> {
        if !matches!(parsed, Parsed::Delta(..) | Parsed::Block(_)) {
            self.end_reply(host);
        }
        let prefix = self.name("");
        let (active, run) = (self.active.as_mut()?, self.state.run.as_mut()?);
        let mut explain = |code, cause: String| match active.failure.take() {
            Some(failure) => failure.into(),
            None => {
                let cause = active.secrets.mask(&cause);
                TurnError::new(code, format!("`{}` reported: {cause:?}", self.program.command))
            }
        };
        match parsed {
            Parsed::Delta(kind, text) => host.show(kind, text),
            Parsed::Block(block) => active.transcript.blocks.push(block),
            Parsed::ReplyEnded => {}
            Parsed::Took(uuid) => {
                let is_it = |id: &str| uuid_of(&format!("{prefix}{id}")) == uuid;
                if is_it(OPENING) {
                    run.phase = Phase::Working;
                }
                let steering = host.engine().supervised_turn()?.steering;
                let id = steering.into_iter().find(|message| is_it(message.id))?.id.to_owned();
                report(host, HarnessEvent::Took { id });
            }
            Parsed::CallFinished { wire_id, mut result } => {
                result.output = outboard_tools::clip(active.secrets.mask(&result.output));
                report(host, HarnessEvent::CallFinished { wire_id, result });
            }
            Parsed::Retrying { attempt, delay_ms, cause } => {
                let error = explain(ErrorCode::ModelFailed, cause);
                report(host, HarnessEvent::Retrying { attempt, delay_ms, error });
            }
            // The end of work that it started by itself, between turns.
            Parsed::Finished(_) if run.phase != Phase::Working => {}
            Parsed::Finished(error) => {
                let turn = host.engine().supervised_turn()?;
                if turn.steering.is_empty() {
                    run.phase = Phase::Resting;
                } else if error.is_none() && !turn.cancelling {
                    return None;
                }
                return Some(Ending(error.map(|cause| explain(ErrorCode::HarnessFailed, cause))));
            }
            Parsed::Refused(cause) => {
                return Some(Ending(Some(explain(ErrorCode::HarnessFailed, cause))));
            }
        }
        None
    }
}

/// The turn is over, with this error if any.
struct Ending(Option<TurnError>);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_turns_records_count_against_its_output_however_small_their_lines() {
        let (offset, head) = (5 << 30, 1_000_000);
        let mut transcript = Transcript::at(offset, head);
        assert!(!transcript.is_excessive(head + 262_144));
        assert!(transcript.is_excessive(head + 262_145));
        assert!(transcript.take(b"{}\n").is_some());
        assert!(!transcript.is_excessive(head + 262_143));
        assert!(transcript.is_excessive(head + 262_144));
    }
}
