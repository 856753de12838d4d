//! `outboard serve` with default settings, under a provider's trouble, greedy sandboxes and heavy requests.

pub(crate) mod disk;
pub(crate) mod provider;
pub(crate) mod requests;

use std::path::Path;

use anyhow::{Context, Result};
use outboard_testkit::{ModelServer, Script};
use serde_json::Value;

use crate::context::Bench;
use crate::server::Server;

/// A server, with the strict stand-in as its model.
struct Setup {
    server: Server,
    _model: ModelServer,
}

impl Setup {
    async fn start(bench: &Bench, data: &Path, script: impl Script) -> Result<Self> {
        let model = ModelServer::builder().keep_requests(false).start(script).await;
        let server = Server::start_as(bench, bench.outboard(data).envs(model.env())).await?;
        Ok(Self { server, _model: model })
    }

    /// The events of a session's first turn, once it has ended.
    async fn first_turn(&self, session: &str) -> Vec<Value> {
        let mut stream = self.server.client.stream(&format!("{session}/events"), None).await;
        let mut events = Vec::<Value>::new();
        while events.last().is_none_or(|last| last["type"] != "turn.ended")
            && let Some((_, event)) = stream.next().await
        {
            events.push(event);
        }
        events
    }
}

/// Whether the turn and all its calls succeeded.
fn succeeded(turn: &[Value]) -> bool {
    turn.last().is_some_and(|end| end["reason"] == "done")
        && turn.iter().all(|event| event["is_error"] != true)
}

fn slowest(times: &[f64]) -> Result<f64> {
    times.iter().copied().max_by(f64::total_cmp).context("no turn was timed")
}
