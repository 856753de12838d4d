//! `outboard serve` with default settings, under a provider's trouble, greedy sandboxes and heavy requests.

pub(crate) mod disk;
pub(crate) mod provider;
pub(crate) mod requests;

use std::path::Path;

use anyhow::{Context, Result};
use outboard_testkit::{Client, ModelServer, Script};
use serde_json::{Value, json};

use crate::context::Bench;
use crate::server::{Server, TOKEN};

/// A server, the strict stand-in as its model, and a client of it.
struct Setup<'a> {
    server: Server<'a>,
    client: Client,
    _model: ModelServer,
}

impl<'a> Setup<'a> {
    async fn start(bench: &'a Bench, data: &Path, script: impl Script) -> Result<Self> {
        let model = ModelServer::builder().keep_requests(false).start(script).await;
        let server = Server::start_as(bench, bench.outboard(data).envs(model.env())).await?;
        let mut client = Client::new(&server.url, TOKEN);
        // The testkit's own would give up during an outage.
        client.http = bench.client.clone();
        Ok(Self { server, client, _model: model })
    }

    /// Makes a session with this message, and returns its path.
    async fn session(&self, message: &str) -> String {
        self.client.create("/v1/sessions", json!({"message": message})).await
    }

    /// The events of a session's first turn, once it has ended.
    async fn first_turn(&self, session: &str) -> Vec<Value> {
        let mut stream = self.client.stream(&format!("{session}/events"), None).await;
        let mut events = Vec::new();
        while let Some((_, event)) = stream.next().await {
            let is_last = event["type"] == "turn.ended";
            events.push(event);
            if is_last {
                break;
            }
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
