use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::failure::Failure;
use crate::terminal;

/// Ctrl-C or SIGTERM. The first asks the command to stop, and the second ends the process.
pub(crate) struct Interrupt(CancellationToken);

impl Interrupt {
    pub(crate) fn listen() -> Result<Self, Failure> {
        let (mut interrupt, mut terminate) =
            (listen_for(SignalKind::interrupt())?, listen_for(SignalKind::terminate())?);
        let raised = CancellationToken::new();
        let first = raised.clone();
        // A task of its own, so that it works while the command is stuck writing to a full pipe.
        tokio::spawn(async move {
            for _ in 0..2 {
                tokio::select! {
                    _ = interrupt.recv() => {}
                    _ = terminate.recv() => {}
                }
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

pub(crate) fn listen_for(kind: SignalKind) -> Result<Signal, Failure> {
    signal(kind).map_err(|cause| Failure::failed(format!("cannot handle signals: {cause}")))
}
