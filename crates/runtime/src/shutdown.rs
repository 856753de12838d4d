use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// The two stages in which a backend stops, and the tasks that it waits for.
#[derive(Clone, Default)]
pub struct Shutdown {
    /// Turns stop where they are, but what happens to idle sessions is still journaled.
    pub pausing: CancellationToken,
    /// No more commands are taken.
    pub closing: CancellationToken,
    pub tasks: TaskTracker,
}

impl Shutdown {
    /// Runs background work until it ends or the backend pauses.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.pausing.clone().run_until_cancelled_owned(work));
    }

    /// Returns once every task has stopped.
    pub async fn pause(&self) {
        self.pausing.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}
