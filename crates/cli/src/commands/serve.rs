//! `outboard serve`: the HTTP API and the console.

use std::io::{self, IsTerminal};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use clap::Args;
use futures_util::{FutureExt, StreamExt};
use outboard_server::{Server, Token};
use rustix::process::{Resource, Rlimit, getppid, getrlimit, setrlimit, setsid};
use serde_json::json;
use tokio::net::{TcpListener, TcpSocket, lookup_host};
use tokio::sync::oneshot;

use crate::failure::Failure;
use crate::interrupt::stop_signals;
use crate::settings::{Settings, variable};
use crate::terminal;

const DEFAULT_ADDRESS: &str = "127.0.0.1:7700";
/// Enough for every stream, model call and sandbox. Commands inherit it, and some start slowly with far more.
const OPEN_FILES: u64 = 65_536;
/// Every client reconnects at once after a restart.
const BACKLOG: u32 = 4096;
const PARENT_CHECK_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Args)]
pub(crate) struct Serve {
    /// Where to listen; port 0 picks a free one [default: 127.0.0.1:7700]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
    /// Print the console's sign-in link, which works once, although stdout is no terminal
    #[arg(long)]
    sign_in_link: bool,
    /// Serve only the program that runs this: print a URL and a new token as JSON, and stop when stdin closes
    #[arg(long, conflicts_with_all = ["listen", "sign_in_link"])]
    pub private: bool,
}

impl Serve {
    pub(crate) async fn run(self, settings: Settings) -> Result<(), Failure> {
        raise_open_files();
        // Before the address is printed, so that a signal right after it already drains.
        let mut signals = stop_signals()?;
        let stop =
            signals.next().map(|_| tracing::info!("stopping; commands go on in their sandboxes"));
        if self.private {
            return serve_privately(settings, stop).await;
        }
        let address = self.listen.as_ref().or(settings.file.server.listen.as_ref());
        let (listener, address) = bind(address.map_or(DEFAULT_ADDRESS, String::as_str)).await?;

        let outboard = settings.builder().open().await?;
        let (token, place) = match &settings.token {
            Some(token) => {
                let wrong = |cause| Failure::usage(format!("OUTBOARD_TOKEN: {cause}"));
                (Token::new(token).map_err(wrong)?, "OUTBOARD_TOKEN".to_owned())
            }
            None => {
                let token = Token::shared_by(&outboard, &settings.data_dir).await?;
                (token, Token::file_in(&settings.data_dir).display().to_string())
            }
        };
        let server = Server::new(outboard.clone(), token);
        // What is not a terminal is likely to be a log.
        let console = if self.sign_in_link || io::stdout().is_terminal() {
            server.sign_in_link(&local_url(address))
        } else {
            format!("{}/ (--sign-in-link prints a link that signs in)", local_url(address))
        };
        // A supervisor may have closed stdout, which is no reason not to serve.
        let _ = terminal::print(&format!(
            "Listening on http://{address}\nThe token is in {place}\nThe console is at {console}"
        ));
        if let Err(error) = outboard.model(None) {
            tracing::warn!("there is no default model: {error}");
        }
        let node_url = variable("OUTBOARD_NODE_URL").or(settings.file.server.node_url);
        let server = node_url.into_iter().fold(server, Server::node_url);
        Ok(server.run(listener, stop).await?)
    }
}

async fn serve_privately(
    settings: Settings,
    signal: impl Future<Output = ()>,
) -> Result<(), Failure> {
    // Leaves the terminal's process group: after Ctrl-C the parent may go on, or need the server to clean up.
    // It fails if this process leads a group already, as when a person runs it.
    let _ = setsid();
    let parent_exit = parent_exit().map_err(cannot_start)?;
    let (listener, address) = listen("127.0.0.1:0").await.map_err(cannot_start)?;
    let (outboard, token) = (settings.builder().open().await?, Token::random());
    terminal::print(&json!({"url": local_url(address), "token": token.expose()}).to_string())?;
    let stop = async {
        tokio::select! {
            () = signal => {}
            () = parent_exit => {}
        }
    };
    Ok(Server::new(outboard, token).private().run(listener, stop).await?)
}

/// Ready when stdin closes, or when the parent has died although a process that it forked still holds the pipe.
///
/// The parent's id is polled because `PR_SET_PDEATHSIG` fires as soon as the thread that spawned this process ends.
fn parent_exit() -> io::Result<impl Future<Output = ()>> {
    let (parent, (stdin_open, mut stdin_closed)) = (getppid(), oneshot::channel::<()>());
    std::thread::Builder::new().name("outboard-stdin".into()).spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        drop(stdin_open);
    })?;
    Ok(async move {
        while getppid() == parent
            && tokio::time::timeout(PARENT_CHECK_INTERVAL, &mut stdin_closed).await.is_err()
        {
        }
    })
}

fn cannot_start(cause: io::Error) -> Failure {
    Failure::failed(format!("cannot start: {cause}"))
}

pub(super) async fn bind(address: &str) -> Result<(TcpListener, SocketAddr), Failure> {
    listen(address).await.map_err(|cause| {
        let advice = format!("give --listen a free address, written like {DEFAULT_ADDRESS}");
        Failure::usage(format!("cannot listen on {address:?}: {cause}; {advice}"))
    })
}

/// Browsers refuse to open `0.0.0.0`.
pub(super) fn local_url(mut address: SocketAddr) -> String {
    match address {
        _ if !address.ip().is_unspecified() => {}
        SocketAddr::V4(_) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        SocketAddr::V6(_) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
    }
    format!("http://{address}")
}

async fn listen(address: &str) -> io::Result<(TcpListener, SocketAddr)> {
    let mut outcome = Err(io::Error::other("the name has no address"));
    for address in lookup_host(address).await? {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() };
        outcome = socket.and_then(|socket| {
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            let bound = socket.local_addr()?;
            Ok((socket.listen(BACKLOG)?, bound))
        });
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}

fn raise_open_files() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.map_or(OPEN_FILES, |maximum| maximum.min(OPEN_FILES));
    if current.is_some_and(|current| current < wanted)
        && let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum })
    {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
}
