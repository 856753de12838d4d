//! Commands that run in the background.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use futures_lite::FutureExt;

use super::launch::{Child, DRAIN};
use super::log::Ring;
use super::runtime::{self, Changes, Fd, unless, within};
use super::{Guest, Phase};
use crate::mux::Stream;
use crate::protocol::{Caps, Channel, Fault, FaultKind, Process, Program, ReadLog, Reply, Spawn};

const MAX_PROCESSES: usize = 256;
/// How many processes stay listed, with their logs, after their exits have been acknowledged.
const REMEMBERED: usize = 32;
const MAX_LABEL_BYTES: usize = 4096;
const MAX_UNREAD_INPUT: usize = 16 << 20;

#[derive(Default)]
pub(super) struct Processes {
    all: RefCell<Vec<Rc<Background>>>,
    started: Cell<u64>,
    /// Of starts and exits.
    changes: Changes,
}

pub(super) struct Background {
    child: Rc<Child>,
    facts: RefCell<Process>,
    logs: [RefCell<Ring>; 2],
    open_outputs: Cell<usize>,
    input: RefCell<VecDeque<Vec<u8>>>,
    input_closed: Cell<bool>,
    changes: Changes,
}

impl Processes {
    pub(super) fn spawn(
        &'static self,
        guest: &'static Guest,
        request: Spawn,
    ) -> Result<Reply, Fault> {
        if self.all.borrow().len() >= MAX_PROCESSES {
            let message =
                format!("a sandbox can have {MAX_PROCESSES} background processes; stop some first");
            return Err(Fault::new(FaultKind::TooLarge, message));
        }
        if request.owner.as_ref().is_some_and(|owner| owner.len() > MAX_LABEL_BYTES) {
            return Err(Fault::invalid(format!(
                "a process's owner may have at most {MAX_LABEL_BYTES} bytes"
            )));
        }
        let (child, pipes) = guest.launcher.launch(guest, &request.command, true, request.merge)?;
        let command = match request.command.program {
            Program::Shell(text) => text,
            Program::Argv(arguments) => arguments.join(" "),
        };
        self.started.update(|count| count + 1);
        let facts = Process {
            id: format!("p{}-{}", self.started.get(), &guest.boot[..6]),
            command: command[..command.floor_char_boundary(MAX_LABEL_BYTES)].to_owned(),
            owner: request.owner,
            keeps_awake: request.keeps_awake,
            exit_code: None,
            stopped: false,
            caps: Caps::default(),
            acknowledged: false,
        };
        let process = Rc::new(Background {
            child,
            facts: RefCell::new(facts.clone()),
            logs: [request.lossless, false]
                .map(|lossless| RefCell::new(Ring::new(request.log_bytes, lossless))),
            open_outputs: Cell::new(pipes.outputs.len()),
            input: RefCell::default(),
            input_closed: Cell::new(false),
            changes: Changes::default(),
        });
        self.all.borrow_mut().push(process.clone());
        self.changes.announce();

        for (channel, pipe) in &pipes.outputs {
            runtime::spawn(process.clone().record(*channel, pipe.clone()));
        }
        runtime::spawn(async move {
            process.supervise(guest, pipes.input, &pipes.outputs).await;
            self.changes.announce();
        });
        Ok(Reply::Process(facts))
    }

    /// With a `watcher`, sends it the list after every change for as long as it is there.
    pub(super) async fn list(&self, watcher: Option<&Stream>) -> Result<Reply, Fault> {
        let current = || {
            self.all
                .borrow()
                .iter()
                .map(|process| process.facts.borrow().clone())
                .collect::<Vec<_>>()
        };
        let mut list = current();
        let Some(watcher) = watcher else { return Ok(Reply::Processes(list)) };
        while watcher.send(&Reply::Processes(list.clone())).await.is_ok() {
            let changed = self.changes.until_some(|| Some(current()).filter(|now| *now != list));
            let Some(changed) = unless(watcher.closed(), changed).await else { break };
            list = changed;
        }
        Ok(Reply::Done)
    }

    pub(super) fn find(&self, id: &str) -> Result<Rc<Background>, Fault> {
        self.all.borrow().iter().find(|process| process.facts.borrow().id == id).cloned().ok_or_else(|| {
            let message = format!("there is no process {id:?}; processes and their output are gone once a sandbox sleeps");
            Fault::new(FaultKind::NotFound, message)
        })
    }

    pub(super) fn acknowledge(&self, id: &str) {
        if let Ok(process) = self.find(id) {
            let mut facts = process.facts.borrow_mut();
            facts.acknowledged = facts.exit_code.is_some();
        }
        let mut all = self.all.borrow_mut();
        let is_done = |process: &Rc<Background>| process.facts.borrow().acknowledged;
        if all.iter().filter(|process| is_done(process)).count() > REMEMBERED
            && let Some(oldest) =
                all.iter().position(|process| is_done(process) && process.facts.borrow().id != id)
        {
            all.remove(oldest);
        }
    }

    /// Whether any is work, or has an exit that the backend has yet to hear of.
    pub(super) fn any_needed(&self) -> bool {
        self.all
            .borrow()
            .iter()
            .map(|process| process.facts.borrow())
            .any(|facts| facts.keeps_awake && !facts.acknowledged)
    }
}

impl Background {
    async fn supervise(&self, guest: &Guest, input: Option<Fd>, outputs: &[(Channel, Fd)]) {
        let feeding = async {
            self.feed(input).await;
            std::future::pending().await
        };
        let exit_code = self.child.exit_code().or(feeding).await;
        self.close_input();
        let caps = if exit_code == 0 {
            Caps::default()
        } else {
            guest.caps.struck_since(self.child.counts_before)
        };
        if caps.pids {
            self.child.stop_leftovers().await;
        }
        for (channel, pipe) in outputs {
            pipe.drain(|bytes| self.logs[*channel as usize].borrow_mut().push(&bytes));
        }
        within(DRAIN, self.changes.until(|| self.open_outputs.get() == 0)).await;
        // A process has no notes, so the cause goes where its own errors do.
        if let Some((channel, _)) = outputs.last().filter(|_| exit_code != 0)
            && let Some(disk_limit) = guest.quota.struck_since(self.child.strikes_before)
        {
            let note = format!("\noutboard: {}\n", disk_limit.advice());
            self.logs[*channel as usize].borrow_mut().push(note.as_bytes());
        }
        let mut facts = self.facts.borrow_mut();
        (facts.exit_code, facts.caps) = (Some(exit_code), caps);
        facts.stopped |= guest.phase.get() != Phase::Serving;
        self.changes.announce();
    }

    /// Goes on after the exit, for children that the process left behind.
    async fn record(self: Rc<Self>, channel: Channel, pipe: Fd) {
        let log = &self.logs[channel as usize];
        loop {
            self.changes
                .until(|| !log.borrow().is_full() || self.facts.borrow().exit_code.is_some())
                .await;
            let Some(bytes) = pipe.read().await.ok().filter(|bytes| !bytes.is_empty()) else {
                break;
            };
            if !log.borrow().is_full() || self.facts.borrow().exit_code.is_none() {
                log.borrow_mut().push(&bytes);
            }
            self.changes.announce();
        }
        self.open_outputs.update(|open| open - 1);
        self.changes.announce();
    }

    async fn feed(&self, input: Option<Fd>) {
        let next = || {
            self.input
                .borrow_mut()
                .pop_front()
                .map(Some)
                .or(self.input_closed.get().then_some(None))
        };
        while let Some(input) = &input
            && let Some(bytes) = self.changes.until_some(next).await
            && input.write_all(&bytes).await.is_ok()
        {}
        self.close_input();
    }

    fn close_input(&self) {
        self.input_closed.set(true);
        self.input.take();
    }

    /// Takes all of `bytes` or none, without waiting for the process to read them.
    pub(super) fn queue_input(&self, bytes: Vec<u8>, close: bool) -> Result<(), Fault> {
        let id = &self.facts.borrow().id;
        let mut input = self.input.borrow_mut();
        if self.input_closed.get() && !bytes.is_empty() {
            return Err(Fault::invalid(format!("process {id} has exited, or its input is closed")));
        }
        if input.iter().map(|piece| piece.len() + 64).sum::<usize>() > MAX_UNREAD_INPUT {
            return Err(Fault::new(
                FaultKind::TooLarge,
                format!("process {id} has not read its earlier input"),
            ));
        }
        input.extend(Some(bytes).filter(|bytes| !bytes.is_empty()));
        self.input_closed.update(|closed| closed || close);
        self.changes.announce();
        Ok(())
    }

    pub(super) async fn read(&self, request: &ReadLog, stream: &Stream) -> Result<Reply, Fault> {
        let ring = &self.logs[request.channel as usize];
        let read =
            |from| ring.borrow().read(from, request.max_bytes, self.facts.borrow().exit_code);
        let mut log = read(request.from);
        while request.follow && !log.ended() {
            let from = Some(log.next());
            let news = self
                .changes
                .until_some(|| Some(read(from)).filter(|log| !log.bytes.is_empty() || log.ended()));
            if !log.bytes.is_empty() && stream.send(&Reply::Log(log)).await.is_err() {
                return Ok(Reply::Done);
            }
            let Some(news) = unless(stream.closed(), news).await else { return Ok(Reply::Done) };
            log = news;
        }
        Ok(Reply::Log(log))
    }

    pub(super) fn trim(&self, offset: u64) {
        self.logs[Channel::Stdout as usize].borrow_mut().trim(offset);
        self.changes.announce();
    }

    pub(super) async fn stop(&self) -> Reply {
        let is_running = || self.facts.borrow().exit_code.is_none();
        if is_running() {
            self.facts.borrow_mut().stopped = true;
        }
        self.child.stop().await;
        within(DRAIN * 20, self.changes.until(|| !is_running())).await;
        Reply::Process(self.facts.borrow().clone())
    }
}
