//! Commands whose end the caller waits for.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use futures_lite::future::{FutureExt, zip};

use super::launch::{Child, DRAIN_TIMEOUT};
use super::operations::Operation;
use super::runtime::{self, Fd, Notify, sleep, unless, with_timeout};
use super::spill::Recording;
use super::{Guest, Phase, Response};
use crate::mux::{MAX_FRAME, Stream};
use crate::protocol::{
    Captured, Channel, Exec, ExitReason, Fault, FaultKind, Outcome, Reply, Stdin,
};

/// How many chunks of output a live caller may be behind before the command has to wait.
const MAX_UNSENT: usize = 8;

/// Starts the command unless its id is known, and waits for its result.
pub(super) async fn exec(
    guest: &'static Guest,
    id: Option<String>,
    request: Exec,
    stream: &Stream,
) -> Response {
    let (outlives_caller, live) = (id.is_some(), request.live);
    let operation = guest.operations.find_or_add(id)?;
    if operation.claim() {
        if operation.is_interrupted() {
            let outcome =
                Outcome { exit_code: 130, ending: ExitReason::Interrupted, ..Outcome::default() };
            operation.finish(Some(Ok(Reply::Exited(outcome))));
        } else if let Err(fault) = start(guest, &operation, request, stream) {
            operation.finish(Some(Err(fault)));
        }
    }
    let running = operation.output.borrow().clone();
    if let (true, Some(output)) = (live, &running) {
        output.send_live(stream).await;
    }
    let Some(result) = unless(stream.closed(), operation.result()).await.flatten() else {
        if !outlives_caller {
            operation.interrupt();
        }
        return Err(Fault::new(FaultKind::Other, "the caller has gone"));
    };
    // A live caller that comes after the end still gets the kept output first.
    if let (true, None, Ok(Reply::Exited(outcome))) = (live, running, &result) {
        for chunk in chunks_of([&outcome.stdout, &outcome.stderr]) {
            let _ = stream.send(&chunk).await;
        }
    }
    if let Ok(Reply::Exited(Outcome { disk_limit: Some(disk_limit), .. })) = &result {
        let _ = stream.send(&Reply::DiskLimit(*disk_limit)).await;
    }
    result
}

fn chunks_of(kept: [&Captured; 2]) -> impl Iterator<Item = Reply> {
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
        runtime::spawn(feed_stdin(input, request.stdin, stream.clone(), operation.clone()));
    }
    let spills = request.spill.then_some(&guest.spills);
    let recording = || RefCell::new(Recording::new(request.keep_bytes, spills));
    let output =
        Rc::new(OutputSink { recordings: [recording(), recording()], ..OutputSink::default() });
    operation.output.replace(Some(output.clone()));
    let (operation, timeout) =
        (operation.clone(), request.timeout_ms.map_or(Duration::MAX, Duration::from_millis));
    runtime::spawn(async move {
        let outcome = supervise(guest, &child, &pipes.outputs, &output, &operation, timeout).await;
        operation.output.take();
        operation.finish(Some(Ok(Reply::Exited(outcome))));
        output.ended.set(true);
        output.changes.notify_all();
        // Children left in the background must neither block on a full pipe nor die of a closed one.
        for (_, pipe) in pipes.outputs {
            runtime::spawn(async move { while pipe.next_chunk().await.is_some() {} });
        }
    });
    Ok(())
}

async fn supervise(
    guest: &Guest,
    child: &Child,
    outputs: &[(Channel, Fd)],
    output: &OutputSink,
    operation: &Operation,
    timeout: Duration,
) -> Outcome {
    let began = Instant::now();
    let collect =
        async || zip(output.collect(outputs.first()), output.collect(outputs.get(1))).await;
    let run = async {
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
        (with_timeout(DRAIN_TIMEOUT, child.exit_code()).await.unwrap_or(137), ending)
    };
    let collecting = async {
        collect().await;
        std::future::pending().await
    };
    let (exit_code, ending) = run.or(collecting).await;
    let elapsed_ms = began.elapsed().as_millis() as u64;

    let caps = guest.caps.hit_since(child.counts_before);
    if caps.pids {
        // What it left behind may use up the pids that the next command needs.
        child.stop_leftovers().await;
    }
    for (channel, pipe) in outputs {
        pipe.drain(|bytes| output.push(*channel, bytes));
    }
    with_timeout(DRAIN_TIMEOUT, collect()).await;
    let [stdout, stderr] =
        output.recordings.each_ref().map(|recording| recording.borrow_mut().finish());
    let (disk_limit, refusals) = (guest.quota.hit_since(child.disk_hits_before), Vec::new());
    Outcome { exit_code, ending, stdout, stderr, caps, elapsed_ms, refusals, disk_limit }
}

async fn feed_stdin(input: Fd, stdin: Stdin, stream: Stream, operation: Rc<Operation>) {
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
                    // The pipe stays open until the command is dead, or it would treat partial input as complete.
                    operation.interrupt();
                    std::future::pending().await
                }
            }
        }
    };
    copy.or(operation.finished()).await;
}

/// Where a running command's output goes: into its result, and to the callers that follow it live.
#[derive(Default)]
pub(super) struct OutputSink {
    recordings: [RefCell<Recording>; 2],
    unsent: RefCell<Vec<Weak<RefCell<VecDeque<Reply>>>>>,
    ended: Cell<bool>,
    changes: Notify,
}

impl OutputSink {
    /// Reads a pipe to its end.
    async fn collect(&self, source: Option<&(Channel, Fd)>) {
        let Some((channel, pipe)) = source else { return };
        let is_behind = || {
            let unsent = self.unsent.borrow();
            unsent.iter().filter_map(Weak::upgrade).any(|it| it.borrow().len() > MAX_UNSENT)
        };
        loop {
            self.changes.until(|| !is_behind()).await;
            let Some(bytes) = pipe.next_chunk().await else { return };
            self.push(*channel, bytes);
        }
    }

    fn push(&self, channel: Channel, bytes: Vec<u8>) {
        self.recordings[channel as usize].borrow_mut().push(&bytes);
        let send = |queue: Rc<RefCell<VecDeque<Reply>>>| {
            queue.borrow_mut().push_back(Reply::Output(channel, bytes.clone()))
        };
        self.unsent.borrow_mut().retain(|queue| queue.upgrade().map(send).is_some());
        self.changes.notify_all();
    }

    /// Sends what has been kept so far and then all that follows, until the command ends or the caller goes.
    async fn send_live(&self, stream: &Stream) {
        let kept = self.recordings.each_ref().map(|recording| recording.borrow().capture.finish());
        let queue = Rc::new(RefCell::new(chunks_of(kept.each_ref()).collect::<VecDeque<_>>()));
        drop(kept);
        self.unsent.borrow_mut().push(Rc::downgrade(&queue));
        let next = || queue.borrow_mut().pop_front().map(Some).or(self.ended.get().then_some(None));
        while let Some(Some(reply)) = unless(stream.closed(), self.changes.until_some(next)).await
            && stream.send(&reply).await.is_ok()
        {
            self.changes.notify_all();
        }
        // The command may have been waiting for this caller.
        self.changes.notify_all();
    }
}
