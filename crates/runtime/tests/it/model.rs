//! A model that streams random replies, and is sometimes slow or fails.

use std::sync::{Arc, LazyLock};

use async_trait::async_trait;
use futures_util::stream::{self, BoxStream, StreamExt};
use outboard_api::Error;
use outboard_models::{Block, Call, Delta, Failure, FailureKind, Model, Reply, Usage, presets};
use outboard_runtime::{Attempt, ModelClient, ModelEvent, ModelProgress, SUBAGENT};

use crate::process::Process;
use crate::world::World;

pub(crate) static MODEL: LazyLock<Model> = LazyLock::new(|| {
    let provider = presets().into_iter().find(|preset| preset.name == "anthropic").unwrap();
    provider.model("claude-sonnet-5-6")
});

const CALLED_TOOLS: [&str; 9] =
    ["read", "write", "write", "exec", "exec", "deploy", "pick", SUBAGENT, SUBAGENT];

pub(crate) struct RandomModel(pub Arc<Process>);

#[async_trait]
impl ModelClient for RandomModel {
    fn find_model(&self, _: &str) -> Result<Model, Error> {
        Ok(MODEL.clone())
    }

    async fn prepare(&self, _: &Model, _: &str) {
        if self.0.world.fault(3) {
            self.0.slow_to_load.begin(self.0.world.millis(0..2000));
        }
        self.0.slow_to_load.end().await;
    }

    fn send(self: Arc<Self>, attempt: Attempt<'_>) -> BoxStream<'static, ModelProgress> {
        let world = &self.0.world;
        // Its input tokens tell a request's usage from all others.
        let usage = Usage { input_tokens: world.next_id(), output_tokens: 500, ..Usage::default() };
        let reply = Reply { usage, ..random_reply(world) };
        let names = reply.calls().map(|call| Delta::CallNamed(call.name.clone()));
        let deltas = ModelEvent::Deltas(names.chain([Delta::Text(reply.text())]).collect());
        let events = match world.fault(10).then(|| world.random(0..4)) {
            None => vec![deltas, ModelEvent::Finished(Ok(reply))],
            Some(0) => vec![failure(FailureKind::Fatal)],
            Some(1) => vec![deltas, failure(FailureKind::Broken)],
            Some(_) => vec![failure(FailureKind::Transient { retry_after_ms: Some(200) })],
        };
        let (process, session) = (self.0.clone(), &attempt.session.id);
        process.log("model request", format_args!("{session:.10} #{}", usage.input_tokens));
        let stream = stream::iter(events).then(move |event| {
            let process = process.clone();
            async move {
                let is_slow = process.world.fault(4);
                process.sleep(process.world.millis(if is_slow { 500..4000 } else { 0..60 })).await;
                ModelProgress { event, streamed: usage, is_answered: true }
            }
        });
        stream.boxed()
    }
}

/// Once faults stop it calls no more tools, so that every turn can end.
fn random_reply(world: &World) -> Reply {
    let calls = if world.fault(55) { world.random(1..3) } else { 0 };
    let scripted = world.scripted_calls.lock().pop_front();
    let names = (0..calls).filter_map(|_| world.pick(CALLED_TOOLS)).chain(scripted);
    let calls = names.enumerate().map(|(index, name)| {
        Block::Call(Call::new(format!("call{index}"), name, r#"{"task": "Help."}"#))
    });
    Reply::new(&MODEL, [Block::text("Here goes.")].into_iter().chain(calls).collect())
}

fn failure(kind: FailureKind) -> ModelEvent {
    let message = "the provider failed".into();
    ModelEvent::Finished(Err(Failure { kind, code: "provider_error".into(), message }))
}
