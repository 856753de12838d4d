//! A TCP proxy to the database, in which a test can hold back traffic.

use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

pub(super) struct Proxy {
    pub(super) url: String,
    state: Arc<watch::Sender<State>>,
}

#[derive(Default, Clone, Copy)]
struct State {
    /// Connections are numbered from 0.
    accepted: usize,
    /// What is sent on connections below these numbers is held back.
    requests_held: usize,
    replies_held: usize,
    /// Connections below this number end.
    cut: usize,
}

impl Proxy {
    pub(super) async fn to(url: &str) -> Self {
        let target = url.split_once('@').unwrap().1.split('/').next().unwrap().to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = url.replace(&target, &listener.local_addr().unwrap().to_string());
        let state = Arc::new(watch::Sender::new(State::default()));
        let shared = state.clone();
        tokio::spawn(async move {
            for number in 0.. {
                let (client, _) = listener.accept().await.unwrap();
                shared.send_modify(|state| state.accepted += 1);
                let server = TcpStream::connect(&target).await.unwrap();
                let [client, server] = [client, server].map(|stream| {
                    stream.set_nodelay(true).unwrap();
                    stream.into_split()
                });
                tokio::spawn(pass(client.0, server.1, shared.subscribe(), number, |s| {
                    s.requests_held
                }));
                tokio::spawn(pass(server.0, client.1, shared.subscribe(), number, |s| {
                    s.replies_held
                }));
            }
        });
        Self { url, state }
    }

    /// To the database, the node is now frozen. To the node, the database hangs.
    pub(super) fn freeze(&self) {
        self.state.send_modify(|s| (s.requests_held, s.replies_held) = (usize::MAX, usize::MAX));
    }

    pub(super) fn hold_replies(&self) {
        self.state.send_modify(|s| s.replies_held = usize::MAX);
    }

    /// Lets new connections through, while the old ones stay as they are.
    pub(super) fn resume_new(&self) {
        self.state.send_modify(|s| (s.requests_held, s.replies_held) = (s.accepted, s.accepted));
    }

    pub(super) fn resume(&self) {
        self.state.send_modify(|s| (s.requests_held, s.replies_held) = (0, 0));
    }

    /// Ends all connections, with what they hold, and lets new ones through.
    pub(super) fn cut(&self) {
        self.state.send_modify(|s| (s.cut, s.requests_held, s.replies_held) = (s.accepted, 0, 0));
    }
}

async fn pass(
    mut from: OwnedReadHalf,
    mut to: OwnedWriteHalf,
    mut state: watch::Receiver<State>,
    number: usize,
    held: fn(&State) -> usize,
) {
    let mut buffer = vec![0; 1 << 16];
    loop {
        let length = tokio::select! {
            read = from.read(&mut buffer) => read.unwrap_or(0),
            _ = state.wait_for(|state| number < state.cut) => return,
        };
        let goes_on =
            state.wait_for(|state| number >= held(state)).await.is_ok_and(|s| number >= s.cut);
        if !goes_on || length == 0 || to.write_all(&buffer[..length]).await.is_err() {
            return;
        }
    }
}
