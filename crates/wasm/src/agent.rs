//! The params of `open` and `restore`.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;

use outboard_api::{Approval, Limits};
use outboard_engine::{Gate, Place, Settings, Setup, ToolRule};
use outboard_models::{Model, ToolSpec};
use outboard_text::measure_json;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::error::{Result, require};
use crate::params::Params;
use crate::providers::Providers;

/// Stays well under the 128 levels that the parser takes, so that the journal can be read again.
const MAX_SCHEMA_DEPTH: usize = 64;

/// What the host decides each time it opens or restores a session.
pub(crate) struct Agent {
    pub(crate) settings: Settings,
    pub(crate) providers: Providers,
    tools: Vec<Tool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Tool {
    name: String,
    #[serde(default)]
    description: String,
    input_schema: Option<Value>,
    #[serde(default)]
    read_only: bool,
    #[serde(default)]
    repeatable: bool,
    approval: Option<Approval>,
}

impl Agent {
    pub(crate) fn read(session: &str, params: &mut Params) -> Result<Self> {
        let tools: Vec<Tool> = params.or_default("tools")?;
        let mut names = BTreeSet::new();
        for tool in &tools {
            tool.check()?;
            require(names.insert(&tool.name), format_args!("two tools are named `{}`", tool.name))?;
        }
        let Limits { steps_per_turn, seconds_per_turn, usd_per_session, retry_seconds, .. } =
            params.or_default("limits")?;
        require(
            usd_per_session.is_none_or(|dollars| dollars > 0.0),
            "`limits.usd_per_session` must be above 0",
        )?;
        let defaults = Settings::default();
        let settings = Settings {
            session: session.to_owned(),
            steps_per_turn: steps_per_turn.map_or(defaults.steps_per_turn, NonZeroU32::get),
            seconds_per_turn: seconds_per_turn.map(NonZeroU32::get),
            budget: usd_per_session.map(|dollars| (dollars * 1e9).ceil() as u64),
            retry_seconds: retry_seconds.unwrap_or(defaults.retry_seconds),
            context_window: params.optional("context_window")?.map(NonZeroU32::get),

            rules: BTreeMap::from_iter(tools.iter().map(|tool| (tool.name.clone(), tool.rule()))),
            ..defaults
        };
        Ok(Self { settings, providers: Providers::read(params)?, tools })
    }

    /// Resolves `provider/id`, if this agent can use it.
    pub(crate) fn model(&self, name: &str) -> Result<Model> {
        let model = self.providers.model(name)?;
        self.check_prices(&model)?;
        Ok(model)
    }

    pub(crate) fn check_prices(&self, model: &Model) -> Result<()> {
        require(
            self.settings.budget.is_none() || model.facts.prices.is_some(),
            format_args!(
                "`limits.usd_per_session` needs the prices of {:.200}; give them in `models` when choosing the model",
                model.name()
            ),
        )
    }

    pub(crate) fn only_reads(&self, tool: &str) -> bool {
        self.tools.iter().any(|it| it.name == tool && it.read_only)
    }

    pub(crate) fn may_repeat(&self, tool: &str) -> bool {
        self.tools.iter().any(|it| it.name == tool && (it.read_only || it.repeatable))
    }
}

/// Reads the rest of `open`'s params: what is journaled, and so cannot be given to `restore`.
pub(crate) fn setup(agent: &Agent, mut params: Params) -> Result<Setup> {
    let tools = agent.tools.iter().map(|tool| ToolSpec {
        name: tool.name.clone(),
        description: tool.description.clone(),
        input_schema: (tool.input_schema.clone())
            .unwrap_or_else(|| json!({"type": "object", "properties": {}})),
    });
    let setup = Setup {
        model: agent.model(&params.required::<String>("model")?)?,
        system: params.or_default("instructions")?,
        effort: params.optional("effort")?,
        tools: tools.collect(),
        notices: Vec::new(),
    };
    params.finish().map(|()| setup)
}

impl Tool {
    fn check(&self) -> Result<()> {
        let Self { name, input_schema, .. } = self;
        let depth = |schema: &Value| measure_json(schema.to_string().as_bytes()).depth;
        let nearest = ToolSpec::wire_name(name);
        require(
            nearest == *name,
            format_args!("providers refuse the tool name `{name:.100}`; use `{nearest}`"),
        )?;
        require(
            input_schema.iter().all(|it| it.is_object() && depth(it) <= MAX_SCHEMA_DEPTH),
            format_args!(
                "the `input_schema` of `{name}` must be an object, at most {MAX_SCHEMA_DEPTH} levels deep"
            ),
        )
    }

    fn rule(&self) -> ToolRule {
        let gate = match self.approval {
            None | Some(Approval::Allow) => Gate::Allow,
            Some(Approval::Ask) => Gate::Ask,
            Some(_) => Gate::Deny,
        };
        ToolRule { place: Place::Backend, concurrent: self.read_only, gate }
    }
}
