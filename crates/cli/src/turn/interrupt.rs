use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::failure::Failure;
use crate::terminal;

/// Ctrl-C or SIGTERM. The first asks the command to wind up, and the second ends the process.
pub(crate) struct Interrupt(CancellationToken);

impl Interrupt {
    pub(crate) fn listen() -> Result<Self, Failure> {
        let listen = |kind| {
            signal(kind).map_err(|cause| Failure::failed(format!("cannot handle signals: {cause}")))
        };
        let (mut interrupt, mut terminate) =
            (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
        let asked = CancellationToken::new();
        let ask = asked.clone();
        // A task of its own, so that it works while the command is stuck writing to a full pipe.
        tokio::spawn(async move {
            for is_second in [false, true] {
                tokio::select! {
                    _ = interrupt.recv() => {}
                    _ = terminate.recv() => {}
                }
                if is_second {
                    terminal::clear_status();
                    terminal::restore();
                    std::process::exit(Failure::CANCELLED.into());
                }
                ask.cancel();
            }
        });
        Ok(Self(asked))
    }

    pub(crate) async fn arrived(&self) {
        self.0.cancelled().await;
    }

    pub(crate) fn has_arrived(&self) -> bool {
        self.0.is_cancelled()
    }

    /// Acts as the first Ctrl-C does.
    pub(crate) fn raise(&self) {
        self.0.cancel();
    }

    /// The outcome of `work`, unless it is interrupted first.
    pub(crate) async fn unless<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.0.run_until_cancelled(work).await
    }
}
