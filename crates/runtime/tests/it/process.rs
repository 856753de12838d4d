//! The process of one node, and its link to the database.
//!
//! Tokio can't stop some tasks and run others. But a node reaches the world only through the store, the model, its
//! tools and its callers, and all of those wait here. So a process that is frozen or killed has no further effect.

use std::fmt::{self, Display};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use outboard_store::{Error, Write};
use tokio_util::sync::CancellationToken;

use crate::history;
use crate::store::{Access, Link, NodeId, Tables};
use crate::world::{Period, World};

pub(crate) struct Process {
    pub id: NodeId,
    pub world: Arc<World>,
    pub frozen: Period,
    /// It runs, but can't reach the database.
    pub partitioned: Period,
    /// Its provider is slow to answer what loading a session asks.
    pub slow_to_load: Period,
    pub killed: CancellationToken,
}

impl Process {
    pub(crate) fn new(world: &Arc<World>) -> Arc<Self> {
        let (frozen, partitioned, slow_to_load, killed) = Default::default();
        let id = world.next_id() as NodeId;
        Arc::new(Self { id, world: world.clone(), frozen, partitioned, slow_to_load, killed })
    }

    /// Returns once the process runs, so never if it has been killed.
    pub(crate) async fn scheduled(&self) {
        self.frozen.end().await;
        if self.killed.is_cancelled() {
            std::future::pending().await
        }
    }

    pub(crate) async fn sleep(&self, duration: Duration) {
        self.world.sleep(duration).await;
        self.scheduled().await;
    }

    /// Runs a caller's request in this process. `None` if that is killed before it answers.
    pub(crate) async fn serve<T>(&self, request: impl Future<Output = T>) -> Option<T> {
        let answer = async {
            self.scheduled().await;
            let answer = request.await;
            self.scheduled().await;
            answer
        };
        self.killed.run_until_cancelled(answer).await
    }

    pub(crate) fn log(&self, kind: &'static str, details: impl Display) {
        self.world.log(kind, format_args!("{self}: {details}"));
    }

    fn latency(&self, access: Access) -> Duration {
        if !self.world.fault(self.world.scenario.store_fault_rate) {
            return self.world.millis(if access == Access::Write { 0..12 } else { 0..3 });
        }
        let latency = self.world.millis(50..1200);
        let kind = if access == Access::Write { "slow write" } else { "slow read" };
        self.log(kind, format_args!("{latency:?}"));
        latency
    }

    fn is_unreachable(&self) -> bool {
        self.partitioned.is_active() || self.world.outage.is_active()
    }

    fn fail(&self, kind: &'static str, error: Error) -> Result<(), Error> {
        self.log(kind, &error);
        Err(error)
    }
}

#[async_trait]
impl Link for Process {
    async fn request(&self, access: Access) -> Result<(), Error> {
        self.scheduled().await;
        // A request that has been sent arrives, whatever becomes of its sender.
        self.world.sleep(self.latency(access)).await;
        let (world, broken) = (&self.world, Error::Database("the connection broke".into()));
        let result = match access {
            _ if self.is_unreachable() => Err(Error::Database("it is unreachable".into())),
            Access::Write if world.disk_full.is_active() => self.fail("no space", Error::Full),
            _ if !world.fault(world.scenario.store_fault_rate) => return Ok(()),
            Access::Write => self.fail("failed write", broken),
            Access::Read => self.fail("failed read", broken),
        };
        self.scheduled().await;
        result
    }

    async fn response(&self, access: Access) -> Result<(), Error> {
        self.sleep(self.latency(access)).await;
        let is_lost =
            self.is_unreachable() || self.world.fault(self.world.scenario.store_fault_rate);
        if access == Access::Write && is_lost {
            return self.fail("lost answer", Error::Database("no answer came".into()));
        }
        Ok(())
    }

    fn is_connected(&self) -> bool {
        !self.killed.is_cancelled() && !self.frozen.is_active() && !self.is_unreachable()
    }

    fn observe(&self, write: &Write, result: &Result<(), Error>, tables: &Tables) {
        match result {
            Ok(()) => history::record_write(self, write, tables),
            Err(Error::Fenced) => self.log("fenced write", history::describe(write)),
            Err(error) => {
                self.log("refused write", format_args!("{error:?}, {}", history::describe(write)))
            }
        }
    }
}

impl Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "node {}", self.id)
    }
}
