use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::{Request, header};
use axum::middleware::{from_fn, from_fn_with_state};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use outboard::{Error, ErrorCode, Outboard};
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::app::{App, Mode};
use crate::console::SignInCodes;
use crate::error::Result;
use crate::middleware::{close_if_unread, middleware};
use crate::socket::Socket;
use crate::{Limits, Token, console, node_url, openapi, private, router};

/// How long requests may go on once the server is stopping, and then how long their responses may take.
const GRACE: Duration = Duration::from_secs(1);
/// How long a private server that is stopping waits for its idle sandboxes to sleep.
const SLEEP_TIMEOUT: Duration = Duration::from_secs(5);
const RECOVER_RETRY: Duration = Duration::from_secs(1);
/// hyper panics at less.
const MIN_BUFFER_BYTES: usize = 8 << 10;

/// Serves one backend over HTTP.
#[derive(Debug)]
#[must_use]
pub struct Server {
    pub(crate) mode: Mode,
    pub(crate) outboard: Outboard,
    pub(crate) token: Token,
    pub(crate) sign_in_codes: SignInCodes,
    pub(crate) limits: Limits,
    pub(crate) node_url: Option<String>,
}

impl Server {
    /// A server that demands `token`.
    pub fn new(outboard: Outboard, token: Token) -> Self {
        let (sign_in_codes, limits) = Default::default();
        Self { mode: Mode::Shared, outboard, token, sign_in_codes, limits, node_url: None }
    }

    /// Sets other limits.
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// Sets where the other nodes of a cluster reach this one, such as `http://10.0.0.5:7700`.
    ///
    /// The default is the address at which it listens or, for `0.0.0.0`, the machine's only one.
    pub fn node_url(self, url: impl Into<String>) -> Self {
        Self { node_url: Some(url.into()), ..self }
    }

    /// Makes it the server of one program, which may share its data folder with others.
    ///
    /// It resumes a turn only when asked to, and puts its idle sandboxes to sleep when it stops.
    /// In a cluster it neither forwards requests nor takes forwarded ones.
    pub fn private(self) -> Self {
        Self { mode: Mode::Private, ..self }
    }

    /// A new link that opens this server's console at `url`, signed in. It works once, and is as
    /// secret as the token until then.
    pub fn sign_in_link(&self, url: &str) -> String {
        self.sign_in_codes.link(url)
    }

    /// The API's OpenAPI 3.1 document, as JSON.
    pub fn openapi() -> &'static str {
        &openapi::DOCUMENT
    }

    /// Resumes interrupted turns unless it is [private](Self::private), and serves until `stop` is ready.
    ///
    /// It then ends the streams, gives other requests a second, and [closes](Outboard::close) the
    /// backend, which leaves commands running for the next one.
    pub async fn run(
        self,
        listener: TcpListener,
        stop: impl Future<Output = ()>,
    ) -> Result<(), Error> {
        let stopped = CancellationToken::new();
        let mut serving = self.serve(listener, stopped.clone());
        tokio::select! {
            outcome = &mut serving => return outcome,
            () = stop => stopped.cancel(),
        }
        serving.await
    }

    /// Boxed, so that it is compiled once in this crate and not again in each caller of the generic `run`.
    fn serve(
        self,
        listener: TcpListener,
        stop: CancellationToken,
    ) -> BoxFuture<'static, Result<()>> {
        Box::pin(async move {
            if let Some(cluster) = self.outboard.cluster().filter(|_| self.mode == Mode::Shared)
                && let Ok(address) = listener.local_addr()
            {
                cluster.serve_at(&node_url::choose(self.node_url.as_deref(), address)?).await?;
            }
            let app = App::new(self);
            let closed = CancellationToken::new();
            let _close_connections = closed.clone().drop_guard();
            let outcome = tokio::select! {
                // Requests need not wait for recovery: they load the sessions that they name.
                error = maintain(&app) => Err(error),
                () = accept(&app, listener, &closed) => Ok(()),
                () = stop.cancelled() => Ok(()),
            };
            shut_down(&app).await;
            outcome
        })
    }
}

/// Returns only if recovery fails.
async fn maintain(app: &App) -> Error {
    if app.mode == Mode::Private {
        private::sweep_forever(&app.outboard).await;
    } else if let Err(error) = recover(&app.outboard).await {
        return error;
    }
    pending().await
}

/// A node waits for an unreachable database here, as it would if that failed a moment later.
async fn recover(outboard: &Outboard) -> Result<()> {
    let mut has_warned = false;
    loop {
        match outboard.recover().await {
            Err(error)
                if outboard.cluster().is_some() && error.error_code() == ErrorCode::Store =>
            {
                if !std::mem::replace(&mut has_warned, true) {
                    tracing::warn!(%error, "cannot resume turns yet, and will try again");
                }
                sleep(RECOVER_RETRY).await;
            }
            outcome => return outcome,
        }
    }
}

async fn shut_down(app: &App) {
    app.draining.cancel();
    app.tasks.close();
    let _ = timeout(GRACE, app.tasks.wait()).await;
    if app.mode == Mode::Private
        && let Ok(Err(error)) =
            timeout(SLEEP_TIMEOUT, private::sleep_idle_sandboxes(&app.outboard)).await
    {
        tracing::warn!(%error, "a sandbox did not go to sleep; it ends by itself in a while");
    }
    // Before the remaining requests are dropped, because dropping one stops its command.
    app.outboard.close().await;
    let _ = timeout(GRACE, app.tasks.wait()).await;
}

/// Gives each connection a task, which ends at the latest when `closed` is cancelled.
async fn accept(app: &Arc<App>, listener: TcpListener, closed: &CancellationToken) {
    #[cfg(target_os = "linux")]
    crate::connection::defer_accept(&listener);
    let router = router::add_api(console::router())
        .layer(from_fn_with_state(app.clone(), middleware))
        .layer(from_fn(close_if_unread))
        .with_state(app.clone());
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                let socket = Socket::new(stream, app.unauthenticated.admit().await, app.clone());
                let serving = serve_connection(app.clone(), router.clone(), socket);
                app.tasks.spawn(closed.clone().run_until_cancelled_owned(serving));
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

async fn serve_connection(app: Arc<App>, router: Router, socket: Socket) {
    let (router, connection) = (TowerToHyperService::new(router), socket.connection.clone());
    let service = service_fn(|mut request: Request<Incoming>| {
        let authorization = request.headers().get(header::AUTHORIZATION);
        if !connection.is_authenticated()
            && authorization.is_some_and(|given| app.token.matches(given.as_bytes()))
        {
            app.unauthenticated.remove(&connection);
        }
        request.extensions_mut().insert(connection.clone());
        router.call(request)
    });
    let header_bytes = app.limits.header_bytes.max(MIN_BUFFER_BYTES);
    let http = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(app.limits.header_timeout)
        .max_buf_size(header_bytes)
        .max_header_size(header_bytes)
        .serve_connection(TokioIo::new(socket), service)
        .with_upgrades();
    let (mut http, mut evicted) = (pin!(http), pin!(connection.evicted()));
    let mut draining = pin!(app.draining.cancelled().fuse());
    loop {
        tokio::select! {
            // Reading comes before eviction, since the token may be waiting in the socket.
            biased;
            outcome = &mut http => {
                return outcome.unwrap_or_else(|error| tracing::debug!(%error, "a connection broke"));
            }
            () = &mut draining => http.as_mut().graceful_shutdown(),
            () = &mut evicted => return tracing::debug!("evicted a connection without a token"),
        }
    }
}
