//! Leaving a message, cancel or answer for whichever node holds a session.
//!
//! The holder's own requests go this way too, so that all have one order and one judge: the database.

use outboard_api::Error;
use outboard_engine::{Answer, CallId, Inbound};
use outboard_runtime::{Functions, Placement, Runtime, Submission, busy, from_store, not_waiting};
use outboard_store::{self as store, Change, Condition, Status, Write};

use crate::Node;
use crate::gossip::Gossip;

/// How often an answer is checked anew because the journal grew meanwhile.
const ATTEMPTS: usize = 32;

impl Node {
    pub(crate) async fn deliver(
        &self,
        session: &str,
        mut submission: Submission,
        functions: Functions,
    ) -> Result<(), Error> {
        let runtime = self.runtime().filter(|it| !it.mailboxes.shutdown.closing.is_cancelled());
        let runtime = runtime.ok_or_else(Error::closed)?;
        let row = runtime.store.session(session).await?;
        // A session with a delivery is running, and a cancel must not make an idle one seem so.
        if submission.item.body == Inbound::Cancel && row.status == Status::Idle {
            return Ok(());
        }
        let is_ours = match self.claim(&row.sandbox).await {
            Ok(_) => true,
            Err(store::Error::Owned) => false,
            Err(error) => return Err(from_store(error)),
        };
        let backlog = async { self.cluster().backlog(session).await.map_err(from_store) };
        runtime.admit_stored(&row, backlog, &submission).await?;
        if let Inbound::Answer { call, answer } = &submission.item.body {
            // A client tool's call may wait twice: for approval, and then for its result.
            let what = if matches!(answer, Answer::Result(_)) { "result" } else { "verdict" };
            submission.item.id = format!("{what}_{call}");
            self.store_answer(&runtime, session, &submission, *call, answer).await?;
        } else {
            let only_if = submission.only_if_idle.then_some(Condition::Idle);
            match self.store_delivery(session, &submission, only_if).await {
                Err(store::Error::Stale) => return Err(busy()),
                stored => stored.map_err(from_store)?,
            }
        }
        if is_ours {
            // It is stored, so it will be collected even if this fails.
            let _ = runtime.mailboxes.resume(session, functions, false).await;
        } else {
            self.broadcast(&Gossip::Delivered { session: row.id, sandbox: row.sandbox });
        }
        Ok(())
    }

    /// Stores an answer only if the journal still ends where the call was seen waiting.
    async fn store_answer(
        &self,
        runtime: &Runtime,
        session: &str,
        submission: &Submission,
        call: CallId,
        answer: &Answer,
    ) -> Result<(), Error> {
        for _ in 0..ATTEMPTS {
            let head = runtime.check_stored_answer(session, call, answer).await?.0.head;
            match self.store_delivery(session, submission, Some(Condition::Head(head))).await {
                Err(store::Error::Stale) => {}
                Err(store::Error::Exists) => return Err(not_waiting()),
                stored => return stored.map_err(from_store),
            }
        }
        Err(from_store(store::Error::Stale))
    }

    async fn store_delivery(
        &self,
        session: &str,
        submission: &Submission,
        only_if: Option<Condition>,
    ) -> Result<(), store::Error> {
        let item = submission.row();
        let key = submission.key.as_ref().map(|key| key.insert(Some(&item.id)));
        let delivery = Change::InsertDelivery { session: session.to_owned(), item, only_if };
        self.store.write(Write::new(key.into_iter().chain([delivery]).collect())).await
    }
}
