//! Commands whose end the caller waits for.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use futures_lite::future::{FutureExt, zip};

use super::launch::{Child, DRAIN};
use super::operations::Operation;
use super::runtime::{self, Changes, Fd, sleep, unless, within};
use super::spill::Recording;
use super::{Guest, Phase};
use crate::mux::{MAX_FRAME, Stream};
use crate::protocol::{
    Captured, Channel, Exec, ExitReason, Fault, FaultKind, Outcome, Reply, Stdin,
};

/// How many pieces of output a live caller may be behind before the command has to wait.
const MAX_UNSENT: usize = 8;

/// Starts the command unless its id is known, and attends it to its end.
pub(super) async fn exec(
    guest: &'static Guest,
    id: Option<String>,
    request: Exec,
    stream: &Stream,
) -> Result<Reply, Fault> {
    let (outlives_caller, live) = (id.is_some(), request.live);
    let operation = guest.operations.find_or_add(id)?;
    if operation.claim() {
        if operation.is_interrupted() {
            let outcome =
                Outcome { exit_code: 130, ending: ExitReason::Interrupted, ..Outcome::default() };
            operation.settle(Some(Ok(Reply::Exited(outcome))));
        } else if let Err(fault) = start(guest, &operation, request, stream) {
            operation.settle(Some(Err(fault)));
        }
    }
    let running = operation.audience.borrow().clone();
    if let (true, Some(audience)) = (live, &running) {
        audience.send_live(stream).await;
    }
    let Some(result) = unless(stream.closed(), operation.result()).await.flatten() else {
        if !outlives_caller {
            operation.interrupt();
        }
        return Err(Fault::new(FaultKind::Other, "the caller has gone"));
    };
    // A live caller that comes after the end still gets the kept output first.
    if let (true, None, Ok(Reply::Exited(outcome))) = (live, running, &result) {
        for piece in pieces([&outcome.stdout, &outcome.stderr]) {
            let _ = stream.send(&piece).await;
        }
    }
    if let Ok(Reply::Exited(Outcome { disk_limit: Some(disk_limit), .. })) = &result {
        let _ = stream.send(&Reply::DiskLimit(*disk_limit)).await;
    }
    result
}

fn pieces(kept: [&Captured; 2]) -> impl Iterator<Item = Reply> {
    [Channel::Stdout, Channel::Stderr].into_iter().zip(kept).flat_map(|(channel, kept)| {
        let chunks = kept.head.chunks(MAX_FRAME).chain(kept.tail.chunks(MAX_FRAME));
        chunks.map(move |chunk| Reply::Output(channel, chunk.to_vec()))
    })
}

fn start(
    guest: &'static Guest,
    operation: &Rc<Operation>,
    request: Exec,
    stream: &Stream,
) -> Result<(), Fault> {
    let with_input = !matches!(request.stdin, Stdin::Null);
    let (child, pipes) =
        guest.launcher.launch(guest, &request.command, with_input, request.merge)?;
    if let Some(input) = pipes.input {
        runtime::spawn(feed(input, request.stdin, stream.clone(), operation.clone()));
    }
    let recording =
        || RefCell::new(Recording::new(request.keep_bytes, request.spill.then_some(&guest.spills)));
    let audience = Rc::new(Audience {
        recordings: [recording(), recording()],
        unsent: RefCell::default(),
        ended: Cell::new(false),
        changes: Changes::default(),
    });
    operation.audience.replace(Some(audience.clone()));
    let (operation, timeout) =
        (operation.clone(), request.timeout_ms.map_or(Duration::MAX, Duration::from_millis));
    runtime::spawn(async move {
        let outcome =
            supervise(guest, &child, &pipes.outputs, &audience, &operation, timeout).await;
        operation.audience.take();
        operation.settle(Some(Ok(Reply::Exited(outcome))));
        audience.ended.set(true);
        audience.changes.announce();
        // Children left in the background must neither block on a full pipe nor die of a closed one.
        for (_, pipe) in pipes.outputs {
            runtime::spawn(async move {
                while pipe.read().await.is_ok_and(|bytes| !bytes.is_empty()) {}
            });
        }
    });
    Ok(())
}

async fn supervise(
    guest: &Guest,
    child: &Child,
    outputs: &[(Channel, Fd)],
    audience: &Audience,
    operation: &Operation,
    timeout: Duration,
) -> Outcome {
    let began = Instant::now();
    let collect =
        async || zip(audience.collect(outputs.first()), audience.collect(outputs.get(1))).await;
    let life = async {
        let stopped =
            unless(child.exit_code(), sleep(timeout).or(operation.interruption())).await.is_some();
        let ending = match stopped {
            true if operation.is_interrupted() => ExitReason::Interrupted,
            true => ExitReason::TimedOut,
            false if guest.phase.get() != Phase::Serving => ExitReason::Interrupted,
            false => ExitReason::Exited,
        };
        if stopped {
            child.stop().await;
        }
        // Only a process that is stuck in the kernel outlives KILL.
        (within(DRAIN, child.exit_code()).await.unwrap_or(137), ending)
    };
    let collecting = async {
        collect().await;
        std::future::pending().await
    };
    let (exit_code, ending) = life.or(collecting).await;
    let elapsed_ms = began.elapsed().as_millis() as u64;

    let caps = guest.caps.struck_since(child.counts_before);
    if caps.pids {
        // What it left behind may leave no room for the next command.
        child.stop_leftovers().await;
    }
    for (channel, pipe) in outputs {
        pipe.drain(|bytes| audience.push(*channel, bytes));
    }
    within(DRAIN, collect()).await;
    let [stdout, stderr] =
        audience.recordings.each_ref().map(|recording| recording.borrow_mut().finish());
    let (disk_limit, refusals) = (guest.quota.struck_since(child.strikes_before), Vec::new());
    Outcome { exit_code, ending, stdout, stderr, caps, elapsed_ms, refusals, disk_limit }
}

async fn feed(input: Fd, stdin: Stdin, stream: Stream, operation: Rc<Operation>) {
    let copy = async {
        if let Stdin::Bytes(bytes) = stdin {
            drop(stream);
            let _ = input.write_all(&bytes).await;
            return;
        }
        let mut buffer = vec![0; MAX_FRAME];
        loop {
            match stream.read(&mut buffer).await {
                Ok(count) if count > 0 && input.write_all(&buffer[..count]).await.is_ok() => {}
                Ok(_) => return,
                Err(_) => {
                    // The pipe stays open until the command is dead, or it would take half its input for the whole.
                    operation.interrupt();
                    std::future::pending().await
                }
            }
        }
    };
    copy.or(operation.settled()).await;
}

/// Where a running command's output goes: into its result, and to the callers that follow it live.
pub(super) struct Audience {
    recordings: [RefCell<Recording>; 2],
    unsent: RefCell<Vec<Weak<RefCell<VecDeque<Reply>>>>>,
    ended: Cell<bool>,
    changes: Changes,
}

impl Audience {
    /// Reads a pipe to its end.
    async fn collect(&self, output: Option<&(Channel, Fd)>) {
        let Some((channel, pipe)) = output else { return };
        let is_behind = || {
            self.unsent
                .borrow()
                .iter()
                .filter_map(Weak::upgrade)
                .any(|it| it.borrow().len() > MAX_UNSENT)
        };
        loop {
            self.changes.until(|| !is_behind()).await;
            match pipe.read().await {
                Ok(bytes) if !bytes.is_empty() => self.push(*channel, bytes),
                _ => return,
            }
        }
    }

    fn push(&self, channel: Channel, bytes: Vec<u8>) {
        self.recordings[channel as usize].borrow_mut().push(&bytes);
        let send = |queue: Rc<RefCell<VecDeque<Reply>>>| {
            queue.borrow_mut().push_back(Reply::Output(channel, bytes.clone()))
        };
        self.unsent.borrow_mut().retain(|queue| queue.upgrade().map(send).is_some());
        self.changes.announce();
    }

    /// Sends what has been kept so far and then all that follows, until the command ends or the caller goes.
    async fn send_live(&self, stream: &Stream) {
        let kept = self.recordings.each_ref().map(|recording| recording.borrow().capture.finish());
        let queue = Rc::new(RefCell::new(pieces(kept.each_ref()).collect::<VecDeque<_>>()));
        drop(kept);
        self.unsent.borrow_mut().push(Rc::downgrade(&queue));
        let next = || queue.borrow_mut().pop_front().map(Some).or(self.ended.get().then_some(None));
        while let Some(Some(reply)) = unless(stream.closed(), self.changes.until_some(next)).await
            && stream.send(&reply).await.is_ok()
        {
            self.changes.announce();
        }
        // The command may have been waiting for this caller.
        self.changes.announce();
    }
}
