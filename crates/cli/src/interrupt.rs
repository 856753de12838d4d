use futures_util::{Stream, StreamExt, stream};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::failure::Failure;
use crate::terminal;

/// Ctrl-C or SIGTERM. The first asks the command to stop, and the second ends the process.
pub(crate) struct Interrupt(CancellationToken);

impl Interrupt {
    pub(crate) fn listen() -> Result<Self, Failure> {
        let mut signals = stop_signals()?.take(2);
        let raised = CancellationToken::new();
        let first = raised.clone();
        // A task of its own, so that it works while the command is stuck writing to a full pipe.
        tokio::spawn(async move {
            while signals.next().await.is_some() {
                first.cancel();
            }
            terminal::clear_status();
            terminal::restore();
            std::process::exit(Failure::CANCELLED.into());
        });
        Ok(Self(raised))
    }

    pub(crate) async fn wait(&self) {
        self.0.cancelled().await;
    }

    pub(crate) fn is_raised(&self) -> bool {
        self.0.is_cancelled()
    }

    /// Acts as the first Ctrl-C does.
    pub(crate) fn raise(&self) {
        self.0.cancel();
    }

    /// Runs `work`. An interrupt drops it, and gives the failure of a cancelled command.
    pub(crate) async fn abortable<T>(&self, work: impl Future<Output = T>) -> Result<T, Failure> {
        self.0.run_until_cancelled(work).await.ok_or_else(Failure::cancelled)
    }
}

/// Each Ctrl-C or SIGTERM from now on.
pub(crate) fn stop_signals() -> Result<impl Stream<Item = ()> + Unpin, Failure> {
    let signals = |kind| listen_for(kind).map(|mut it| stream::poll_fn(move |cx| it.poll_recv(cx)));
    Ok(stream::select(signals(SignalKind::interrupt())?, signals(SignalKind::terminate())?))
}

pub(crate) fn listen_for(kind: SignalKind) -> Result<Signal, Failure> {
    signal(kind).map_err(|cause| Failure::failed(format!("cannot handle signals: {cause}")))
}
