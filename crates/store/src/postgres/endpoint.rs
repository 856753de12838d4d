//! A database's URL, and connecting to it. Nothing here shows the password.

use std::error::Error as _;
use std::fmt;
use std::future::poll_fn;
use std::time::Duration;

use deadpool_postgres::ClientWrapper;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_postgres::config::Host;
use tokio_postgres::error::SqlState;
use tokio_postgres::{AsyncMessage, Client, Config, Notification};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::tls::TlsOptions;
use crate::{Error, Result};

const FIRST_CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Set on each connection, whatever the server's defaults are. Every query is written for an index, and
/// a plan that was made while a table was small must not go on scanning it.
const SETTINGS: &str = "SET search_path = outboard;
    SET default_transaction_isolation = 'read committed';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
    SET statement_timeout = '30s'; SET lock_timeout = '4s'; SET idle_in_transaction_session_timeout = '2s';
    SET tcp_user_timeout = '30s'; SET tcp_keepalives_idle = '30s';
    SET enable_seqscan = off; SET jit = off;";

#[derive(Clone)]
pub(super) struct Endpoint {
    config: Config,
    tls: MakeRustlsConnect,
}

impl Endpoint {
    pub(super) fn parse(url: &str) -> Result<Self> {
        let problem = "the database URL (OUTBOARD_DATABASE_URL) can't be used";
        Self::read(url.trim()).map_err(|cause| Error::Connect(format!("{problem}: {cause}")))
    }

    fn read(url: &str) -> Result<Self, String> {
        const FORM: &str = "write it as postgres://USER:PASSWORD@HOST:5432/DATABASE";
        let rest = url.strip_prefix("postgres://").or_else(|| url.strip_prefix("postgresql://"));
        let rest = rest.ok_or_else(|| format!("it does not start with postgres://; {FORM}"))?;
        let (login, location) = rest.split_once('@').unwrap_or(("", rest));
        // Otherwise a piece of the password would be taken for a name, and be shown in errors.
        if location.contains('@') || (login.contains('?') && login.contains('=')) {
            return Err("in a name or password, write @ as %40 and ? as %3F".into());
        }
        let query = location.split_once('?').map_or("", |(_, query)| query);
        let mut tls = TlsOptions::from_environment();
        let others: Vec<_> =
            query.split('&').filter(|pair| !pair.is_empty() && !tls.take(pair)).collect();
        let plain = format!("{}{}", &url[..url.len() - query.len()], others.join("&"));
        let mut config: Config =
            plain.parse().map_err(|error| format!("{}; {FORM}", describe(&error)))?;
        if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
            return Err(format!("it names no host; {FORM}"));
        }
        if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
            config.password(password);
        }
        if config.get_application_name().is_none() {
            config.application_name("outboard");
        }
        if config.get_connect_timeout().is_none() {
            // Short enough that a call gets to the next of several hosts.
            config.connect_timeout(Duration::from_secs(3));
        }
        // A connection whose other end has vanished must end by itself.
        if config.get_tcp_user_timeout().is_none() {
            config.tcp_user_timeout(Duration::from_secs(10));
        }
        if config.get_keepalives_interval().is_none() {
            config.keepalives_interval(Duration::from_secs(2));
            config.keepalives_idle(config.get_keepalives_idle().min(Duration::from_secs(5)));
        }
        let (mode, tls) = tls.finish()?;
        config.ssl_mode(mode);
        Ok(Self { config, tls })
    }

    /// Connects with `settings` on top of the usual ones. The task runs the connection.
    pub(super) async fn connect(
        &self,
        settings: &str,
        notifications: Option<mpsc::Sender<Notification>>,
    ) -> Result<(Client, JoinHandle<()>), tokio_postgres::Error> {
        let (client, mut connection) = self.config.connect(self.tls.clone()).await?;
        let task = tokio::spawn(async move {
            while let Some(Ok(message)) = poll_fn(|cx| connection.poll_message(cx)).await {
                if let (AsyncMessage::Notification(new), Some(to)) = (message, &notifications) {
                    let _ = to.send(new).await;
                }
            }
        });
        client.batch_execute(&format!("{SETTINGS} {settings}")).await?;
        Ok((client, task))
    }

    /// A connection with no limits of time, for work on the whole store. Its errors say what to change.
    pub(super) async fn connect_first(&self) -> Result<ClientWrapper> {
        let no_timeouts = "SET statement_timeout = 0; SET lock_timeout = 0; RESET enable_seqscan";
        match tokio::time::timeout(FIRST_CONNECT_TIMEOUT, self.connect(no_timeouts, None)).await {
            Ok(Ok((client, task))) => Ok(ClientWrapper::new(client, task)),
            Ok(Err(error)) => Err(self.explain(&error)),
            Err(_) => Err(self.unusable("it does not answer; check the URL's host and port")),
        }
    }

    /// The cause of a failure at the start, with the next step.
    pub(super) fn explain(&self, error: &tokio_postgres::Error) -> Error {
        let cause = describe(error);
        let advice = match error.code() {
            Some(&SqlState::INVALID_PASSWORD) => "check the URL's user and password",
            Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION) => {
                "check the URL's user and sslmode, and the server's pg_hba.conf"
            }
            Some(&SqlState::INVALID_CATALOG_NAME) => {
                "make it with CREATE DATABASE, or name another in the URL"
            }
            Some(&SqlState::INSUFFICIENT_PRIVILEGE) => {
                "make the URL's user the owner of the database, or of a schema named outboard in it"
            }
            Some(&SqlState::TOO_MANY_CONNECTIONS) => {
                "raise max_connections: each node uses up to 12"
            }
            Some(&SqlState::READ_ONLY_SQL_TRANSACTION) => "name the primary server in the URL",
            Some(_) => "see the server's log",
            None if cause.contains("password") => "add it to the URL, or set PGPASSWORD",
            None if cause.contains("UnsupportedCertVersion") => {
                "issue the server's certificate again, with a subjectAltName"
            }
            None if cause.contains("TLS") => "check the URL's host, sslmode and sslrootcert",
            None => "check the URL's host and port, and that the server is running",
        };
        self.unusable(&format!("{cause}; {advice}"))
    }

    pub(super) fn unusable(&self, cause: &str) -> Error {
        Error::Connect(format!("cannot use {self}: {cause}"))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host = match (self.config.get_hosts().first(), self.config.get_hostaddrs().first()) {
            (Some(Host::Tcp(name)), _) => name.clone(),
            (Some(Host::Unix(folder)), _) => folder.display().to_string(),
            (None, address) => address.map(ToString::to_string).unwrap_or_default(),
        };
        let port = self.config.get_ports().first().unwrap_or(&5432);
        let database = self.config.get_dbname().or(self.config.get_user()).unwrap_or_default();
        write!(out, "PostgreSQL at {host}:{port}/{database}")
    }
}

/// An error with its cause, but without the server's details, which may quote what was stored.
pub(super) fn describe(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(refusal), _) => refusal.message().to_owned(),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}
