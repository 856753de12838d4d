use std::pin::pin;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use outboard::{Error, Outboard};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::app::{App, Shared};
use crate::sign_in::Codes;
use crate::socket::Socket;
use crate::{Limits, Token, node_url, routes};

/// How long requests may go on once the server is stopping, and then how long their answers may take.
const GRACE: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(1);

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
        let app = App::new(self.outboard, self.token, self.codes, self.limits);
        let (router, over) = (routes::router(&app), CancellationToken::new());
        let _ends_connections = over.clone().drop_guard();
        let accept = async {
            loop {
                match listener.accept().await {
                    Ok((stream, _)) => attend(&app, &router, stream, &over),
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
fn attend(app: &Shared, router: &Router, stream: TcpStream, over: &CancellationToken) {
    let connection = converse(app.clone(), router.clone(), stream);
    app.tasks.spawn(over.clone().run_until_cancelled_owned(connection));
}

async fn converse(app: Shared, router: Router, stream: TcpStream) {
    let socket = TokioIo::new(Socket::new(stream, app.clone()));
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(app.limits.header_timeout)
        .serve_connection(socket, TowerToHyperService::new(router))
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
