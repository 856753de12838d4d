//! A strict stand-in for E2B: its control plane and `envd`, the daemon in each of its sandboxes.
//!
//! Commands really run, each sandbox in namespaces of its own with a disk in memory and no network. What the real
//! services are documented to do badly is done badly here too: see the modules. A request that E2B would refuse, or
//! that this stand-in does not model, is refused and listed by [`E2bServer::refusals`].
//!
//! Needs Linux with user namespaces, bash, and util-linux's `unshare`, `nsenter` and `pivot_root`.

mod cloud;
mod control;
mod envd;
mod files;
mod machine;
mod process;

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering},
};

use axum::{
    Router,
    body::Body,
    extract::{DefaultBodyLimit, Request},
    middleware::map_request,
    serve::ListenerExt,
};
use futures_util::{StreamExt, stream};
use serde_json::Value;
use tokio::{net::TcpListener, sync::mpsc};
use tokio_util::task::AbortOnDropHandle;

use cloud::Cloud;

/// The only key that the stand-in accepts.
pub const API_KEY: &str = "e2b_0000000000000000000000000000000000000000";

/// The running stand-in. Dropping it ends its sandboxes.
pub struct E2bServer {
    url: String,
    cloud: Arc<Cloud>,
    _server: AbortOnDropHandle<()>,
}

/// What goes wrong with one request to the control plane.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// It is refused with this status and has no effect.
    Refused(u16),
    /// The rate limiter refuses it: 429 with `Retry-After`.
    RateLimited,
    /// It takes effect, but the client is told 504.
    AnswerLost,
}

/// One sandbox, as the control plane knows it.
#[derive(Clone, Debug)]
pub struct MachineInfo {
    /// E2B's id for it.
    pub id: String,
    /// Whether it is paused.
    pub paused: bool,
    /// Its labels.
    pub metadata: BTreeMap<String, String>,
    /// The body of the request that created it.
    pub request: Value,
}

impl E2bServer {
    /// Starts on a free loopback port, with the templates `base`, `python`, which can have other sizes, and `old`,
    /// whose envd takes no raw uploads.
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("loopback has a free port");
        let url =
            format!("http://{}", listener.local_addr().expect("a bound socket has an address"));
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        let cloud = Arc::new(Cloud::default());
        let routes = Router::new()
            .merge(control::routes(&cloud))
            .merge(envd::routes(&cloud))
            .fallback(control::unknown_route)
            .layer(DefaultBodyLimit::max(64 << 20))
            .layer(map_request(read_to_the_end))
            .with_state(cloud.clone());
        let server = tokio::spawn(async move {
            axum::serve(listener, routes).await.expect("serving never ends")
        });
        Self { url, cloud, _server: AbortOnDropHandle::new(server) }
    }

    /// The address of both the control plane and envd.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The variables that point a client here, and leave it no real host to fall back to.
    pub fn env(&self) -> [(&'static str, &str); 4] {
        [
            ("E2B_API_KEY", API_KEY),
            ("E2B_API_URL", &self.url),
            ("E2B_SANDBOX_URL", &self.url),
            ("E2B_DOMAIN", "sandbox.invalid"),
        ]
    }

    /// The sandboxes that exist, oldest first.
    pub fn machines(&self) -> Vec<MachineInfo> {
        self.cloud.machines().iter().map(|machine| machine.info()).collect()
    }

    /// How many requests have named this operation: `create`, `connect`, `pause`, `timeout`, `delete`, `get`, `list`,
    /// `upload`, or an envd method such as `Start`.
    pub fn count(&self, operation: &str) -> usize {
        self.cloud.counts.borrow().get(operation).copied().unwrap_or(0)
    }

    /// Waits until [`count`](Self::count) reaches `at_least`.
    pub async fn wait_for(&self, operation: &str, at_least: usize) {
        let mut counts = self.cloud.counts.subscribe();
        let reached =
            counts.wait_for(|counts| counts.get(operation).is_some_and(|count| *count >= at_least));
        reached.await.expect("the stand-in holds the sender");
    }

    /// Why malformed requests were refused. Empty for a correct client.
    pub fn refusals(&self) -> Vec<String> {
        self.cloud.refusals.lock().clone()
    }

    /// Queues a fault for the next request of a control-plane operation.
    pub fn fail_next(&self, operation: &'static str, fault: Fault) {
        self.cloud.faults.lock().entry(operation).or_default().push_back(fault);
    }

    /// Caps how many sandboxes may run at once.
    pub fn set_quota(&self, running: usize) {
        *self.cloud.quota.lock() = Some(running);
    }

    /// Breaks every open output stream, as a network would. The processes behind them do not notice.
    pub fn cut_streams(&self) {
        self.cloud.machines().iter().for_each(|machine| machine.cut_streams());
    }

    /// Ends a sandbox's lifetime now: it pauses if it was created with `autoPause`, and is destroyed otherwise.
    pub async fn expire(&self, id: &str) {
        let machine = self.cloud.machine(id).expect("the test names a sandbox that exists");
        self.cloud.expire(&machine).await;
    }

    /// Pauses a sandbox as if its envd had hung, after which it resumes only without its memory.
    pub async fn pause_unresponsive(&self, id: &str) {
        let machine = self.cloud.machine(id).expect("the test names a sandbox that exists");
        machine.pause(true).await;
        machine.was_unresponsive.store(true, Ordering::SeqCst);
    }

    /// Destroys a sandbox behind its client's back.
    pub fn remove(&self, id: &str) {
        self.cloud.remove(id);
    }

    /// The tags of the processes that envd is running in a sandbox.
    pub fn process_tags(&self, id: &str) -> Vec<String> {
        let processes =
            self.cloud.machine(id).map(|machine| machine.processes()).unwrap_or_default();
        processes
            .iter()
            .filter(|process| process.is_running())
            .filter_map(|process| process.tag.clone())
            .collect()
    }
}

impl Drop for E2bServer {
    fn drop(&mut self) {
        self.cloud.machines().iter().for_each(|machine| self.cloud.remove(&machine.id));
    }
}

/// Goes on reading a request's body when its handler has all that it needs, such as a stream's one message.
///
/// Otherwise hyper, unless the rest has already arrived, closes the connection after the answer without saying so,
/// and the client's next request on it is lost.
async fn read_to_the_end(request: Request) -> Request {
    request.map(|body| {
        let (sender, mut chunks) = mpsc::channel(1);
        tokio::spawn(async move {
            let mut body = body.into_data_stream();
            while let Some(chunk) = body.next().await {
                let is_broken = chunk.is_err();
                // The handler may have gone.
                let _ = sender.send(chunk).await;
                if is_broken {
                    break;
                }
            }
        });
        Body::from_stream(stream::poll_fn(move |cx| chunks.poll_recv(cx)))
    })
}
