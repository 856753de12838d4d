use std::time::Duration;

/// What a server takes from its clients. The defaults lie above real use.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Limits {
    /// The size of a JSON body: 64 MiB.
    pub body_bytes: u64,
    /// The size of an uploaded file: 16 GiB.
    pub file_bytes: u64,
    /// Event streams, long polls, file transfers and proxied connections at one time: 10,000.
    pub open_streams: usize,
    /// The wait for a request's headers, and so the life of an idle connection: 75 seconds,
    /// which is longer than load balancers keep theirs.
    pub header_timeout: Duration,
    /// How long a client may stop sending its body, or stop reading an answer: 60 seconds.
    pub stall_timeout: Duration,
    /// The silence after which an event stream gets a comment: 15 seconds.
    pub keep_alive: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            body_bytes: 64 << 20,
            file_bytes: 16 << 30,
            open_streams: 10_000,
            header_timeout: Duration::from_secs(75),
            stall_timeout: Duration::from_secs(60),
            keep_alive: Duration::from_secs(15),
        }
    }
}
