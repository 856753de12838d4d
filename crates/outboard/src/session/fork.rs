//! Forking: a copy of the conversation and of its files, as of the same moment.

use outboard_engine::{Input, Observation, Totals};
use outboard_runtime::{Inheritance, OUTAGE_PAUSE, SessionIds, Summary, clock::now, end_of_turn};
use outboard_runtime::{from_store, parse_record, replay, to_stored};
use outboard_sandbox::{Sandbox, SandboxConfig, driver::Cap};
use outboard_store::{self as store, LoadedSession, Span, Status};

use super::{Session, create::root_row};
use crate::agent::{Settings, environment_notice, fork_notice};
use crate::{Agent, Error, ErrorCode, backend::Backend, sandboxes::record_of};

impl Session {
    /// Makes a new session with a copy of this one's conversation and files. No turn may be open.
    ///
    /// Dropping the future does not stop it.
    pub async fn fork(&self) -> Result<Self, Error> {
        self.fork_with(SandboxConfig::default()).await
    }

    /// Like [`Self::fork`], with changes to the sandbox's settings, such as its kind.
    pub async fn fork_with(&self, sandbox: SandboxConfig) -> Result<Self, Error> {
        let (backend, id) = (self.backend.clone(), self.ids.id.clone());
        // Dropped halfway, it would leave a copy of the sandbox that no session has.
        let task = tokio::spawn(async move { copy_session(&backend, &id, sandbox).await });
        match task.await.map_err(tokio::task::JoinError::try_into_panic) {
            Ok(ids) => Ok(Self::new(&self.backend, ids?, self.functions.clone(), 0)),
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            Err(Err(_)) => Err(Error::closed()),
        }
    }
}

async fn copy_session(
    backend: &Backend,
    id: &str,
    changes: SandboxConfig,
) -> Result<SessionIds, Error> {
    let loaded = backend.store.load(id).await?;
    if let Some(program) = Settings::parse(&loaded.settings)?.harness().program() {
        return Err(program.cannot("`fork`"));
    }
    if loaded.row.status != Status::Idle {
        return Err(busy());
    }
    let source = backend.services.sandboxes.get(&loaded.row.sandbox).await?;
    let record = backend.store.rows.sandbox(source.id()).await.map_err(from_store)?;
    let record = record_of(&record.ok_or_else(|| Error::not_found("session", id))?)?;
    let mut config = record.config().clone();
    // The copy has a workspace of its own: two sessions must not both take a user's folder for theirs.
    if config.dir.take().is_some() {
        config.git_writable = None;
        config.toolchains = config.toolchains.or(Some(true));
    }
    if let Some(kind) = changes.kind.filter(|kind| *kind != config.kind.unwrap_or_default()) {
        (config.image, config.toolchains) = (None, None);
        let profile = backend.services.sandboxes.profile(kind);
        config.disk_mb = config.disk_mb.filter(|_| profile.disk_mb == Cap::Adjustable);
        // Some kinds take that cap from elsewhere.
        config.pids = config.pids.filter(|_| profile.pids_setting.is_none());
    }
    let merged = Agent::default().sandbox(config).with(Agent::default().sandbox(changes))?;
    let config = merged.sandbox.unwrap_or_default();
    let copy = source.fork(config.clone()).await?;
    let ids = SessionIds::new_root(copy.id());
    if let Err(failure) = store_copy(backend, loaded, &ids, &source, &copy, &config).await {
        undo_unless_stored(backend, &ids.id, &copy, failure).await?;
    }
    Ok(ids)
}

/// A write whose answer was lost fails although it is stored, and the fork has then succeeded.
async fn undo_unless_stored(
    backend: &Backend,
    session: &str,
    copy: &Sandbox,
    failure: Error,
) -> Result<(), Error> {
    let undone = loop {
        match backend.store.rows.session(session).await {
            Ok(Some(_)) => return Ok(()),
            Ok(None) => break copy.delete().await.map_err(Error::from),
            Err(store::Error::Database(_))
                if backend.store.placement.is_shared()
                    && !backend.shutdown().pausing.is_cancelled() =>
            {
                tokio::time::sleep(OUTAGE_PAUSE).await
            }
            Err(error) => break Err(from_store(error)),
        }
    };
    if let Err(error) = undone {
        tracing::warn!(sandbox = copy.id(), %error, "the sandbox of a failed fork is left behind");
    }
    Err(failure)
}

async fn store_copy(
    backend: &Backend,
    LoadedSession { row, settings, entries: recent, .. }: LoadedSession,
    ids: &SessionIds,
    source: &Sandbox,
    copy: &Sandbox,
    config: &SandboxConfig,
) -> Result<(), Error> {
    let turn = |row: &store::SessionRow| Summary::parse(&row.summary).turn;
    if turn(&backend.store.session(&row.id).await?) != turn(&row) {
        return Err(busy());
    }
    let mut settings = Settings::parse(&settings)?;
    settings.agent.sandbox = Some(config.redacted());

    let turn_end = row.last_turn.as_ref().map(|entry| parse_record(&entry.body)).transpose()?;
    let turn_end = turn_end.and_then(|record| end_of_turn(&ids.id, &record));
    let snapshot = recent.first().map(|entry| entry.seq);
    let mut entries = Vec::new();
    while (entries.len() as u64) < row.head {
        let seq = entries.len() as u64;
        let span = Span::After { seq, limit: (row.head - seq) as usize };
        let more = backend.store.rows.entries(&row.id, span).await.map_err(from_store)?;
        if more.is_empty() {
            return Err(Error::damaged("journal", "it ends early"));
        }
        entries.extend(more.into_iter().map(|entry| entry.body));
    }

    let mut engine = replay(settings.for_engine(&ids.id), recent).await?;
    entries.extend(engine.mark_as_fork(now(), Totals::default()).records.iter().map(to_stored));
    let mut inputs = Vec::new();
    if engine.sandbox_state().is_some() || row.sandbox_state != "none" {
        for process in source.processes().await?.into_iter().filter(|process| process.running) {
            let (process, command) = (process.id, process.command);
            let exit = Observation::ProcessExited { process, command, exit_code: None };
            inputs.push(Input::Observed(exit));
        }
        let state = copy.info().await?.state.to_string();
        inputs.push(Input::Observed(Observation::SandboxState { state }));
    }
    if settings.agent.uses_sandbox() {
        let has_files = !inputs.is_empty() || source.workspace() != copy.workspace();
        // It replaces the source's, which may speak of the user's own folder or another network.
        let profile = backend.services.sandboxes.profile(copy.kind());
        let has_repo = settings.agent.repo.is_some();
        inputs.push(Input::Notice(environment_notice(config, profile, has_repo)));
        inputs.extend(has_files.then(|| Input::Notice(fork_notice(config))));
    }
    for input in inputs {
        entries.extend(engine.handle(now(), input).records.iter().map(to_stored));
    }

    let original = backend.store.summary(&row).await?;
    let mut totals = original.totals();
    totals.merge(&original.inherited.unwrap_or_default().totals);
    let inherited = Inheritance { source: Some(row.id.clone()), seq: row.head, totals };
    let mut summary = Summary { inherited: Some(inherited), ..Summary::default() };
    summary.update(&engine);
    let journal = summary.first_append(&ids.id, entries, snapshot);
    let mut changes = vec![root_row(ids, row.title, row.metadata, &settings)?, journal];
    changes.extend(turn_end);
    backend.store.write(None, changes).await
}

fn busy() -> Error {
    let message = "a session can't be forked during a turn, since its files and its conversation would \
                   not match; wait for the turn to end, or cancel it";
    Error::from_code(ErrorCode::Busy, message)
}

#[cfg(test)]
mod tests {
    use outboard_testkit::{Api, ModelServer, Steps};

    use super::*;
    use crate::Outboard;

    #[tokio::test]
    async fn a_failed_write_deletes_the_copy_only_if_the_session_is_not_stored() {
        let (data, model) = (tempfile::tempdir().unwrap(), ModelServer::start(Steps::new()).await);
        let outboard = Outboard::builder(data.path()).variables(model.env()).open().await.unwrap();
        let lost = || from_store(store::Error::Database("no answer".into()));

        let stored = outboard.session(Agent::new(Api::Messages.model())).await.unwrap();
        let copy = stored.sandbox().await.unwrap();
        copy.write_file("notes", "kept").await.unwrap();
        undo_unless_stored(&outboard.0, stored.id(), &copy, lost()).await.unwrap();
        assert_eq!(copy.read_text("notes").await.unwrap(), "kept");

        let stray = outboard.sandboxes().create(SandboxConfig::default()).await.unwrap();
        let failure = undo_unless_stored(&outboard.0, "ses_none", &stray, lost()).await;
        assert_eq!(failure.unwrap_err().code(), "store");
        assert_eq!(outboard.sandboxes().list(None, 9).await.unwrap().len(), 1);
        outboard.shut_down().await;
    }
}
