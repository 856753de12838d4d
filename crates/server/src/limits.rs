use std::time::Duration;

use rustix::process::{Resource, getrlimit};

/// A request body, a response or a chunk of a stream of up to this size is not counted against a memory budget.
pub(crate) const SMALL_BYTES: u64 = 128 << 10;

/// What a server takes from its clients. The defaults lie above real use.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Limits {
    /// The size of a JSON body: 64 MiB.
    pub body_bytes: u64,
    /// The size of an uploaded file: 16 GiB.
    pub file_bytes: u64,
    /// Event streams, long polls, file transfers and proxied connections at one time: 10,000, or
    /// half the process's limit on open files if that is less.
    pub open_streams: usize,
    /// Connections that have not sent the token: 4,096, or an eighth of that limit if that is less.
    pub tokenless_connections: usize,
    /// Connections whose client has read nothing for a second: 256.
    pub stalled_connections: usize,
    /// The size of a request's headers: 64 KiB. It is at least 8 KiB.
    pub header_bytes: usize,
    /// The bytes of all JSON bodies of over 128 KiB at one time: 96 MiB. A third of it is kept for
    /// those of up to an eighth of that third, which is 4 MiB. Requests to sandboxes have
    /// another such third to themselves.
    pub body_budget_bytes: u64,
    /// The bytes of all responses and events of over 128 KiB that are not read yet: 64 MiB.
    pub answer_budget_bytes: u64,
    /// How long a request waits for memory from a budget before it gets 503: 5 seconds.
    pub budget_wait: Duration,
    /// The wait for a request's headers, and so the life of an idle connection: 75 seconds,
    /// which is longer than load balancers keep theirs.
    pub header_timeout: Duration,
    /// How long a client may stop sending its body, or stop reading a response: 60 seconds.
    pub stall_timeout: Duration,
    /// The silence after which an event stream gets a comment: 15 seconds.
    pub keep_alive: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        // The other descriptors are for model calls, sandboxes and the store.
        let files = getrlimit(Resource::Nofile).current.and_then(|files| files.try_into().ok());
        let files: usize = files.unwrap_or(usize::MAX);
        Self {
            body_bytes: 64 << 20,
            file_bytes: 16 << 30,
            open_streams: (files / 2).min(10_000),
            tokenless_connections: (files / 8).min(4096),
            stalled_connections: 256,
            header_bytes: 64 << 10,
            body_budget_bytes: 96 << 20,
            answer_budget_bytes: 64 << 20,
            budget_wait: Duration::from_secs(5),
            header_timeout: Duration::from_secs(75),
            stall_timeout: Duration::from_secs(60),
            keep_alive: Duration::from_secs(15),
        }
    }
}
