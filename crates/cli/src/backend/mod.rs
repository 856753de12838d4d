//! Where sessions and sandboxes run: in a server, or else in this process. Commands use one client for both.

pub(crate) mod last;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use outboard::Outboard;
use outboard::sandbox::Progress;
use outboard_client::sandbox::Sandbox;
use outboard_client::{Client, Error, ErrorCode, ErrorKind, ServerUrl, SessionFilter, SessionInfo};
use outboard_server::Token;
use parking_lot::Mutex;

use crate::failure::Failure;
use crate::settings::Settings;
use crate::terminal;

pub(crate) struct Backend {
    pub client: Client,
    /// The library behind the client, if there is no server. It is for the work that a server does by itself.
    pub local: Option<Outboard>,
    progress: Arc<Mutex<Option<Progress>>>,
    sleeps_on_close: AtomicBool,
}

impl Backend {
    /// Opens it for `work`, and closes it however that ends.
    pub(crate) async fn with<T>(
        settings: &Settings,
        work: impl AsyncFnOnce(&Self) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let backend = Self::open(settings, |_| {}).await?;
        let outcome = work(&backend).await;
        backend.close().await;
        outcome
    }

    /// `on_progress` is called as a slow sandbox start advances. A server does not report that.
    pub(crate) async fn open(
        settings: &Settings,
        on_progress: impl Fn(&Progress) + Send + Sync + 'static,
    ) -> Result<Self, Failure> {
        let progress = Arc::new(Mutex::new(None));
        let (client, local) = match &settings.url {
            Some(url) => (connect(url, settings)?, None),
            None => {
                let latest = progress.clone();
                let builder = settings.builder().on_sandbox_progress(move |_, progress| {
                    on_progress(&progress);
                    *latest.lock() = Some(progress);
                });
                let outboard = builder.open().await?;
                let router = outboard_server::unstable::router(outboard.clone());
                (Client::in_process(router), Some(outboard))
            }
        };
        Ok(Self { client, local, progress, sleeps_on_close: false.into() })
    }

    /// Whether turns and sandboxes outlive this process, and other clients can reach them.
    pub(crate) fn is_server(&self) -> bool {
        self.local.is_none()
    }

    /// The latest progress of a slow sandbox start, if there has been any since the last call.
    pub(crate) fn take_progress(&self) -> Option<Progress> {
        self.progress.lock().take()
    }

    /// Makes [`Self::close`] put this process's sandboxes to sleep. By default their commands keep
    /// running, since another process may resume an interrupted turn.
    pub(crate) fn sleep_on_close(&self) {
        self.sleeps_on_close.store(true, Relaxed);
    }

    async fn close(&self) {
        let Some(outboard) = &self.local else { return };
        if !self.sleeps_on_close.load(Relaxed) {
            return outboard.close().await;
        }
        // With no server, nothing else would ever honour `delete_after_seconds`.
        if let Err(error) = outboard.sandboxes().expire().await {
            tracing::warn!(%error, "an expired sandbox was not deleted");
        }
        outboard.shut_down().await;
    }

    /// Like [`Self::close`], after removing sandboxes that have expired or that a killed command left.
    pub(crate) async fn sweep_and_close(&self) {
        if let Some(outboard) = &self.local
            && let Err(error) = outboard.sandboxes().sweep().await
        {
            tracing::warn!(%error, "could not look for leftover sandboxes");
        }
        self.close().await;
    }

    /// The session that the user means by an id, or by `last`.
    pub(crate) async fn find_session(&self, name: &str) -> Result<SessionInfo, Failure> {
        let name = name.trim();
        if name != "last" {
            let unknown =
                format!("there is no session {name:.80?}; `outboard sessions list` shows them");
            return look_up(name, self.client.get_session(name).info(), unknown).await;
        }
        let info = self.newest_session().await?;
        if let Some(folder) = last::started_elsewhere(&info) {
            terminal::warn(&format!("the newest session was started in another folder: {folder}"));
        }
        Ok(info)
    }

    pub(crate) async fn newest_session(&self) -> Result<SessionInfo, Failure> {
        let none = || Failure::usage("there are no sessions yet; start one with `outboard run`");
        let filter = SessionFilter::default().roots_only().limit(1);
        self.client.sessions(filter).await?.data.pop().ok_or_else(none)
    }

    pub(crate) async fn find_sandbox(&self, id: &str) -> Result<Sandbox, Failure> {
        let id = id.trim();
        let sandbox = self.client.sandboxes().get(id);
        let unknown = format!("there is no sandbox {id:?}; `outboard sandbox list` shows them");
        look_up(id, sandbox.info(), unknown).await.map(|_| sandbox)
    }
}

/// Sends `request` only if `id` can be one, since text that was typed in its place may be private.
async fn look_up<T>(
    id: &str,
    request: impl Future<Output = Result<T, Error>>,
    unknown: String,
) -> Result<T, Failure> {
    if !is_id(id) {
        return Err(Failure::usage(unknown));
    }
    request.await.map_err(|error| match error.kind() {
        ErrorKind::NotFound => Failure::usage(unknown),
        _ => error.into(),
    })
}

/// Whether `text` has only the characters that ids have.
pub(crate) fn is_id(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
}

fn connect(url: &str, settings: &Settings) -> Result<Client, Failure> {
    let invalid = "OUTBOARD_URL (or --url) must look like http://127.0.0.1:7700, with no password";
    let is_loopback = url.parse::<ServerUrl>().map_err(|_| Failure::usage(invalid))?.is_loopback();
    // The file's token is that of this machine's server, and no other host may be sent it.
    let file = Token::file_in(&settings.data_dir);
    let token = match (settings.token.clone(), std::fs::read(&file)) {
        (Some(token), _) => token,
        (None, Ok(bytes)) if is_loopback => {
            outboard::input::decode_text(&bytes).map_err(|cause| {
                Failure::usage(format!("cannot use the token in {}: {cause}", file.display()))
            })?
        }
        _ => {
            return Err(Failure::usage(
                "set OUTBOARD_TOKEN to the server's token; `outboard serve` says where it keeps it",
            ));
        }
    };
    if settings.flags.config.is_some() {
        terminal::warn("the server has its own settings, so --config only says where its token is");
    }
    if settings.flags.data_dir.is_some() && settings.token.is_some() {
        terminal::warn("the server has its own data folder, so --data-dir is not used");
    }
    Client::new(url, &token).map_err(|error| match error.error_code() {
        ErrorCode::Token => {
            Failure::usage("OUTBOARD_TOKEN holds characters that no token has; set it again")
        }
        _ => error.into(),
    })
}
