//! The two ways to get a runner: from nothing, and from the store.

use std::sync::Arc;

use outboard_api::{Error, ErrorCode};
use outboard_engine::{self as engine, Engine, Input};
use outboard_store::{LoadedSession, SessionRow, Status};

use super::{Calls, ModelSlot, Runner, commands::size_of_item};
use crate::journal::{AfterCommit, Journal};
use crate::stored::{from_store, parse_item, replay};
use crate::tree::{Tree, Used};
use crate::{AgentConfig, Host, PendingSession, Runtime, SessionIds, SessionState, Summary};
use crate::{UnavailableHarness, clock::now, mailbox::Mailbox};

/// So many panics with no finished turn between them park a session.
pub(crate) const MAX_PANICS: u32 = 3;

impl Runner {
    pub(crate) fn create(
        runtime: &Arc<Runtime>,
        mailbox: &Mailbox,
        new: Box<PendingSession>,
    ) -> Box<Self> {
        let PendingSession { ids, agent, setup, lease, changes, key, warnings } = *new;
        let hooks = runtime.hooks.clone();
        let settings = hooks.enable_in(agent.engine_settings(&ids.id));
        let (engine, mut output) = Engine::create_in(agent.mode(), now(), settings, setup);
        let mut journal = Journal::new(runtime.store.clone(), &ids.id, lease, 0);
        changes.into_iter().for_each(|change| journal.also(change));
        journal.add(&mut output);
        key.into_iter().for_each(|key| journal.then(AfterCommit::Unlock { _lock: key.lock }));
        let tree = runtime.trees.join(&ids.root, Used::default());
        tree.set_functions(&mailbox.functions);
        let state = SessionState::new(ids, engine, journal, Summary::default(), tree, hooks);
        let mut runner = Self::new(runtime, agent, state);
        warnings.into_iter().for_each(|warning| runner.feed(Input::Observed(warning)));
        runner
    }

    /// `panic` is one that the journal does not know of yet. It is cleared once that does.
    pub(crate) async fn load(
        runtime: &Arc<Runtime>,
        mailbox: &Mailbox,
        panic: &mut Option<String>,
    ) -> Result<Box<Self>, Error> {
        let Runtime { store, mailboxes, models, agents, hooks, .. } = &**runtime;
        let session = &mailbox.session;
        let (LoadedSession { row, settings, entries, inbox, .. }, lease) = loop {
            let mut loaded = store.load(session).await?;
            match (loaded.row.status, loaded.lease.take()) {
                (Status::Deleting, _) => return Err(Error::not_found("session", session)),
                (Status::Running, _) if mailboxes.shutdown.pausing.is_cancelled() => {
                    return Err(Error::closed());
                }
                (_, Some(lease)) => break (loaded, lease),
                // The last holder may have written more before it lost the lease, so read again.
                _ => drop(store.placement.claim(&loaded.row.sandbox).await.map_err(from_store)?),
            }
        };
        // Another process, or a write whose answer was lost, may have added what followers missed.
        store.feeds.reset_until(session, row.head);
        let summary = store.summary(&row).await?;
        let tree = tree_of(runtime, &row, &summary).await?;
        let agent = agents.clone().load(&settings)?;
        let mut engine = replay(hooks.enable_in(agent.engine_settings(session)), entries).await?;
        models.prepare(engine.model(), &summary.answered_address).await;
        let mut journal = Journal::new(store.clone(), session, lease, row.head);
        if summary.version == 0 && summary.inherited.is_some() {
            journal.add(&mut engine.mark_as_fork(now(), summary.totals()));
        }
        tree.set_functions(&mailbox.functions);
        let inbox = inbox.into_iter().map(parse_item).collect::<Result<Vec<_>, _>>()?;
        let ids = SessionIds::of(&row);
        let mut state = SessionState::new(ids, engine, journal, summary, tree, hooks.clone());
        state.backlog = inbox.iter().map(|item| (item.id.clone(), size_of_item(item))).collect();
        let mut runner = Self::new(runtime, agent, state);
        if runner.lease.is_some() && runner.state.engine.status() == engine::Status::Running {
            // A later lease ends this runner from now on, but one may have been won while it was loading.
            store.write(Some(runner.state.lease().clone()), Vec::new()).await?;
        }

        let mut is_parked = row.status == Status::Failed;
        if let Some(panic) = panic {
            runner.state.summary.panics += 1;
            is_parked |= runner.state.summary.panics >= MAX_PANICS;
            runner.state.journal.touch();
            runner.calls.is_after_panic = true;
            runner.fail(&Error::from_code(ErrorCode::Panic, format!("the turn panicked: {panic}")));
            runner.calls.is_after_panic = false;
        }
        if is_parked {
            (runner.parked, *panic) = (Some(inbox), None);
        } else {
            // Stored first, so that a panic in what follows counts as another.
            runner.flush_all().await?;
            *panic = None;
            runner.feed(Input::Resume { inbox });
        }
        Ok(runner)
    }

    fn new(runtime: &Arc<Runtime>, agent: Arc<dyn AgentConfig>, state: SessionState) -> Box<Self> {
        let holders = runtime.store.placement.lease_holders();
        Box::new(Self {
            calls: Calls::new(agent.clone().tools(&state.ids), runtime.clone()),
            model: ModelSlot::new(runtime.models.clone()),
            harness: match runtime.hooks.check_mode(agent.mode()) {
                Ok(()) => agent.harness(&state.ids, &state.engine),
                Err(refusal) => Some(Box::new(UnavailableHarness(refusal))),
            },
            runtime: runtime.clone(),
            parked: None,
            seen_deliveries: Vec::new(),
            needs_cleanup: false,
            lease: holders.map(|all| Box::new(all.hold(state.lease()))),
            state,
            agent,
        })
    }
}

async fn tree_of(runtime: &Runtime, row: &SessionRow, own: &Summary) -> Result<Arc<Tree>, Error> {
    if let Some(tree) = runtime.trees.find(&row.root) {
        return Ok(tree);
    }
    let used = if row.parent.is_none() {
        own.used_by_tree(row)
    } else {
        let root = runtime.store.session(&row.root).await?;
        runtime.store.summary(&root).await?.used_by_tree(&root)
    };
    Ok(runtime.trees.join(&row.root, used))
}
