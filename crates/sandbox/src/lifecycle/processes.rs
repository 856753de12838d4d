//! Keeping background processes in the record, and reporting their starts and exits.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use outboard_driver::machine::Machine;
use outboard_guest::protocol::{Channel, Log, Process, ReadLog, Request};

use super::{Instance, detached, try_ask};
use crate::record::{Disk, ProcessRecord};
use crate::secrets::Secrets;
use crate::{ProcessInfo, Result, SandboxEvent, SandboxRecord, State};

/// A record holds at most so many processes, so many of them past ones, and so many of those with their output.
const MAX_PROCESSES: usize = 1024;
const MAX_PAST: usize = 100;
const MAX_TAILS: usize = 8;
const TAIL_BYTES: usize = 16 * 1024;
const COMMAND_BYTES: usize = 4096;
const ID_BYTES: usize = 64;
const REPLY_TIMEOUT: Duration = Duration::from_secs(2);

impl Instance {
    /// Stores a label before a process is spawned with it.
    pub(crate) async fn add_owner(self: &Arc<Self>, owner: String) -> Result<()> {
        let this = self.clone();
        detached(async move {
            let mut claim = this.claimed().await?;
            if claim.record.owners.contains(&owner) {
                return Ok(());
            }
            claim.save(|record| record.owners.extend([owner])).await
        })
        .await
    }

    /// Records a guest's list of some of its processes. Returns false if an exit must be reported again.
    pub(crate) async fn update_processes(
        self: &Arc<Self>,
        machine: &Arc<dyn Machine>,
        list: Vec<Process>,
    ) -> Result<bool> {
        let (this, machine) = (self.clone(), machine.clone());
        detached(async move { this.record_processes(&*machine, list, false).await }).await
    }

    /// Stores all that can be known of the processes before a sleep ends them. Always writes.
    pub(super) async fn preserve_processes(&self, machine: &dyn Machine) -> Result<()> {
        let list = try_ask(machine, &Request::Processes { watch: false }, REPLY_TIMEOUT).await;
        self.record_processes(machine, list.unwrap_or_default(), true).await?;
        // Exits from here on are caused by the sleep, and are all reported without a code.
        self.claimed().await?.record.boot = None;
        Ok(())
    }

    async fn record_processes(
        &self,
        machine: &dyn Machine,
        list: Vec<Process>,
        is_final: bool,
    ) -> Result<bool> {
        let Ok(mut claim) = self.claimed().await else { return Ok(true) };
        if claim.record.boot.as_ref() != Some(&machine.welcome().boot) {
            return Ok(true);
        }
        let mut processes = claim.record.processes.clone();
        let secrets = self.secrets.lock().clone();
        let (mut exited, mut to_acknowledge) = (Vec::new(), Vec::new());
        let list = list.into_iter().filter(|process| process.id.len() <= ID_BYTES);
        for process in list.take(2 * MAX_PROCESSES) {
            let index = match processes.iter().position(|known| known.info.id == process.id) {
                Some(index) => index,
                None if process.acknowledged || processes.len() >= MAX_PROCESSES => continue,
                None => {
                    let owner = process.owner.filter(|owner| claim.record.owners.contains(owner));
                    let mut command = secrets.mask(&process.command).into_owned();
                    command.truncate(command.floor_char_boundary(COMMAND_BYTES));
                    let info = ProcessInfo::new(process.id.clone(), command, true, None);
                    let (command, id) = (info.command.clone(), info.id.clone());
                    let event =
                        SandboxEvent::ProcessStarted { process: id, command, owner: owner.clone() };
                    self.notify(event).await;
                    processes.push(ProcessRecord::new(info, owner, process.keeps_awake));
                    processes.len() - 1
                }
            };
            if process.exit_code.is_some() && processes[index].info.running {
                processes[index].end(process.exit_code);
                exited.push(process.id.clone());
            }
            if process.exit_code.is_some() && !process.acknowledged {
                to_acknowledge.push(Request::Acknowledge { process: process.id });
            }
        }
        let ending = processes.iter_mut().rev();
        let ending =
            ending.filter(|it| exited.contains(&it.info.id) || is_final && it.info.running);
        join_all(ending.take(MAX_TAILS).map(|known| save_tail(machine, known, &secrets))).await;
        let all_reported = self.report_exits(&mut processes).await;
        if is_final || processes != claim.record.processes {
            claim.save(|record| record.processes = processes).await?;
            let mut status = self.status.lock();
            if let Some(run) = &mut status.run {
                run.working = claim.record.is_working();
            }
            self.reset_idle_timer(&mut status);
        }
        // An exit that is not acknowledged is only listed as such again.
        let acknowledging =
            join_all(to_acknowledge.iter().map(|request| machine.call(request, None)));
        let _ = tokio::time::timeout(REPLY_TIMEOUT, acknowledging).await;
        Ok(all_reported)
    }

    /// Reports the processes of a boot that is over as ended, and then enters `state` if one is given.
    pub(super) async fn end_processes(&self, state: Option<State>) -> Result<()> {
        self.report_all_ended(&mut self.claimed().await?.record).await;
        let Some(state) = state else { return self.update(|_| {}).await };
        self.enter(state, |record| {
            if state == State::None {
                (record.disk, record.driver_data) = (Disk::Absent, None);
            }
        })
        .await
    }

    pub(super) async fn report_all_ended(&self, record: &mut SandboxRecord) {
        // From here on, late lists from that boot are ignored.
        record.boot = None;
        record.processes.iter_mut().filter(|it| it.info.running).for_each(|it| it.end(None));
        self.report_exits(&mut record.processes).await;
    }

    /// Sends each exit before it is stored as reported, so that a crash repeats it rather than loses it.
    async fn report_exits(&self, processes: &mut Vec<ProcessRecord>) -> bool {
        for known in processes.iter_mut().filter(|known| known.unreported) {
            let ProcessInfo { id: process, command, exit_code, .. } = known.info.clone();
            let owner = known.owner.clone();
            let event = SandboxEvent::ProcessExited { process, command, exit_code, owner };
            known.unreported = !self.notify(event).await;
        }
        prune(processes);
        processes.iter().all(|known| !known.unreported)
    }
}

async fn save_tail(machine: &dyn Machine, known: &mut ProcessRecord, secrets: &Secrets) {
    let (process, max_bytes) = (known.info.id.clone(), TAIL_BYTES as u32);
    let request =
        ReadLog { process, channel: Channel::Stdout, from: None, max_bytes, follow: false };
    if let Some(log) = try_ask::<Log>(machine, &Request::Log(request), REPLY_TIMEOUT).await {
        let tail =
            String::from_utf8_lossy(&log.bytes[log.bytes.len().saturating_sub(TAIL_BYTES)..]);
        // A later process that reads the record will not know the secrets of the sandbox's files.
        let cut = (log.total > TAIL_BYTES as u64).then_some(0);
        known.tail = secrets.mask_around_cuts(&tail, cut.as_slice()).into_owned();
        known.total = log.total;
    }
}

fn prune(processes: &mut Vec<ProcessRecord>) {
    let is_past = |known: &ProcessRecord| !known.info.running && !known.unreported;
    let mut surplus =
        processes.iter().filter(|known| is_past(known)).count().saturating_sub(MAX_PAST);
    processes.retain(|known| {
        let goes = surplus > 0 && is_past(known);
        surplus -= usize::from(goes);
        !goes
    });
    let with_tails = processes.iter_mut().rev().filter(|known| !known.tail.is_empty());
    with_tails.skip(MAX_TAILS).for_each(|known| known.tail.clear());
}
