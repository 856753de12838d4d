//! All that has been committed, deleted sessions included, and the invariants that hold at each commit.

use std::collections::{BTreeMap, BTreeSet};

use outboard_api::ErrorCode;
use outboard_engine::{self as engine, CallId, Engine, Entry, Observation, Record, WaitingOn};
use outboard_runtime::{Summary, parse_record};
use outboard_store::{Append, Change, Status, Write};

use crate::process::Process;
use crate::store::{NodeId, Tables};
use crate::tools::{PANIC, SECRET};

#[derive(Default)]
pub(crate) struct History {
    pub journals: BTreeMap<String, Journal>,
    /// The ids of the items that have reached a delivery, an inbox or a journal.
    pub stored_items: BTreeSet<String>,
    /// The model's requests whose usage is in a journal.
    counted_requests: BTreeSet<u64>,
}

#[derive(Default)]
pub(crate) struct Journal {
    pub parent: Option<String>,
    pub records: Vec<Record>,
    pub waiting_calls: BTreeMap<CallId, WaitingOn>,
    pub closed_calls: BTreeSet<CallId>,
    /// The call that started each of its subagents.
    pub subagents: BTreeMap<String, CallId>,
    /// The calls that write and have begun to run.
    pub executed_calls: BTreeSet<CallId>,
    /// Whether its deletion has begun.
    pub is_deleted: bool,
    last_writer: Option<NodeId>,
}

impl Journal {
    pub(crate) fn replay(&self) -> Engine {
        Engine::load(engine::Settings::default(), &self.records).expect("a journal has no gaps")
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.records.iter().map(|record| &record.entry)
    }

    fn push(&mut self, record: Record) {
        match &record.entry {
            Entry::CallWaiting { call, on, .. } => drop(self.waiting_calls.insert(*call, *on)),
            Entry::CallApproved { call } => drop(self.waiting_calls.remove(call)),
            Entry::CallFinished { call, .. } => {
                self.waiting_calls.remove(call);
                self.closed_calls.insert(*call);
            }
            Entry::Observed(Observation::SubagentStarted { call, child }) => {
                self.subagents.insert(child.clone(), *call);
            }
            _ => {}
        }
        self.records.push(record);
    }
}

/// `tables` are as the write has left them.
pub(crate) fn record_write(writer: &Process, write: &Write, tables: &Tables) {
    writer.log("commit", describe(write));
    let history = &mut *writer.world.history.lock();
    for change in &write.changes {
        match change {
            Change::CreateSession(new) => {
                let journal = Journal { parent: new.parent.clone(), ..Journal::default() };
                let earlier = history.journals.insert(new.id.clone(), journal);
                writer.world.check(earlier.is_none(), || format!("{} was made twice", new.id));
            }
            Change::Enqueue { item, .. } | Change::InsertDelivery { item, .. } => {
                history.stored_items.insert(item.id.clone());
            }
            Change::SetStatus { session, status: Status::Deleting, .. } => {
                history.journals.get_mut(session).unwrap().is_deleted = true;
            }
            Change::Append(append) => {
                for stored in &append.entries {
                    let record = parse_record(stored).unwrap();
                    check_entry(writer, history, &append.session, &record.entry);
                    history.journals.get_mut(&append.session).unwrap().push(record);
                }
                let journal = history.journals.get_mut(&append.session).unwrap();
                check_lease(writer, append, journal, tables);
                check_row(writer, append, journal);
                check_parent(writer, append, journal, tables);
            }
            _ => {}
        }
    }
}

fn check_entry(writer: &Process, history: &mut History, session: &str, entry: &Entry) {
    let world = &writer.world;
    let mut count = |request| {
        let is_new = history.counted_requests.insert(request);
        world.check(is_new, || format!("{session} counted the usage of request {request} again"));
    };
    match entry {
        // The model gives each request's id as its input tokens.
        Entry::Replied { reply, .. } => count(reply.usage.input_tokens),
        Entry::Observed(Observation::ModelUsed { usage, .. }) => count(usage.input_tokens),
        Entry::Compacted(compaction) => count(compaction.usage.input_tokens),
        Entry::UserMessage { id, .. } => drop(history.stored_items.insert(id.clone())),
        Entry::CallFinished { call, result, .. } => {
            let is_leaked = world.scenario.has_hooks && result.output.contains(SECRET);
            world.check(!is_leaked, || format!("the result of {session}.{call} passed no hook"));
        }
        Entry::TurnEnded { error: Some(error), .. } if error.error_code() == ErrorCode::Panic => {
            world.check(error.message.contains(PANIC), || format!("{session}: {}", error.message));
        }
        _ => {}
    }
    let kind = match entry {
        Entry::Compacted(_) => "compaction",
        Entry::Cancelling => "cancelled turn",
        Entry::Retrying { .. } => "model retry",
        Entry::Observed(Observation::SubagentWaiting { .. }) => "subagent waits",
        Entry::TurnEnded { reason: engine::EndReason::Limit, .. } => "turn at a limit",
        _ => return,
    };
    writer.log(kind, format_args!("{session:.10}"));
}

/// Only the holder of the lease adds to a journal.
fn check_lease(writer: &Process, append: &Append, journal: &mut Journal, tables: &Tables) {
    let session = &append.session;
    let lease = tables.lease_held_by(writer.id, &tables.session(session).unwrap().row.sandbox);
    writer.world.check(lease.is_some(), || format!("{writer} wrote {session} without its lease"));
    if journal.last_writer.replace(writer.id).is_some_and(|last| last != writer.id) {
        writer.log("takeover", format_args!("{session:.10}"));
    }
}

/// The status and the summary say what a replay of the journal would.
fn check_row(
    writer: &Process,
    Append { session, status, summary, .. }: &Append,
    journal: &Journal,
) {
    let (engine, summary) = (journal.replay(), Summary::parse(summary));
    let agrees = match status {
        Status::Idle => engine.status() == engine::Status::Idle,
        Status::Waiting => {
            engine.status() == engine::Status::Waiting
                || (engine.status() == engine::Status::Running
                    && !summary.waiting_subagents.is_empty())
        }
        // It may run for the sake of its inbox, and a parked session's journal says nothing of that.
        _ => true,
    };
    writer.world.check(agrees, || format!("{session} is {:?}, not {status:?}", engine.status()));
    let (stored, replayed) =
        ((summary.turn, summary.totals()), (engine.turn(), engine.usage().clone()));
    writer.world.check(stored == replayed, || {
        format!("the summary of {session} has {stored:?}, and its journal {replayed:?}")
    });
    if *status == Status::Failed {
        writer.log("parked session", format_args!("{session:.10}"));
    }
}

/// A subagent stores no other status than `waiting` while its parent has stored that it waits.
fn check_parent(writer: &Process, append: &Append, journal: &Journal, tables: &Tables) {
    let Some(parent) = journal.parent.as_ref().and_then(|id| tables.session(id)) else { return };
    let is_waited_for =
        Summary::parse(&parent.row.summary).waiting_subagents.contains(&append.session);
    let is_exempt = append.status == Status::Waiting || parent.row.status == Status::Deleting;
    writer.world.check(!is_waited_for || is_exempt, || {
        format!("{} is {:?}, but its parent says that it waits", append.session, append.status)
    });
}

/// For the trace. It leaves out the ids that the runtime draws at random.
pub(crate) fn describe(write: &Write) -> String {
    let describe_change = |change: &Change| match change {
        Change::Append(Append { session, head, entries, status, .. }) => {
            let kinds: Vec<_> = entries.iter().map(|stored| kind_of(stored)).collect();
            format!("{session:.10} {status:?} after {head} [{}]", kinds.join(" "))
        }
        Change::Enqueue { session, item } => {
            format!("{session:.10} enqueue {}", stable_id(&item.id))
        }
        Change::InsertDelivery { session, item, .. } => {
            format!("{session:.10} deliver {}", item.id)
        }
        Change::DeleteDelivery { id, .. } => format!("collect {id}"),
        Change::SetStatus { session, status, .. } => format!("{session:.10} {status:?}"),
        other => format!("{other:?}").chars().take_while(char::is_ascii_alphabetic).collect(),
    };
    write.changes.iter().map(describe_change).collect::<Vec<_>>().join(", ")
}

/// The name of a stored record's entry, or of its observation.
fn kind_of(stored: &str) -> &str {
    let (_, entry) = stored.split_once(r#""entry":"#).unwrap();
    entry.trim_start_matches(r#"{"observed":"#).split('"').nth(1).unwrap()
}

fn stable_id(id: &str) -> &str {
    if id.starts_with("item_") { "item" } else { id }
}
