//! Git over HTTP, with the real `git http-backend` behind it.

use std::collections::HashMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::process::Stdio;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;

use crate::listener::{Listener, Request, Response, whole};
use crate::{Repository, git_server_lfs};

/// Serves repositories for fetch and push, with their LFS objects, until dropped.
///
/// Like the hosted services, it takes its token as the password of Basic authentication, with any user name.
///
/// ```
/// # use outboard_testkit::{GitServer, Repository};
/// let server = GitServer::start(Some("secret"));
/// let url = server.serve("shop", &Repository::with_files([("README.md", "A shop.\n")]));
/// assert!(url.ends_with("/shop.git"));
/// ```
pub struct GitServer {
    listener: Listener,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    token: Option<String>,
    repositories: HashMap<String, Repository>,
    served: Vec<String>,
    refused: usize,
    passwords: Vec<String>,
    lfs_transfers: Option<String>,
    redirects: Vec<(String, String)>,
}

impl GitServer {
    /// Listens on 127.0.0.1. With no token it is open to all.
    pub fn start(token: Option<&str>) -> Self {
        Self::start_on(Ipv4Addr::LOCALHOST, token)
    }

    /// Listens on another address of this machine, such as 127.0.0.2, which a sandbox does not take for its own.
    pub fn start_on(ip: Ipv4Addr, token: Option<&str>) -> Self {
        let state =
            Arc::new(Mutex::new(State { token: token.map(str::to_owned), ..State::default() }));
        let shared = state.clone();
        Self {
            listener: Listener::start(ip, move |request| answer(shared.clone(), request)),
            state,
        }
    }

    /// Serves a repository under this name, and returns its URL.
    pub fn serve(&self, name: &str, repository: &Repository) -> String {
        self.state.lock().repositories.insert(name.to_owned(), repository.clone());
        format!("{}/{name}.git", self.listener.url())
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.listener.address
    }

    /// Takes only this token from now on.
    pub fn set_token(&self, token: &str) {
        self.state.lock().token = Some(token.to_owned());
    }

    /// Names the server at this address, in place of itself, for the transfer of LFS objects.
    pub fn transfer_lfs_at(&self, address: SocketAddr) {
        self.state.lock().lfs_transfers = Some(format!("http://{address}"));
    }

    /// Sends each request whose path holds `part` to the same path at this address.
    pub fn redirect(&self, part: &str, address: SocketAddr) {
        self.state.lock().redirects.push((part.to_owned(), format!("http://{address}")));
    }

    /// Every password that it was sent, right or wrong.
    pub fn passwords(&self) -> Vec<String> {
        self.state.lock().passwords.clone()
    }

    /// The requests that it let in, like `POST /shop.git/git-upload-pack`.
    pub fn requests(&self) -> Vec<String> {
        self.state.lock().served.clone()
    }

    /// How many requests lacked the token. Git's first one does, unless it is told to send a header.
    pub fn refusals(&self) -> usize {
        self.state.lock().refused
    }
}

async fn answer(state: Arc<Mutex<State>>, request: Request) -> io::Result<Response> {
    let head = hyper::Response::builder();
    let (name, path) =
        request.uri().path().trim_start_matches('/').split_once(".git/").unwrap_or_default();
    let repository = {
        let mut state = state.lock();
        state.passwords.extend(password(&request));
        let mut redirects = state.redirects.iter();
        if let Some((_, origin)) = redirects.find(|(part, _)| request.uri().path().contains(part)) {
            return whole(
                head.status(307).header("location", format!("{origin}{}", request.uri())),
                "",
            );
        }
        if state.token.is_some() && password(&request) != state.token {
            state.refused += 1;
            return whole(
                head.status(401).header("www-authenticate", "Basic realm=\"git\""),
                "Invalid token.\n",
            );
        }
        state.served.push(format!("{} {}", request.method(), request.uri()));
        state.repositories.get(name).cloned()
    };
    let Some(repository) = repository else {
        return whole(head.status(404), "Repository not found.\n");
    };

    if let Some(path) = path.strip_prefix("info/lfs/") {
        let origin = state.lock().lfs_transfers.clone();
        let origin = origin.unwrap_or_else(|| format!("http://{}", header(&request, "host")));
        return git_server_lfs::answer(
            &repository,
            path,
            &request,
            &format!("{origin}/{name}.git/info/lfs"),
        );
    }
    let output = run_backend(&repository, path, &request).await?;
    let blank_line = output.windows(4).position(|bytes| bytes == b"\r\n\r\n");
    let (headers, body) = output.split_at(blank_line.ok_or(io::ErrorKind::InvalidData)? + 4);
    let headers = String::from_utf8_lossy(headers);
    let head = headers.lines().filter_map(|line| line.split_once(": ")).fold(
        head,
        |head, (name, value)| match name {
            "Status" => head.status(value.get(..3).unwrap_or_default()),
            _ => head.header(name, value),
        },
    );
    whole(head, body.to_vec())
}

/// What the CGI program prints: headers, a blank line, the body.
async fn run_backend(
    repository: &Repository,
    path: &str,
    request: &Request,
) -> io::Result<Vec<u8>> {
    let mut backend = tokio::process::Command::from(repository.command());
    backend.arg("http-backend").env("GIT_PROJECT_ROOT", repository.path()).envs([
        ("GIT_HTTP_EXPORT_ALL", "1"),
        // A user's name is what allows a push.
        ("REMOTE_USER", "test"),
        ("PATH_INFO", &format!("/.git/{path}")),
        ("REQUEST_METHOD", request.method().as_str()),
        ("QUERY_STRING", request.uri().query().unwrap_or_default()),
        ("CONTENT_LENGTH", &request.body().len().to_string()),
        ("CONTENT_TYPE", header(request, "content-type")),
        ("HTTP_CONTENT_ENCODING", header(request, "content-encoding")),
        ("HTTP_GIT_PROTOCOL", header(request, "git-protocol")),
    ]);
    let mut child =
        backend.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    let mut stdin = child.stdin.take().expect("stdin is piped");
    let feed = async move { stdin.write_all(request.body()).await };
    // The backend may answer without reading all of the body.
    let (_, output) = tokio::join!(feed, child.wait_with_output());
    Ok(output?.stdout)
}

fn password(request: &Request) -> Option<String> {
    let (_, encoded) = header(request, "authorization")
        .split_once(' ')
        .filter(|(it, _)| it.eq_ignore_ascii_case("basic"))?;
    let pair = String::from_utf8(STANDARD.decode(encoded).ok()?).ok()?;
    Some(pair.split_once(':')?.1.to_owned())
}

fn header<'a>(request: &'a Request, name: &str) -> &'a str {
    request.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}
