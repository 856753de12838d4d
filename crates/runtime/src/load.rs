//! The two ways to get a runner: from nothing, and from the store.

use std::sync::Arc;

use outboard_api::{Error, ErrorCode};
use outboard_engine::{Engine, Input};
use outboard_store::{LoadedSession, SessionRow, Status};

use crate::calls::Calls;
use crate::clock::now;
use crate::inbox::{Inbox, size_of_item};
use crate::journal::{AfterCommit, Journal};
use crate::mailbox::Mailbox;
use crate::request::ModelSlot;
use crate::runner::{EngineIo, Runner};
use crate::stored::{from_store, parse_item, replay};
use crate::subagent::Subagents;
use crate::tree::{Tree, Used};
use crate::{
    AgentConfig, Host, PendingSession, Runtime, SessionIds, SessionState, Summary,
    UnavailableHarness,
};

/// So many panics with no finished turn between them park a session.
pub(crate) const MAX_PANICS: u32 = 3;

pub(crate) fn create(
    runtime: &Runtime,
    mailbox: &Mailbox,
    session: Box<PendingSession>,
) -> Box<Runner> {
    let PendingSession { ids, agent, setup, lease, changes, ticket, warnings } = *session;
    let hooks = runtime.hooks.clone();
    let settings = hooks.enable_in(agent.engine_settings(&ids.id));
    let (engine, mut output) = Engine::create_in(agent.mode(), now(), settings, setup);
    let mut journal = Journal::new(runtime.store.clone(), ids.id.clone(), lease, 0, changes);
    journal.add(&mut output);
    ticket.into_iter().for_each(|_ticket| journal.then(AfterCommit::Unlock { _ticket }));
    let tree = runtime.trees.join(&ids.root, Used::default());
    let state = SessionState::new(ids, engine, journal, Summary::default(), tree, hooks);
    let mut runner = assemble(runtime, mailbox, agent, state);
    warnings.into_iter().for_each(|warning| runner.io.feed(Input::Observed(warning)));
    runner
}

/// `panic` is one that the journal does not know of yet. It is cleared once that does.
pub(crate) async fn load(
    runtime: &Runtime,
    mailbox: &Mailbox,
    panic: &mut Option<String>,
) -> Result<Box<Runner>, Error> {
    let (store, session) = (&runtime.store, &mailbox.session);
    let Runtime { models, agents, hooks, .. } = runtime;
    let (LoadedSession { row, settings, entries, inbox, .. }, lease) = loop {
        let loaded = store.rows.load(session).await.map_err(from_store)?;
        let loaded = loaded.filter(|loaded| loaded.row.status != Status::Deleting);
        let mut loaded = loaded.ok_or_else(|| Error::not_found("session", session))?;
        if loaded.row.status == Status::Running && runtime.mailboxes.shutdown.pausing.is_cancelled()
        {
            return Err(Error::closed());
        }
        match loaded.lease.take() {
            Some(lease) => break (loaded, lease),
            // The last holder may have written more before it lost the lease, so read again.
            None => drop(store.placement.claim(&loaded.row.sandbox).await.map_err(from_store)?),
        }
    };
    // Another process, or a write whose answer was lost, may have added what followers missed.
    store.feeds.reset_until(session, row.head);
    let summary = store.summary(&row).await?;
    let tree = tree_of(runtime, &row, &summary).await?;
    let agent = agents.clone().load(&settings)?;
    let mut engine = replay(hooks.enable_in(agent.engine_settings(session)), entries).await?;
    models.prepare(engine.model(), &summary.answered_address).await;
    let mut journal = Journal::new(store.clone(), session.clone(), lease, row.head, Vec::new());
    if summary.version == 0 && summary.inherited.is_some() {
        journal.add(&mut engine.mark_as_fork(now(), summary.totals()));
    }
    let state =
        SessionState::new(SessionIds::of(&row), engine, journal, summary, tree, hooks.clone());
    let mut runner = assemble(runtime, mailbox, agent, state);

    let (io, mut is_parked) = (&mut runner.io, row.status == Status::Failed);
    let inbox = inbox.into_iter().map(parse_item).collect::<Result<Vec<_>, _>>()?;
    io.state.backlog = inbox.iter().map(|item| (item.id.clone(), size_of_item(item))).collect();
    if let Some(panic) = panic {
        io.state.summary.panics += 1;
        is_parked |= io.state.summary.panics >= MAX_PANICS;
        io.state.journal.touch();
        io.calls.is_after_panic = true;
        io.fail(&Error::from_code(ErrorCode::Panic, format!("the turn panicked: {panic}")));
        io.calls.is_after_panic = false;
    }
    if is_parked {
        runner.inbox.park(inbox);
        *panic = None;
    } else {
        // Stored first, so that a panic in what follows counts as another.
        runner.flush_all().await?;
        *panic = None;
        runner.io.feed(Input::Resume { inbox });
    }
    Ok(runner)
}

async fn tree_of(
    runtime: &Runtime,
    row: &SessionRow,
    summary: &Summary,
) -> Result<Arc<Tree>, Error> {
    if let Some(tree) = runtime.trees.find(&row.root) {
        return Ok(tree);
    }
    let used = if row.parent.is_none() {
        summary.used_by_tree(row)
    } else {
        let root = runtime.store.session(&row.root).await?;
        runtime.store.summary(&root).await?.used_by_tree(&root)
    };
    Ok(runtime.trees.join(&row.root, used))
}

fn assemble(
    runtime: &Runtime,
    mailbox: &Mailbox,
    agent: Arc<dyn AgentConfig>,
    state: SessionState,
) -> Box<Runner> {
    let Runtime { models, agents, hooks, .. } = runtime;
    state.tree.set_functions(&mailbox.functions);
    let subagents = Subagents::new(runtime.mailboxes.clone(), models.clone());
    let calls = Calls::new(agent.clone().tools(&state.ids), subagents);
    Box::new(Runner {
        inbox: Inbox::new(models.clone()),
        harness: match hooks.check_mode(agent.mode()) {
            Ok(()) => agent.harness(&state.ids, &state.engine),
            Err(refusal) => Some(Box::new(UnavailableHarness(refusal))),
        },
        agents: agents.clone(),
        lease: runtime.store.placement.lease_holders().map(|all| Box::new(all.hold(state.lease()))),
        io: EngineIo {
            state,
            agent,
            model: ModelSlot::new(models.clone()),
            calls,
            needs_cleanup: false,
        },
    })
}
