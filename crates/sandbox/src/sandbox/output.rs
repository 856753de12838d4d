//! A command's output, converted from the guest's messages.

use std::time::Duration;

use outboard_guest::protocol::{self, ExitReason, Outcome};

use crate::{Captured, Channel, ExecOutput, Spill, lifecycle::Instance};

pub(super) fn exec_output(outcome: Outcome, instance: &Instance) -> ExecOutput {
    let settings = instance.settings();
    let cap = |cap: Option<u32>| cap.map(|cap| format!(" (now {cap})")).unwrap_or_default();
    let mut notes = Vec::new();
    if outcome.caps.memory {
        notes.push(format!(
            "a process was killed for want of memory; raise `memory_mb`{}",
            cap(settings.memory_mb)
        ));
    }
    if outcome.caps.pids {
        let setting = instance.profile().pids_setting.unwrap_or("`pids`");
        notes.push(format!(
            "a process or thread could not be started; raise {setting}{}",
            cap(settings.pids)
        ));
    }
    notes.extend(outcome.disk_limit.map(protocol::DiskLimit::advice));
    notes.extend(outcome.refusals);
    ExecOutput::new(
        captured(outcome.stdout),
        captured(outcome.stderr),
        outcome.exit_code,
        outcome.ending == ExitReason::TimedOut,
        outcome.ending == ExitReason::Interrupted,
        Duration::from_millis(outcome.elapsed_ms),
        notes,
    )
}

fn captured(protocol::Captured { head, tail, dropped, spill }: protocol::Captured) -> Captured {
    let spill = spill.map(|spill| Spill::new(spill.path, spill.bytes, spill.complete));
    Captured::new(head, tail, dropped, spill)
}

pub(super) fn channel(channel: protocol::Channel) -> Channel {
    match channel {
        protocol::Channel::Stdout => Channel::Stdout,
        protocol::Channel::Stderr => Channel::Stderr,
    }
}
