//! One server: a connection that all callers share and that is made again when it breaks, and its last listing.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::timeout;

use super::connection::Connection;
use super::result::output_of;
use super::secrets::{Secrets, fill_in};
use super::{Error, Failure, Listing, Safety, Settings, Target, pages};
use crate::ToolOutput;
use crate::text::excerpt;

/// An older listing is still served, while a new one is fetched.
const FRESH_FOR: Duration = Duration::from_secs(60);
/// How long [`Server::revive`] waits, and how long for a server that was slow to fail.
const RECONNECT_WAIT: Duration = Duration::from_secs(3);
const SHORT_RECONNECT_WAIT: Duration = Duration::from_millis(500);
const MAX_CAUSE: usize = 1000;

/// An MCP server. Nothing connects until it is used, and clones share the connection.
#[derive(Clone)]
pub struct Server(Arc<Shared>);

struct Shared {
    name: String,
    settings: Settings,
    secrets: Secrets,
    /// A variable that the settings name, and that is not set.
    unset: Option<String>,
    /// Held while connecting. It keeps the last failure, for the callers that waited for the lock.
    attempt: tokio::sync::Mutex<Option<(Instant, Error)>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    connection: Option<Arc<Connection>>,
    /// With the time when a new one was last asked for.
    listing: Option<(Instant, Arc<Listing>)>,
    /// Set if the last attempt to connect ran out of time.
    timed_out: Option<Error>,
    /// Why it could not be reached, until it has been again.
    outage: Option<Error>,
    /// An attempt to connect has been slow to fail since it was last reached.
    is_slow: bool,
}

impl Server {
    /// Checks the settings and reads their variables. One that is not set is an error only at first use.
    pub fn new(
        name: impl Into<String>,
        mut settings: Settings,
        variable: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Self, Error> {
        let name = name.into();
        settings.check(&name)?;
        let (secrets, unset) = match fill_in(&mut settings, variable) {
            Ok(secrets) => (secrets, None),
            Err(unset) => (Secrets::default(), Some(unset)),
        };
        let (attempt, state) = Default::default();
        Ok(Self(Arc::new(Shared { name, settings, secrets, unset, attempt, state })))
    }

    /// The credentials among its settings.
    pub fn secrets(&self) -> &Secrets {
        &self.0.secrets
    }

    /// Its setting `required`.
    pub fn is_required(&self) -> bool {
        self.0.settings.required
    }

    /// What it offers. After the first success this answers at once, with a listing that may be out of date.
    pub async fn list(&self) -> Result<Arc<Listing>, Error> {
        if let Some((requested_at, listing)) = &mut self.0.state.lock().listing {
            if requested_at.elapsed() > FRESH_FOR {
                *requested_at = Instant::now();
                self.relist_later(false);
            }
            return Ok(listing.clone());
        }
        // Without this, each new session would wait for the timeout again.
        let timed_out = self.0.state.lock().timed_out.clone();
        if let Some(timed_out) = timed_out {
            self.relist_later(false);
            return Err(timed_out);
        }
        self.connect_and_list().await
    }

    /// Why the last attempt to reach it failed, if it did.
    pub fn outage(&self) -> Option<Error> {
        self.0.state.lock().outage.clone()
    }

    /// Connects if need be, but waits only briefly. The attempt goes on, so a server that is slow to start is there next time.
    pub async fn revive(&self) -> Result<Arc<Listing>, Error> {
        let wait = if self.0.state.lock().is_slow { SHORT_RECONNECT_WAIT } else { RECONNECT_WAIT };
        let server = self.clone();
        let attempt = tokio::spawn(async move { server.connect_and_list().await });
        if let Ok(Ok(outcome)) = timeout(wait, attempt).await {
            return outcome;
        }
        self.0.state.lock().is_slow = true;
        let no_answer = || Error::Unavailable(self.describe_failure("has not answered yet".into()));
        Err(self.outage().unwrap_or_else(no_answer))
    }

    /// What it offers now.
    pub async fn refresh(&self) -> Result<Arc<Listing>, Error> {
        self.relist(false).await
    }

    /// A server that does not answer may only be busy. Its connection is replaced only if it `is_suspect`,
    /// after a call has timed out.
    async fn relist(&self, is_suspect: bool) -> Result<Arc<Listing>, Error> {
        if let Some(connection) = self.open_connection() {
            let unavailable = |cause| Err(Error::Unavailable(self.describe_failure(cause)));
            match timeout(self.0.settings.start_timeout(), self.fetch(&connection)).await {
                Ok(Ok(listing)) => return Ok(listing),
                Ok(Err(Failure::Refused(why) | Failure::Unusable(why))) => return unavailable(why),
                Err(_) if !is_suspect => return unavailable(self.listing_timeout()),
                _ => self.discard(&connection),
            }
        }
        self.connect_and_list().await
    }

    async fn connect_and_list(&self) -> Result<Arc<Listing>, Error> {
        self.connect().await?;
        Ok(self.0.state.lock().listing.clone().map(|(_, listing)| listing).unwrap_or_default())
    }

    /// Calls a tool. Whatever goes wrong becomes an output for the model. Dropping the future cancels the call.
    pub async fn call(&self, target: &Target, input: Value) -> ToolOutput {
        let Value::Object(input) = input else {
            return ToolOutput::error("Nothing was run: the arguments must be a JSON object.");
        };
        let not_run =
            |cause: &dyn fmt::Display| ToolOutput::error(format!("Nothing was run: {cause}."));
        let connection = match self.connect().await {
            Ok(connection) => connection,
            Err(error) => return not_run(&error),
        };
        let limit = self.0.settings.call_timeout();
        let call = connection.call(&target.tool, target.arguments(input));
        let cause = match timeout(limit, call).await {
            Ok(Ok(result)) => return output_of(&result, &self.0.secrets),
            Ok(Err(Failure::Refused(cause))) => {
                return ToolOutput::error(format!("Error: {}.", self.describe_failure(cause)));
            }
            Ok(Err(Failure::Unreachable(cause))) => {
                self.discard(&connection);
                let error = Error::Unavailable(self.describe_failure(cause));
                self.0.state.lock().outage = Some(error.clone());
                return not_run(&error);
            }
            Ok(Err(Failure::Unusable(cause))) => cause,
            Ok(Err(Failure::Broken(cause))) => {
                self.discard(&connection);
                cause
            }
            Err(_) => {
                // A slow tool keeps its server, and a server that hangs is replaced.
                self.relist_later(true);
                format!(
                    "gave no answer within {limit:?} (`timeout_seconds`), so the call was cancelled"
                )
            }
        };
        let advice = match target.safety {
            Safety::Once => "Its outcome is unknown: check what it did before you repeat it.",
            _ => "It is safe to try again.",
        };
        ToolOutput::error(format!("Error: {}. {advice}", self.describe_failure(cause)))
    }

    /// Disconnects, and gives a program a moment to exit before it is killed. A later use connects again.
    pub async fn close(&self) {
        let connection = self.0.state.lock().connection.take();
        if let Some(connection) = connection {
            connection.close().await;
        }
    }

    async fn connect(&self) -> Result<Arc<Connection>, Error> {
        let Shared { name, settings, unset, attempt, .. } = &*self.0;
        if let Some(variable) = unset {
            return Err(Error::Settings(format!(
                "the MCP server {name} needs the variable {variable}; set it where Outboard runs"
            )));
        }
        let requested_at = Instant::now();
        let mut failure = attempt.lock().await;
        if let Some(connection) = self.open_connection() {
            // A call on an older connection may have failed since this one was made.
            self.0.state.lock().outage = None;
            return Ok(connection);
        }
        if let Some((_, error)) = failure.as_ref().filter(|(failed, _)| *failed > requested_at) {
            return Err(error.clone());
        }
        // The listing also tells the connection which arguments go in headers.
        let connect = async {
            let connection = Connection::open(settings).await?;
            self.fetch(&connection).await.map(|_| Arc::new(connection))
        };
        let outcome = timeout(settings.start_timeout(), Box::pin(connect)).await;
        let (has_timed_out, mut state) = (outcome.is_err(), self.0.state.lock());
        state.timed_out = None;
        let cause = match outcome {
            Ok(Ok(connection)) => {
                (state.outage, state.is_slow) = (None, false);
                return Ok(state.connection.insert(connection).clone());
            }
            Ok(Err(failure)) => failure.to_string(),
            Err(_) => self.listing_timeout(),
        };
        let error = Error::Unavailable(self.describe_failure(cause));
        state.timed_out = has_timed_out.then(|| error.clone());
        state.outage = Some(error.clone());
        state.is_slow |= has_timed_out || requested_at.elapsed() > RECONNECT_WAIT / 2;
        *failure = Some((Instant::now(), error.clone()));
        Err(error)
    }

    async fn fetch(&self, connection: &Connection) -> Result<Arc<Listing>, Failure> {
        let Shared { name, settings, secrets, .. } = &*self.0;
        let (mut tools, incomplete) = pages::list(connection).await?;
        let fields = tools.iter_mut().filter_map(Value::as_object_mut).flatten();
        fields.filter(|(key, _)| *key != "name").for_each(|(_, value)| secrets.mask_json(value));
        let instructions = connection.instructions().map(|text| secrets.mask(&text).into_owned());
        let mut listing = Listing::new(name, settings, &tools, instructions);
        listing.warnings.splice(..0, incomplete);
        let listing = Arc::new(listing);
        self.0.state.lock().listing = Some((Instant::now(), listing.clone()));
        Ok(listing)
    }

    fn listing_timeout(&self) -> String {
        let limit = self.0.settings.start_timeout();
        format!("did not list its tools within {limit:?} (`start_timeout_seconds`)")
    }

    fn relist_later(&self, is_suspect: bool) {
        let server = self.clone();
        tokio::spawn(async move { drop(server.relist(is_suspect).await) });
    }

    fn open_connection(&self) -> Option<Arc<Connection>> {
        self.0.state.lock().connection.clone().filter(|connection| connection.is_open())
    }

    /// Has the next use connect again. Calls in flight keep the connection until they end.
    fn discard(&self, connection: &Arc<Connection>) {
        self.0.state.lock().connection.take_if(|current| Arc::ptr_eq(current, connection));
    }

    fn describe_failure(&self, cause: String) -> String {
        let cause = excerpt(&self.0.secrets.mask(&cause), MAX_CAUSE);
        format!("the MCP server {} {cause}", self.0.name)
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Server").field("name", &self.0.name).finish_non_exhaustive()
    }
}
