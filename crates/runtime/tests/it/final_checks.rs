//! What must hold once faults have stopped.

use outboard_engine::Entry;
use outboard_store::Status;

use crate::history::{History, Journal};
use crate::node::Nodes;
use crate::store::Session;
use crate::users::Message;
use crate::world::World;

/// Describes some work that is not finished, if there is any.
pub(crate) fn unfinished_work(world: &World, nodes: &Nodes) -> Option<String> {
    let sessions = world.database.tables.lock().sessions.clone();
    let session = sessions.iter().find_map(|session| {
        let Session { row, inbox, deliveries, .. } = &**session;
        let items = inbox.len() + deliveries.len();
        (row.status != Status::Idle || items > 0)
            .then(|| format!("{} stays {:?}, with {items} items", row.id, row.status))
    });
    session.or_else(|| {
        nodes.lock().iter().find_map(|node| {
            let session = node.runtime.mailboxes.live().pop()?;
            Some(format!("{} keeps a mailbox for {session}", node.process))
        })
    })
}

/// An acknowledged message is in its journal once, any other at most once, and a refused attempt nowhere.
pub(crate) fn check_messages(world: &World, messages: &[Message]) {
    let history = world.history.lock();
    for message @ Message { session, text, .. } in messages {
        for id in &message.refused_ids {
            let is_stored = history.stored_items.contains(id);
            world.check(!is_stored, || format!("{id} was refused, and stored all the same"));
        }
        let Some(journal) = history.journals.get(session) else { continue };
        let count = positions(journal, message).len();
        world.check(count <= 1, || format!("{text} is in {session} {count} times"));
        let is_owed = message.acknowledged_at.is_some() && !journal.is_deleted;
        world.check(count > 0 || !is_owed, || format!("{text} was acknowledged and lost"));
    }
}

/// A message that was acknowledged before another of its kind was sent comes first.
pub(crate) fn check_order(world: &World, messages: &[Message]) {
    let history = world.history.lock();
    for later in messages {
        let Some(journal) = history.journals.get(&later.session) else { continue };
        let Some(position) = positions(journal, later).pop() else { continue };
        let earlier = messages.iter().filter(|it| {
            (&it.session, it.when_busy) == (&later.session, later.when_busy)
                && it.acknowledged_at.is_some_and(|at| at < later.sent_at)
        });
        for earlier in earlier {
            let is_first = positions(journal, earlier).iter().any(|it| *it < position);
            world.check(is_first, || format!("{} overtook {}", later.text, earlier.text));
        }
    }
}

/// A root's totals have each of its subagents, and the usage of each, once.
pub(crate) fn check_totals(world: &World) {
    let (tables, history) = (world.database.tables.lock(), world.history.lock());
    for row in tables.sessions.iter().map(|it| &it.row).filter(|row| row.parent.is_none()) {
        let total = |name| row.totals.iter().find(|it| it.0 == name).map_or(0, |it| it.1);
        let (count, cost) = (total("subagents"), total("cost"));
        let below = descendants(&history, &row.id);
        let journaled: u64 = below.iter().map(|journal| journal.replay().usage().cost).sum();
        // A subagent that is deleted adds its last request to the totals alone.
        let may_exceed = below.iter().any(|journal| journal.is_deleted);
        world.check(count == below.len() as u64, || {
            format!("{} counts {count} subagents, and has had {}", row.id, below.len())
        });
        world.check(cost == journaled || (may_exceed && cost > journaled), || {
            format!("{} counts {cost} for subagents whose journals have {journaled}", row.id)
        });
    }
}

fn positions(journal: &Journal, message: &Message) -> Vec<u64> {
    let is_it =
        |entry: &_| matches!(entry, Entry::UserMessage { text, .. } if *text == message.text);
    journal.records.iter().filter(|record| is_it(&record.entry)).map(|record| record.seq).collect()
}

fn descendants<'a>(history: &'a History, session: &str) -> Vec<&'a Journal> {
    let children = history.journals[session].subagents.keys();
    let subtree =
        |child: &String| descendants(history, child).into_iter().chain([&history.journals[child]]);
    children.flat_map(subtree).collect()
}
