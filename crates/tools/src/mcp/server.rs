//! One server: a connection that all callers share and that is made again when it breaks, and its last listing.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use serde_json::Value;
use tokio::time::timeout;

use super::link::Link;
use super::result::output_of;
use super::secrets::{Secrets, fill_in};
use super::{Error, Listing, Safety, Settings, Target, Trouble, pages};
use crate::ToolOutput;
use crate::text::excerpt;

/// An older listing is still served, while a new one is fetched.
const FRESH_FOR: Duration = Duration::from_secs(60);
/// How long [`Server::revive`] waits, and how long for a server that was slow to fail.
const PATIENCE: Duration = Duration::from_secs(3);
const SHORT_PATIENCE: Duration = Duration::from_millis(500);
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
    /// Held while connecting. It keeps the last failure, for those who waited meanwhile.
    attempt: tokio::sync::Mutex<Option<(Instant, Error)>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    link: Option<Arc<Link>>,
    /// With the time when a new one was last asked for.
    listing: Option<(Instant, Arc<Listing>)>,
    /// Set if the last attempt to connect ran out of time.
    hang: Option<Error>,
    /// Why it could not be reached, until it has been again.
    outage: Option<Error>,
    /// An attempt to connect has kept someone waiting in vain since it was last reached.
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
        if let Some((asked, listing)) = &mut self.state().listing {
            if asked.elapsed() > FRESH_FOR {
                *asked = Instant::now();
                self.examine_later(false);
            }
            return Ok(listing.clone());
        }
        // Or each new session would wait for it in turn.
        let hang = self.state().hang.clone();
        if let Some(hang) = hang {
            self.examine_later(false);
            return Err(hang);
        }
        self.connect_and_list().await
    }

    /// Why the last attempt to reach it failed, if it did.
    pub fn outage(&self) -> Option<Error> {
        self.state().outage.clone()
    }

    /// Connects if need be, but waits only briefly. The attempt goes on, so a server that is slow to start is there next time.
    pub async fn revive(&self) -> Result<Arc<Listing>, Error> {
        let patience = if self.state().is_slow { SHORT_PATIENCE } else { PATIENCE };
        let server = self.clone();
        let attempt = tokio::spawn(async move { server.connect_and_list().await });
        if let Ok(Ok(outcome)) = timeout(patience, attempt).await {
            return outcome;
        }
        self.state().is_slow = true;
        let silent = || Error::Unavailable(self.blame("has not answered yet".into()));
        Err(self.outage().unwrap_or_else(silent))
    }

    /// What it offers now.
    pub async fn refresh(&self) -> Result<Arc<Listing>, Error> {
        self.examine(false).await
    }

    /// A server that does not answer may only be busy. It is replaced if it is `suspect` already.
    async fn examine(&self, suspect: bool) -> Result<Arc<Listing>, Error> {
        let known = self.open_link();
        if let Some(link) = known {
            let cause = match timeout(self.0.settings.start_timeout(), self.fetch(&link)).await {
                Ok(Ok(listing)) => return Ok(listing),
                Ok(Err(Trouble::Refused(cause) | Trouble::Unusable(cause))) => Some(cause),
                Err(_) if !suspect => Some(self.too_slow()),
                _ => None,
            };
            if let Some(cause) = cause {
                return Err(Error::Unavailable(self.blame(cause)));
            }
            self.retire(&link);
        }
        self.connect_and_list().await
    }

    async fn connect_and_list(&self) -> Result<Arc<Listing>, Error> {
        self.link().await?;
        Ok(self.state().listing.clone().map(|(_, listing)| listing).unwrap_or_default())
    }

    /// Calls a tool. Whatever goes wrong becomes an output for the model. Dropping the future cancels the call.
    pub async fn call(&self, target: &Target, input: Value) -> ToolOutput {
        let Value::Object(input) = input else {
            return ToolOutput::error("Nothing was run: the arguments must be a JSON object.");
        };
        let not_run =
            |cause: &dyn fmt::Display| ToolOutput::error(format!("Nothing was run: {cause}."));
        let link = match self.link().await {
            Ok(link) => link,
            Err(error) => return not_run(&error),
        };
        let limit = self.0.settings.call_timeout();
        let cause = match timeout(limit, link.call(&target.tool, target.arguments(input))).await {
            Ok(Ok(result)) => return output_of(&result, &self.0.secrets),
            Ok(Err(Trouble::Refused(cause))) => {
                return ToolOutput::error(format!("Error: {}.", self.blame(cause)));
            }
            Ok(Err(Trouble::Unreachable(cause))) => {
                self.retire(&link);
                let error = Error::Unavailable(self.blame(cause));
                self.state().outage = Some(error.clone());
                return not_run(&error);
            }
            Ok(Err(Trouble::Unusable(cause))) => cause,
            Ok(Err(Trouble::Broken(cause))) => {
                self.retire(&link);
                cause
            }
            Err(_) => {
                // A slow tool keeps its server, and a server that hangs is replaced.
                self.examine_later(true);
                format!(
                    "gave no answer within {limit:?} (`timeout_seconds`), so the call was cancelled"
                )
            }
        };
        let advice = match target.safety {
            Safety::Once => "Its outcome is unknown: check what it did before you repeat it.",
            _ => "It is safe to try again.",
        };
        ToolOutput::error(format!("Error: {}. {advice}", self.blame(cause)))
    }

    /// Hangs up, and gives a program a moment to exit before it is killed. A later use connects again.
    pub async fn close(&self) {
        let link = self.state().link.take();
        if let Some(link) = link {
            link.close().await;
        }
    }

    async fn link(&self) -> Result<Arc<Link>, Error> {
        let Shared { name, settings, unset, attempt, .. } = &*self.0;
        if let Some(variable) = unset {
            return Err(Error::Settings(format!(
                "the MCP server {name} needs the variable {variable}; set it where Outboard runs"
            )));
        }
        let asked = Instant::now();
        let mut failure = attempt.lock().await;
        if let Some(link) = self.open_link() {
            // A call on an older connection may have failed since this one was made.
            self.state().outage = None;
            return Ok(link);
        }
        if let Some((_, error)) = failure.as_ref().filter(|(failed, _)| *failed > asked) {
            return Err(error.clone());
        }
        // The listing also tells the connection which arguments go in headers.
        let connect = async {
            let link = Link::open(settings).await?;
            self.fetch(&link).await.map(|_| Arc::new(link))
        };
        let outcome = timeout(settings.start_timeout(), Box::pin(connect)).await;
        let (has_hung, mut state) = (outcome.is_err(), self.state());
        state.hang = None;
        let cause = match outcome {
            Ok(Ok(link)) => {
                (state.outage, state.is_slow) = (None, false);
                return Ok(state.link.insert(link).clone());
            }
            Ok(Err(
                Trouble::Refused(cause)
                | Trouble::Unusable(cause)
                | Trouble::Unreachable(cause)
                | Trouble::Broken(cause),
            )) => cause,
            Err(_) => self.too_slow(),
        };
        let error = Error::Unavailable(self.blame(cause));
        state.hang = has_hung.then(|| error.clone());
        state.outage = Some(error.clone());
        state.is_slow |= has_hung || asked.elapsed() > PATIENCE / 2;
        *failure = Some((Instant::now(), error.clone()));
        Err(error)
    }

    async fn fetch(&self, link: &Link) -> Result<Arc<Listing>, Trouble> {
        let Shared { name, settings, secrets, .. } = &*self.0;
        let (mut tools, incomplete) = pages::list(link).await?;
        let fields = tools.iter_mut().filter_map(Value::as_object_mut).flatten();
        fields.filter(|(key, _)| *key != "name").for_each(|(_, value)| secrets.mask_json(value));
        let instructions = link.instructions().map(|text| secrets.mask(&text).into_owned());
        let mut listing = Listing::new(name, settings, &tools, instructions);
        listing.warnings.splice(..0, incomplete);
        let listing = Arc::new(listing);
        self.state().listing = Some((Instant::now(), listing.clone()));
        Ok(listing)
    }

    fn too_slow(&self) -> String {
        let limit = self.0.settings.start_timeout();
        format!("did not list its tools within {limit:?} (`start_timeout_seconds`)")
    }

    fn examine_later(&self, suspect: bool) {
        let server = self.clone();
        tokio::spawn(async move { drop(server.examine(suspect).await) });
    }

    fn open_link(&self) -> Option<Arc<Link>> {
        self.state().link.clone().filter(|link| link.is_open())
    }

    /// Calls that are under way keep it until they end.
    fn retire(&self, link: &Arc<Link>) {
        self.state().link.take_if(|current| Arc::ptr_eq(current, link));
    }

    fn blame(&self, cause: String) -> String {
        format!(
            "the MCP server {} {}",
            self.0.name,
            excerpt(&self.0.secrets.mask(&cause), MAX_CAUSE)
        )
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Server").field("name", &self.0.name).finish_non_exhaustive()
    }
}
