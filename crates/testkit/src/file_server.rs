//! Plain HTTP.

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use crate::listener::{Listener, whole};

/// Serves the files that a test gives it, until dropped. Any other path is 404.
///
/// ```
/// let server = outboard_testkit::FileServer::start();
/// let url = server.serve("/simple/", "<a href='/demo-1.0-py3-none-any.whl'>demo</a>");
/// assert_eq!(url, server.url() + "/simple/");
/// ```
pub struct FileServer {
    listener: Listener,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    files: HashMap<String, Bytes>,
    requests: Vec<String>,
}

impl FileServer {
    /// Listens on 127.0.0.1.
    pub fn start() -> Self {
        Self::start_on(Ipv4Addr::LOCALHOST)
    }

    /// Listens on another address of this machine, such as 127.0.0.2, which a sandbox does not take for its own.
    pub fn start_on(ip: Ipv4Addr) -> Self {
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        let listener = Listener::start(ip, move |request| {
            let mut state = shared.lock();
            state.requests.push(format!("{} {}", request.method(), request.uri()));
            let (head, path) = (hyper::Response::builder(), request.uri().path());
            std::future::ready(match state.files.get(path) {
                Some(content) => {
                    whole(head.header("content-type", media_type(path)), content.clone())
                }
                None => whole(head.status(404), "Not found.\n"),
            })
        });
        Self { listener, state }
    }

    /// Serves `content` at `path`, and returns its URL. The path's ending gives the media type; a `/` means HTML.
    pub fn serve(&self, path: &str, content: impl AsRef<[u8]>) -> String {
        let path = format!("/{}", path.trim_start_matches('/'));
        self.state.lock().files.insert(path.clone(), Bytes::copy_from_slice(content.as_ref()));
        self.url() + &path
    }

    /// `http://ADDRESS:PORT`.
    pub fn url(&self) -> String {
        self.listener.url()
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.listener.address
    }

    /// Every request so far, like `GET /simple/`.
    pub fn requests(&self) -> Vec<String> {
        self.state.lock().requests.clone()
    }
}

fn media_type(path: &str) -> &'static str {
    match path.rsplit(['.', '/']).next().unwrap_or_default() {
        "" | "html" => "text/html; charset=utf-8",
        "txt" => "text/plain; charset=utf-8",
        "css" => "text/css",
        "js" => "text/javascript",
        "json" => "application/json",
        "png" => "image/png",
        "jpg" => "image/jpeg",
        _ => "application/octet-stream",
    }
}
