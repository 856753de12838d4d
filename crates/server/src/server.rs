use std::pin::pin;
use std::time::Duration;

use axum::Router;
use axum::http::{Request, header};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use outboard::{Error, Outboard};
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::app::{App, Shared};
use crate::connection::defer_silent;
use crate::sign_in::Codes;
use crate::socket::Socket;
use crate::{Limits, Token, node_url, routes};

/// How long requests may go on once the server is stopping, and then how long their answers may take.
const GRACE: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(1);
/// hyper panics at less.
const SMALLEST_BUFFER: usize = 8 << 10;

/// Serves one backend over HTTP.
#[derive(Debug)]
#[must_use]
pub struct Server {
    outboard: Outboard,
    token: Token,
    codes: Codes,
    limits: Limits,
    node_url: Option<String>,
}

impl Server {
    /// A server that demands `token`.
    pub fn new(outboard: Outboard, token: Token) -> Self {
        Self { outboard, token, codes: Codes::default(), limits: Limits::default(), node_url: None }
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

    /// A new link that opens this server's console at `url`, signed in. It works once, and is as
    /// secret as the token until then.
    pub fn sign_in_link(&self, url: &str) -> String {
        self.codes.link(url)
    }

    /// The API's OpenAPI 3.1 document, as JSON.
    pub fn openapi() -> &'static str {
        &routes::DOCUMENT
    }

    /// Resumes interrupted turns, and serves until `stop` is ready.
    ///
    /// It then ends the streams, gives other requests a second, and [closes](Outboard::close) the
    /// backend, which leaves commands running for the next one.
    pub async fn run(
        self,
        listener: TcpListener,
        stop: impl Future<Output = ()>,
    ) -> Result<(), Error> {
        if let (Some(cluster), Ok(listening)) = (self.outboard.cluster(), listener.local_addr()) {
            cluster.serve_at(&node_url::choose(self.node_url.as_deref(), listening)?).await?;
        }
        defer_silent(&listener);
        let app = App::new(self.outboard, self.token, self.codes, self.limits);
        let (router, over) = (routes::router(&app), CancellationToken::new());
        let _ends_connections = over.clone().drop_guard();
        let accept = async {
            loop {
                match listener.accept().await {
                    Ok((stream, _)) => {
                        let socket = Socket::new(stream, app.tokenless.admit().await, app.clone());
                        attend(&app, &router, socket, &over);
                    }
                    Err(error) => {
                        tracing::warn!(%error, "cannot accept a connection");
                        sleep(Duration::from_millis(100)).await;
                    }
                }
            }
        };
        // Requests need not wait for recovery: they load the sessions that they name.
        let resume = async {
            recover(&app.outboard).await?;
            std::future::pending().await
        };
        let outcome = tokio::select! {
            failure = resume => failure,
            () = accept => Ok(()),
            () = stop => Ok(()),
        };

        drop(listener);
        app.draining.cancel();
        app.tasks.close();
        let _ = timeout(GRACE, app.tasks.wait()).await;
        // Before requests are dropped, because dropping one stops its command.
        app.outboard.close().await;
        let _ = timeout(GRACE, app.tasks.wait()).await;
        outcome
    }
}

/// A node that has begun to serve outlasts its database's absence, as it would a moment later.
async fn recover(outboard: &Outboard) -> Result<(), Error> {
    let mut is_first = true;
    loop {
        match outboard.recover().await {
            Err(error) if outboard.cluster().is_some() && error.code() == "store" => {
                if std::mem::take(&mut is_first) {
                    tracing::warn!(%error, "cannot resume turns yet, and will try again");
                }
                sleep(RETRY).await;
            }
            outcome => return outcome,
        }
    }
}

/// Apart from `run`, which is generic, so that HTTP is compiled here and not in each caller.
fn attend(app: &Shared, router: &Router, socket: Socket, over: &CancellationToken) {
    let client = socket.connection().clone();
    let conversation = converse(app.clone(), router.clone(), socket);
    app.tasks.spawn(over.clone().run_until_cancelled_owned(async move {
        tokio::select! {
            biased;
            () = conversation => {}
            () = client.evicted() => tracing::debug!("a connection without a token made way"),
        }
    }));
}

async fn converse(app: Shared, router: Router, socket: Socket) {
    let (router, client) = (TowerToHyperService::new(router), socket.connection().clone());
    let service = service_fn(|mut request: Request<Incoming>| {
        let authorization = request.headers().get(header::AUTHORIZATION);
        if !client.has_token() && authorization.is_some_and(|it| app.token.admits(it.as_bytes())) {
            app.tokenless.release(&client);
        }
        request.extensions_mut().insert(client.clone());
        router.call(request)
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(app.limits.header_timeout)
        .max_buf_size(app.limits.header_bytes.max(SMALLEST_BUFFER))
        .max_header_size(app.limits.header_bytes.max(SMALLEST_BUFFER))
        .serve_connection(TokioIo::new(socket), service)
        .with_upgrades();
    let mut connection = pin!(connection);
    let outcome = match app.draining.run_until_cancelled(connection.as_mut()).await {
        Some(outcome) => outcome,
        None => {
            connection.as_mut().graceful_shutdown();
            connection.await
        }
    };
    if let Err(error) = outcome {
        tracing::debug!(%error, "a connection broke");
    }
}
