//! Sends broadcasts in batches. NOTIFY takes a lock on the whole server as it commits, which is why it
//! is kept out of the transactions that wait for the disk.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::node::Node;
use super::payload::Packer;
use super::pool::Pool;

/// Past this, what is broadcast is dropped until the queue has been sent.
const QUEUE_BYTES: usize = 16 << 20;

/// The pause after a batch, in which the next one builds up.
const BATCH_INTERVAL: Duration = Duration::from_millis(5);

pub(super) struct Broadcaster {
    queue: Arc<Mutex<Queue>>,
    running: Mutex<Option<(mpsc::Sender<()>, JoinHandle<()>)>>,
}

#[derive(Default)]
struct Queue {
    texts: Vec<String>,
    bytes: usize,
    has_dropped: bool,
}

impl Broadcaster {
    pub(super) fn start(node: &Arc<Node>) -> Self {
        let (wakeup, wakeups) = mpsc::channel(1);
        let queue = Arc::<Mutex<Queue>>::default();
        let pool = Pool::new(node, 1, "SET synchronous_commit = off");
        let task = tokio::spawn(serve(pool, queue.clone(), wakeups));
        Self { queue, running: Mutex::new(Some((wakeup, task))) }
    }

    pub(super) fn send(&self, text: String) {
        let Some((wakeup, _)) = &*self.running.lock() else { return };
        let mut queue = self.queue.lock();
        if queue.bytes < QUEUE_BYTES {
            queue.bytes += text.len() + size_of::<String>();
            queue.texts.push(text);
        } else {
            queue.has_dropped = true;
        }
        let _ = wakeup.try_send(());
    }

    /// Sends what is queued, and no more.
    pub(super) async fn stop(&self) {
        let task = self.running.lock().take().map(|(_, task)| task);
        if let Some(task) = task {
            let _ = task.await;
        }
    }
}

async fn serve(pool: Pool, queue: Arc<Mutex<Queue>>, mut wakeups: mpsc::Receiver<()>) {
    let mut packer = Packer::new(pool.node.id);
    while wakeups.recv().await.is_some() {
        let Queue { texts, has_dropped, .. } = std::mem::take(&mut *queue.lock());
        let payloads = packer.pack(&texts);
        if has_dropped {
            packer.skip();
        }
        if !payloads.is_empty() {
            let sql = "SELECT count(pg_notify($1, payload)) FROM unnest($2::text[]) AS payload";
            // Listeners see from the next numbers that this was lost.
            let _ = pool.run(Instant::now(), sql, &[&pool.node.channel, &payloads]).await;
            tokio::time::sleep(BATCH_INTERVAL).await;
        }
    }
}
