//! Group commit: one task drains the queue into one call, which is one round trip and one commit.
//!
//! Batches are numbered, and the database stores one only if its number is the highest yet. So a batch
//! can be sent again when its reply is lost, and one that has timed out can't be stored after the next.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio::sync::mpsc;
use tokio::time::Instant;

use super::changes::{self, Batch};
use super::node::Node;
use super::pool::{Failure, Pool, Values};
use crate::job::{Job, Task};
use crate::{ChangedIds, Commit, Error, Result};

/// These bound how long the first write of a group waits for the last.
const MAX_GROUP: usize = 256;
const MAX_GROUP_BYTES: usize = 8 << 20;

pub(super) struct Writer(mpsc::UnboundedSender<Job>);

impl Writer {
    pub(super) fn start(node: &Arc<Node>) -> Self {
        let (jobs, queue) = mpsc::unbounded_channel();
        let pool = Pool::new(node, 1, "SET plan_cache_mode = force_generic_plan");
        tokio::spawn(Committer { pool, batches: 0 }.serve(queue));
        Self(jobs)
    }

    pub(super) fn submit(&self, task: Task) -> Commit {
        Job::submit(task, |job| self.0.send(job))
    }
}

struct Committer {
    pool: Pool,
    batches: i64,
}

impl Committer {
    async fn serve(mut self, mut queue: mpsc::UnboundedReceiver<Job>) {
        let mut stop = None;
        while stop.is_none()
            && let Some(first) = queue.recv().await
        {
            let (mut group, mut bytes) = (Vec::new(), 0);
            for job in std::iter::once(first).chain(std::iter::from_fn(|| queue.try_recv().ok())) {
                match &job.task {
                    Task::Stop => {
                        stop = Some(job);
                        break;
                    }
                    _ if self.pool.node.deadline(job.queued_at) <= Instant::now() => {
                        job.finish(Err(Failure::TimedOut.into()));
                        continue;
                    }
                    Task::Write(write) => bytes += changes::size_of_write(write),
                    Task::Claim(_) => {}
                }
                group.push(job);
                if group.len() >= MAX_GROUP || bytes >= MAX_GROUP_BYTES {
                    break;
                }
            }
            let changed = ChangedIds::by(&group);
            self.commit_and_reply(group).await;
            self.pool.node.own_writes.add(changed);
        }
        // `Store::close` must return only once later writes are refused.
        drop(queue);
        drop(stop);
    }

    async fn commit_and_reply(&mut self, group: Vec<Job>) {
        let mut groups = VecDeque::from([group]);
        while let Some(group) = groups.pop_front().filter(|group| !group.is_empty()) {
            let outcome = self.commit(&group).await;
            self.pool.node.in_doubt.store(outcome.is_err(), Ordering::Release);
            match outcome {
                Ok(refusals) => {
                    let mut refusals = refusals.into_iter();
                    for job in group {
                        let refusal = refusals.next().flatten();
                        job.finish(refusal.map_or(Ok(()), |it| Err(changes::refusal(&it))));
                    }
                }
                // A write that the database can't hold must not fail the others.
                Err(failure) if failure.is_data_error() && group.len() > 1 => {
                    groups.extend(group.into_iter().map(|job| vec![job]));
                }
                Err(failure) => {
                    let error = Error::from(failure);
                    group.into_iter().for_each(|job| job.finish(Err(error.clone())));
                }
            }
        }
    }

    /// The refusal of each job, or nothing if there were none. The group is not empty.
    async fn commit(&mut self, group: &[Job]) -> Result<Vec<Option<String>>, Failure> {
        let mut batch = Batch::default();
        for job in group {
            match &job.task {
                Task::Write(write) => batch.add_write(write),
                Task::Claim(sandbox) => batch.add_claim(sandbox),
                Task::Stop => {}
            }
        }
        self.batches += 1;
        let me = self.pool.node.caller();
        let values: &Values<'_> =
            &[&me, &self.batches, &batch.sandboxes, &batch.sessions, &batch.writes, &batch.renews];
        let sql = "CALL store_batch($1, $2, $3, $4, $5, $6, NULL)";
        let rows = self.pool.run(group[0].queued_at, sql, values).await?;
        let refusals = rows.first().ok_or(Failure::TimedOut)?.try_get::<_, Option<_>>(0);
        Ok(refusals.map_err(Failure::Failed)?.unwrap_or_default())
    }
}
