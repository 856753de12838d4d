//! A command's output, converted from the guest's messages.

use std::time::Duration;

use outboard_guest::protocol::{self, Command, ExitReason, Outcome, Program};

use crate::{Captured, Channel, ExecOutput, Spill, git_guard::advice, lifecycle::Instance};

pub(super) fn exec_output(outcome: Outcome, command: &Command, instance: &Instance) -> ExecOutput {
    let settings = instance.settings();
    let cap = |cap: Option<u32>| cap.map(|cap| format!(" (now {cap})")).unwrap_or_default();
    let mut notes = Vec::new();
    if outcome.caps.memory {
        let cap = cap(settings.memory_mb);
        notes.push(format!("a process was killed for want of memory; raise `memory_mb`{cap}"));
    }
    if outcome.caps.pids {
        let setting = instance.profile().pids_setting.unwrap_or("`pids`");
        let cap = cap(settings.pids);
        notes.push(format!("a process or thread could not be started; raise {setting}{cap}"));
    }
    notes.extend(outcome.disk_limit.map(protocol::DiskLimit::advice));
    notes.extend(outcome.refusals);
    let mut output = ExecOutput::new(
        captured(outcome.stdout),
        captured(outcome.stderr),
        outcome.exit_code,
        outcome.ending == ExitReason::TimedOut,
        outcome.ending == ExitReason::Interrupted,
        Duration::from_millis(outcome.elapsed_ms),
        notes,
    );
    if let Some((watch, dir)) = instance.git.as_ref().zip(settings.dir.as_ref()) {
        let command = match &command.program {
            Program::Shell(text) => text.clone(),
            Program::Argv(arguments) => arguments.join(" "),
        };
        let printed = [&*output.stdout, &*output.stderr];
        let advice = advice(dir, watch.is_git_writable(), &command, printed, !output.success());
        output.notes.extend(advice.map(str::to_owned).into_iter().chain(watch.take_notes()));
    }
    output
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
