//! From the harness's output to the engine's records.

use std::mem;

use outboard_engine::{Input, Report};
use outboard_models::{Block, Reply};

use super::{Host, OPENING, Supervisor, problem};
use crate::harness::checkpoint::{Phase, uuid_of};
use crate::harness::json::parse_object;
use crate::harness::process::Order;
use crate::harness::protocol::Said;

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
    pub(super) fn read(&mut self, host: &mut impl Host, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            // What follows the end of a turn is read again by the next.
            let Some(attendance) = &mut self.attendance else { return };
            let Some(line) = attendance.transcript.take(piece) else { return };
            let (head, before) = (host.engine().head(), self.state.clone());
            let said = parse_object(&line)
                .map(|line| self.program.protocol.read(&mut self.state.memory, &line));
            let mut ending = None;
            for said in said.into_iter().flatten() {
                ending = self.note(host, said).or(ending);
            }

            let (Some(attendance), Some(run)) = (&self.attendance, &self.state.run) else { return };
            let Transcript { offset, ref blocks, .. } = attendance.transcript;
            if attendance.transcript.is_excessive(host.engine().head()) {
                let message = "the harness printed over 1 GiB in one turn, with each record of the \
                               journal counted as 4 KiB; send a message to start it afresh";
                ending = Some(Ending(Some(problem("harness_failed", message.into()))));
            }
            let room = if blocks.is_empty() { MAX_UNSAVED } else { MAX_REPLY_OUTPUT };
            let is_due = offset - run.offset > room || blocks.len() > MAX_BLOCKS;
            if is_due || ending.is_some() || host.engine().head() != head || self.state != before {
                self.end_reply(host);
                self.state.run.iter_mut().for_each(|run| run.offset = offset);
                if let Some(Ending(error)) = ending {
                    return self.end_turn(host, error);
                }
                self.save(host);
                if let Some(attendance) = &self.attendance {
                    let _ = attendance.orders.send((host.stored(), Order::Trim(offset)));
                }
            }
        }
    }

    /// Records the reply under way, if there is one.
    pub(super) fn end_reply(&mut self, host: &mut impl Host) {
        let Some(attendance) = &mut self.attendance else { return };
        let blocks = mem::take(&mut attendance.transcript.blocks);
        if !blocks.is_empty() {
            let usage = mem::take(&mut attendance.unshown);
            let reply = Reply { usage, ..Reply::new(&attendance.model, blocks) };
            host.feed(Input::Relayed(Report::Replied(reply)));
        }
    }

    fn note(&mut self, host: &mut impl Host, said: Said) -> Option<Ending> {
        if !matches!(said, Said::Delta(..) | Said::Block(_)) {
            self.end_reply(host);
        }
        let prefix = self.name("");
        let (attendance, run) = (self.attendance.as_mut()?, self.state.run.as_mut()?);
        let mut explain = |code, cause: String| match attendance.failure.take() {
            Some(failure) => failure.into(),
            None => {
                let cause = attendance.secrets.mask(&cause);
                problem(code, format!("`{}` reported: {cause:?}", self.program.command))
            }
        };
        match said {
            Said::Delta(kind, text) => host.show(kind, text),
            Said::Block(block) => attendance.transcript.blocks.push(block),
            Said::ReplyEnded => {}
            Said::Took(uuid) => {
                let is_it = |id: &str| uuid_of(&format!("{prefix}{id}")) == uuid;
                if is_it(OPENING) {
                    run.phase = Phase::Working;
                }
                let steering = host.engine().relayed_turn()?.steering;
                let id = steering.into_iter().find(|offer| is_it(offer.id))?.id.to_owned();
                host.feed(Input::Relayed(Report::Took { id }));
            }
            Said::CallFinished { wire_id, mut result } => {
                result.output = outboard_tools::clip(attendance.secrets.mask(&result.output));
                host.feed(Input::Relayed(Report::CallFinished { wire_id, result }));
            }
            Said::Retrying { attempt, delay_ms, cause } => {
                let error = explain("model_failed", cause);
                host.feed(Input::Relayed(Report::Retrying { attempt, delay_ms, error }));
            }
            // The end of work that it took up by itself, between turns.
            Said::Finished(_) if run.phase != Phase::Working => {}
            Said::Finished(error) => {
                let turn = host.engine().relayed_turn()?;
                if turn.steering.is_empty() {
                    run.phase = Phase::Resting;
                } else if error.is_none() && !turn.cancelling {
                    return None;
                }
                return Some(Ending(error.map(|cause| explain("harness_failed", cause))));
            }
            Said::Refused(cause) => return Some(Ending(Some(explain("harness_failed", cause)))),
        }
        None
    }
}

/// The turn is over, with this error if any.
struct Ending(Option<outboard_engine::TurnError>);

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
