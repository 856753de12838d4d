//! Forks from before they were marked. Their summaries count what they inherited as their own.
//!
//! Such a fork is known by its journal, which begins before its row was made. Its next runner stores the mark.

use std::collections::HashMap;

use outboard_api::Error;
use outboard_engine::{Entry, Observation, Totals};
use outboard_store::{SessionRow, Span, Store};
use parking_lot::Mutex;

use crate::{Inheritance, from_store, parse_record};

const PAGE: usize = 1000;

type Found = Option<Box<OldFork>>;

/// What was found in each old session that has been looked at. It holds until the summary is next stored.
#[derive(Default)]
pub(crate) struct OldForks(Mutex<HashMap<String, Found>>);

#[derive(Clone, Default)]
pub(crate) struct OldFork {
    pub inherited: Inheritance,
    pub own: Totals,
}

impl OldForks {
    /// `None` if this root session is no fork.
    pub(crate) async fn find(&self, store: &dyn Store, row: &SessionRow) -> Result<Found, Error> {
        let known = self.0.lock().get(&row.id).cloned();
        if let Some(known) = known {
            return Ok(known);
        }
        let found = Self::read(store, row).await?;
        self.0.lock().insert(row.id.clone(), found.clone());
        Ok(found)
    }

    async fn read(store: &dyn Store, row: &SessionRow) -> Result<Found, Error> {
        let (mut fork, mut seq) = (Box::<OldFork>::default(), 0);
        while seq < row.head {
            let span = Span::After { seq, limit: if seq == 0 { 1 } else { PAGE } };
            let entries = store.entries(&row.id, span).await.map_err(from_store)?;
            seq = entries.last().ok_or_else(|| Error::not_found("session", &row.id))?.seq;
            for entry in entries {
                let record = parse_record(&entry.body)?;
                let is_copied =
                    record.at.0 < row.created_at && record.seq == fork.inherited.seq + 1;
                fork.inherited.seq += u64::from(is_copied);
                let totals = if is_copied { &mut fork.inherited.totals } else { &mut fork.own };
                match &record.entry {
                    Entry::Replied { reply, cost, .. } => totals.add(&reply.usage, *cost),
                    Entry::Compacted(done) => totals.add(&done.usage, done.cost),
                    Entry::SummaryFailed { usage, cost, .. }
                    | Entry::Observed(Observation::ModelUsed { usage, cost, .. }) => {
                        totals.add(usage, *cost)
                    }
                    _ => {}
                }
            }
            if fork.inherited.seq == 0 {
                break;
            }
        }
        Ok((fork.inherited.seq > 0).then_some(fork))
    }
}
