//! The agent that all sessions have, and the hooks that some runs have.

use std::sync::Arc;

use outboard_api::Error;
use outboard_engine::{Gate, Place, Settings, Setup, ToolRule};
use outboard_models::ToolSpec;
use outboard_runtime::{
    AgentConfig, AgentLoader, Decision, Hooks, RequestDecision, SUBAGENT, SessionIds, ToolExecutor,
};
use serde_json::json;

use crate::guest::GuestClient;
use crate::model::MODEL;
use crate::process::Process;
use crate::tools::{SECRET, Tools};

const TOOLS: [(&str, ToolRule); 6] = [
    ("read", ToolRule { place: Place::Backend, concurrent: true, gate: Gate::Allow }),
    ("write", ToolRule { place: Place::Backend, concurrent: false, gate: Gate::Allow }),
    ("exec", ToolRule { place: Place::Sandbox, concurrent: false, gate: Gate::Allow }),
    ("deploy", ToolRule { place: Place::Sandbox, concurrent: false, gate: Gate::Ask }),
    ("pick", ToolRule { place: Place::Client, concurrent: true, gate: Gate::Allow }),
    (SUBAGENT, ToolRule { place: Place::Backend, concurrent: true, gate: Gate::Allow }),
];

pub(crate) struct Agent(pub Arc<GuestClient>);

impl AgentLoader for Agent {
    fn load(self: Arc<Self>, _: &str) -> Result<Arc<dyn AgentConfig>, Error> {
        Ok(self)
    }
}

impl AgentConfig for Agent {
    fn engine_settings(&self, session: &str) -> Settings {
        Settings {
            session: session.into(),
            steps_per_turn: 6,
            budget: self.0.process.world.scenario.budget,
            rules: TOOLS.map(|(name, rule)| (name.into(), rule)).into(),
            ..Settings::default()
        }
    }

    fn tools(self: Arc<Self>, session: &SessionIds) -> Arc<dyn ToolExecutor> {
        Arc::new(Tools { client: self.0.clone(), session: session.clone() })
    }

    fn has_subagents(&self) -> bool {
        true
    }

    fn subagent_prompt(&self, _: bool) -> String {
        "You are a subagent.".into()
    }
}

pub(crate) fn setup() -> Setup {
    let tools = TOOLS.into_iter().map(|(name, _)| ToolSpec {
        name: name.into(),
        description: "A tool.".into(),
        input_schema: json!({"type": "object"}),
    });
    let (system, model) = ("You are an agent.".into(), MODEL.clone());
    Setup { system, tools: tools.collect(), model, effort: None, notices: Vec::new() }
}

/// Each takes its time. They decide at random, and remove [`SECRET`] from results.
pub(crate) fn hooks(process: &Arc<Process>) -> Hooks {
    if !process.world.scenario.has_hooks {
        return Hooks::new();
    }
    let (on_call, on_result, on_request) = (process.clone(), process.clone(), process.clone());
    Hooks::new()
        .before_tool(move |_| {
            let decision = match on_call.world.fault(20) {
                true if on_call.world.chance(50) => Decision::Ask,
                true => Decision::Deny("Not now.".into()),
                false => Decision::Allow,
            };
            answer_slowly(on_call.clone(), decision)
        })
        .after_tool(move |_, mut response| {
            response.output = response.output.replace(SECRET, "[removed]");
            answer_slowly(on_result.clone(), response)
        })
        .before_model(move |_| {
            let decision = match on_request.world.fault(10) {
                true if on_request.world.chance(50) => RequestDecision::Refuse("Not now.".into()),
                true => RequestDecision::AddNote("Be brief.".into()),
                false => RequestDecision::Allow,
            };
            answer_slowly(on_request.clone(), decision)
        })
}

async fn answer_slowly<T: std::fmt::Debug>(process: Arc<Process>, answer: T) -> T {
    process.sleep(process.world.millis(0..40)).await;
    process.log("hook", format_args!("{answer:?}"));
    answer
}
