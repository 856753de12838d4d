//! Commands that run in the background.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use futures_lite::FutureExt;

use super::launch::{Child, DRAIN_TIMEOUT};
use super::log::RingBuffer;
use super::runtime::{self, Fd, Notify, unless, with_timeout};
use super::{Guest, Phase, Response};
use crate::mux::Stream;
use crate::protocol::{Caps, Channel, Fault, FaultKind, Process, Program, ReadLog, Reply, Spawn};

const MAX_PROCESSES: usize = 256;
/// How many processes stay listed, with their logs, after their exits have been acknowledged.
const MAX_ACKNOWLEDGED: usize = 32;
const MAX_LABEL_BYTES: usize = 4096;
const MAX_UNREAD_INPUT: usize = 16 << 20;

#[derive(Default)]
pub(super) struct Processes {
    all: RefCell<Vec<Rc<Background>>>,
    started: Cell<u64>,
    /// Notified when a process starts or exits.
    changes: Notify,
}

pub(super) struct Background {
    child: Rc<Child>,
    info: RefCell<Process>,
    logs: [RefCell<RingBuffer>; 2],
    open_outputs: Cell<usize>,
    input: RefCell<VecDeque<Vec<u8>>>,
    input_closed: Cell<bool>,
    changes: Notify,
}

impl Processes {
    pub(super) fn spawn(&self, guest: &'static Guest, request: Spawn) -> Response {
        if self.all.borrow().len() >= MAX_PROCESSES {
            let message =
                format!("a sandbox can have {MAX_PROCESSES} background processes; stop some first");
            return Err(Fault::new(FaultKind::TooLarge, message));
        }
        if request.owner.as_ref().is_some_and(|owner| owner.len() > MAX_LABEL_BYTES) {
            let message = format!("a process's owner may have at most {MAX_LABEL_BYTES} bytes");
            return Err(Fault::invalid(message));
        }
        let (child, pipes) = guest.launcher.launch(guest, &request.command, true, request.merge)?;
        let command = match request.command.program {
            Program::Shell(text) => text,
            Program::Argv(arguments) => arguments.join(" "),
        };
        self.started.update(|count| count + 1);
        let info = Process {
            id: format!("p{}-{}", self.started.get(), &guest.boot[..6]),
            command: command[..command.floor_char_boundary(MAX_LABEL_BYTES)].to_owned(),
            owner: request.owner,
            keeps_awake: request.keeps_awake,
            exit_code: None,
            stopped: false,
            caps: Caps::default(),
            acknowledged: false,
        };
        let log = |lossless| RefCell::new(RingBuffer::new(request.log_bytes, lossless));
        let process = Rc::new(Background {
            child,
            info: RefCell::new(info.clone()),
            logs: [log(request.lossless), log(false)],
            open_outputs: Cell::new(pipes.outputs.len()),
            input: RefCell::default(),
            input_closed: Cell::new(false),
            changes: Notify::default(),
        });
        self.all.borrow_mut().push(process.clone());
        self.changes.notify_all();

        for (channel, pipe) in &pipes.outputs {
            runtime::spawn(process.clone().record(*channel, pipe.clone()));
        }
        runtime::spawn(async move {
            process.supervise(guest, pipes.input, &pipes.outputs).await;
            guest.processes.changes.notify_all();
        });
        Ok(Reply::Process(info))
    }

    /// With a `watcher`, sends it the list after every change for as long as it is there.
    pub(super) async fn list(&self, watcher: Option<&Stream>) -> Response {
        let info = |process: &Rc<Background>| process.info.borrow().clone();
        let current = || Vec::from_iter(self.all.borrow().iter().map(info));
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
        let found = self.all.borrow().iter().find(|it| it.info.borrow().id == id).cloned();
        let advice = "processes and their output are gone once a sandbox sleeps";
        let missing = || format!("there is no process {id:?}; {advice}");
        found.ok_or_else(|| Fault::new(FaultKind::NotFound, missing()))
    }

    pub(super) fn acknowledge(&self, id: &str) {
        if let Ok(process) = self.find(id) {
            let mut info = process.info.borrow_mut();
            info.acknowledged = info.exit_code.is_some();
        }
        let mut all = self.all.borrow_mut();
        let is_done = |process: &Rc<Background>| process.info.borrow().acknowledged;
        if all.iter().filter(|process| is_done(process)).count() > MAX_ACKNOWLEDGED
            && let Some(oldest) =
                all.iter().position(|process| is_done(process) && process.info.borrow().id != id)
        {
            all.remove(oldest);
        }
    }

    /// Whether any that keeps the sandbox awake still runs, or has an unacknowledged exit.
    pub(super) fn any_needed(&self) -> bool {
        let all = self.all.borrow();
        all.iter().map(|it| it.info.borrow()).any(|info| info.keeps_awake && !info.acknowledged)
    }
}

impl Background {
    async fn supervise(&self, guest: &Guest, input: Option<Fd>, outputs: &[(Channel, Fd)]) {
        let feeding = async {
            self.feed_stdin(input).await;
            std::future::pending().await
        };
        let exit_code = self.child.exit_code().or(feeding).await;
        self.close_input();
        let caps = (exit_code != 0).then(|| guest.caps.hit_since(self.child.counts_before));
        let caps = caps.unwrap_or_default();
        if caps.pids {
            self.child.stop_leftovers().await;
        }
        for (channel, pipe) in outputs {
            pipe.drain(|bytes| self.logs[*channel as usize].borrow_mut().push(&bytes));
        }
        with_timeout(DRAIN_TIMEOUT, self.changes.until(|| self.open_outputs.get() == 0)).await;
        // A background process has no result to carry the cause, so it goes into the log.
        if let Some((channel, _)) = outputs.last().filter(|_| exit_code != 0)
            && let Some(disk_limit) = guest.quota.hit_since(self.child.disk_hits_before)
        {
            let note = format!("\noutboard: {}\n", disk_limit.advice());
            self.logs[*channel as usize].borrow_mut().push(note.as_bytes());
        }
        let mut info = self.info.borrow_mut();
        (info.exit_code, info.caps) = (Some(exit_code), caps);
        info.stopped |= guest.phase.get() != Phase::Serving;
        self.changes.notify_all();
    }

    /// Goes on after the exit, for children that the process left behind.
    async fn record(self: Rc<Self>, channel: Channel, pipe: Fd) {
        let log = &self.logs[channel as usize];
        loop {
            self.changes.until(|| !log.borrow().is_full() || !self.is_running()).await;
            let Some(bytes) = pipe.next_chunk().await else { break };
            if !log.borrow().is_full() || self.is_running() {
                log.borrow_mut().push(&bytes);
            }
            self.changes.notify_all();
        }
        self.open_outputs.update(|open| open - 1);
        self.changes.notify_all();
    }

    async fn feed_stdin(&self, input: Option<Fd>) {
        let next = || {
            let queued = self.input.borrow_mut().pop_front();
            (queued.is_some() || self.input_closed.get()).then_some(queued)
        };
        while let Some(input) = &input
            && let Some(bytes) = self.changes.until_some(next).await
            && input.write_all(&bytes).await.is_ok()
        {}
        self.close_input();
    }

    fn is_running(&self) -> bool {
        self.info.borrow().exit_code.is_none()
    }

    fn close_input(&self) {
        self.input_closed.set(true);
        self.input.take();
    }

    /// Takes all of `bytes` or none, without waiting for the process to read them.
    pub(super) fn queue_input(&self, bytes: Vec<u8>, close: bool) -> Result<(), Fault> {
        let id = &self.info.borrow().id;
        let mut input = self.input.borrow_mut();
        if self.input_closed.get() && !bytes.is_empty() {
            return Err(Fault::invalid(format!("process {id} has exited, or its input is closed")));
        }
        if input.iter().map(|piece| piece.len() + 64).sum::<usize>() > MAX_UNREAD_INPUT {
            let message = format!("process {id} has not read its earlier input");
            return Err(Fault::new(FaultKind::TooLarge, message));
        }
        input.extend(Some(bytes).filter(|bytes| !bytes.is_empty()));
        self.input_closed.update(|closed| closed || close);
        self.changes.notify_all();
        Ok(())
    }

    pub(super) async fn read(&self, request: &ReadLog, stream: &Stream) -> Response {
        let ring = &self.logs[request.channel as usize];
        let read = |from| ring.borrow().read(from, request.max_bytes, self.info.borrow().exit_code);
        let mut log = read(request.from);
        while request.follow && !log.ended() {
            let from = Some(log.next());
            let next = || Some(read(from)).filter(|log| !log.bytes.is_empty() || log.ended());
            if !log.bytes.is_empty() && stream.send(&Reply::Log(log)).await.is_err() {
                return Ok(Reply::Done);
            }
            let more = self.changes.until_some(next);
            let Some(more) = unless(stream.closed(), more).await else { return Ok(Reply::Done) };
            log = more;
        }
        Ok(Reply::Log(log))
    }

    pub(super) fn trim(&self, offset: u64) {
        self.logs[Channel::Stdout as usize].borrow_mut().trim(offset);
        self.changes.notify_all();
    }

    pub(super) async fn stop(&self) -> Reply {
        if self.is_running() {
            self.info.borrow_mut().stopped = true;
        }
        self.child.stop().await;
        with_timeout(DRAIN_TIMEOUT * 20, self.changes.until(|| !self.is_running())).await;
        Reply::Process(self.info.borrow().clone())
    }
}
