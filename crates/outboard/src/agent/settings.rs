//! An agent as a session keeps it, and the rules for tools that follow from it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use outboard_engine::{self as engine, Gate, Place, ToolRule};
use outboard_models::{Model, ToolList, ToolSpec};
use outboard_repo::Origin;
use outboard_runtime::{SUBAGENT, SUBAGENT_SPEC, SessionStore};
use outboard_tools::unstable::mcp::Target;
use outboard_tools::{Access, Definition, SandboxTool, Toolbox};
use serde::{Deserialize, Serialize};

use crate::{Agent, Approval, Error, Limits, Tool, ToolGroup, input};
use crate::{harness::HarnessKind, mcp::safety_of, tool::Safety};

const MAX_INSTRUCTIONS: usize = 1 << 20;
const MAX_TOOLS: usize = 128;

static BUILT_IN: LazyLock<BTreeMap<&str, ToolSpec>> = LazyLock::new(|| {
    let spec = |tool: &'static SandboxTool| {
        let Definition { name, description, input_schema, .. } = tool.definition();
        (tool.name(), ToolSpec { name, description, input_schema })
    };
    Toolbox::all().iter().map(spec).collect()
});

/// Shared by a root session and its subagents. Its JSON is a stored format, kept outside the
/// journal because it can change and holds `repo.token`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Settings {
    pub agent: Agent,
    /// The Rust functions that it was made with. A later process may or may not have them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub functions: BTreeMap<String, Safety>,
    /// The tools that its MCP servers had when it was made, or when they were first reached after that.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub mcp: BTreeMap<String, Target>,
    #[serde(default, skip_serializing_if = "Origin::is_empty")]
    pub origin: Origin,
}

/// How a tool is carried out.
#[derive(Clone, Copy)]
pub(crate) enum ToolKind {
    Sandbox(&'static SandboxTool),
    Subagent,
    Function(Safety),
    Client,
}

impl Settings {
    pub(crate) async fn load(store: &SessionStore, root: &str) -> Result<Self, Error> {
        Self::parse(&store.settings(root).await?)
    }

    pub(crate) fn parse(stored: &str) -> Result<Self, Error> {
        serde_json::from_str(stored).map_err(|cause| Error::damaged("settings", cause))
    }

    pub(crate) fn to_json(&self) -> Result<String, Error> {
        serde_json::to_string(self).map_err(|cause| Error::invalid(cause.to_string()))
    }

    /// What the model is offered. Refuses tools that a provider would.
    pub(crate) fn tool_specs(
        &self,
        functions: &[Tool],
        mcp: &[ToolSpec],
    ) -> Result<ToolList, Error> {
        let built_in = self.sandbox_tools().map(|tool| &BUILT_IN[tool.name()]);
        let subagent = self.has_subagents().then(|| &*SUBAGENT_SPEC);
        let client = self.agent.client_tools.iter().flatten().cloned().map(|tool| ToolSpec {
            name: tool.name,
            description: tool.description,
            input_schema: tool.input_schema,
        });
        let client: Vec<_> = client.collect();
        let functions = functions.iter().map(|tool| &*tool.spec);
        let specs: Vec<_> =
            built_in.chain(subagent).chain(functions).chain(&client).chain(mcp).collect();
        self.checked_tools(&specs)
    }

    pub(crate) fn checked_tools(&self, specs: &[&ToolSpec]) -> Result<ToolList, Error> {
        self.harness().check_tool_count(specs.len())?;
        if specs.len() > MAX_TOOLS && !self.mcp.is_empty() {
            return Err(Error::invalid(format!(
                "the agent has {} tools, and the limit is {MAX_TOOLS}; choose some with `tools` under [mcp.NAME]",
                specs.len()
            )));
        }

        Error::check_size("the agent", specs.len(), MAX_TOOLS, "tools")?;
        let mut names = BTreeSet::new();
        for ToolSpec { name, input_schema, .. } in specs {
            let problem = if ToolSpec::wire_name(name) != *name {
                "needs a name of at most 64 letters, digits, `_` and `-` that starts with a letter"
            } else if !names.insert(name) {
                "is defined twice; rename one, or leave its group out of `tools`"
            } else if !input_schema.is_object()
                || input_schema.get("type").is_some_and(|kind| kind != "object")
            {
                "needs an `input_schema` of type object"
            } else {
                continue;
            };
            let name: String = name.chars().take(80).collect();
            return Err(Error::invalid(format!("the tool {name:?} {problem}")));
        }
        Ok(ToolList::new(specs))
    }

    pub(crate) fn harness(&self) -> HarnessKind {
        HarnessKind::of(&self.agent)
    }

    pub(crate) fn has_subagents(&self) -> bool {
        self.agent.groups().contains(&ToolGroup::Subagents)
    }

    pub(crate) fn has_mcp(&self) -> bool {
        self.agent.mcp.as_ref().is_some_and(|servers| !servers.is_empty())
    }

    /// Refuses settings that could not be honoured.
    pub(crate) fn check(&self) -> Result<(), Error> {
        self.harness()
            .program()
            .map_or(Ok(()), |program| program.check(&self.agent, !self.functions.is_empty()))?;
        let instructions = self.agent.instructions.as_deref().unwrap_or_default();
        Error::check_size("`instructions`", instructions.len(), MAX_INSTRUCTIONS, "bytes")?;
        self.agent.limits.as_ref().map_or(Ok(()), Limits::check)?;
        // A misspelt `deny` that was ignored would allow the tool.
        let mut known = vec!["*", SUBAGENT];
        known.extend(ToolGroup::DEFAULT.iter().chain([&ToolGroup::Browser]).map(|it| it.name()));
        known.extend(Toolbox::all().iter().map(|tool| tool.name() as &str));
        let names = self.tools().map(|(name, _)| name);
        known.extend(names.filter(|name| Toolbox::all().get(name).is_none()));
        let servers = self.agent.mcp.iter().flatten();
        known.extend(servers.clone().map(String::as_str));
        let is_unlisted = |name: &str| {
            name.split_once("__").is_some_and(|(server, _)| {
                servers.clone().any(|named| named == server)
                    && !self.mcp.values().any(|target| target.server == server)
            })
        };
        let mut names = self.agent.approval.iter().flat_map(BTreeMap::keys);
        match names.find(|name| !known.contains(&name.as_str()) && !is_unlisted(name)) {
            Some(name) => {
                Err(input::unknown("tool or group in `approval`", name, known.into_iter()))
            }
            None => Ok(()),
        }
    }

    /// Refuses a model that the harness cannot use, or whose spending could not be held to the budget.
    pub(crate) fn check_model(&self, model: &Model) -> Result<(), Error> {
        self.harness().program().map_or(Ok(()), |program| program.check_model(model))?;
        let budget = self.agent.limits.as_ref().and_then(|limits| limits.usd_per_session);
        if budget.is_none() || model.facts.prices.is_some() {
            return Ok(());
        }
        let name = model.name();
        Err(Error::invalid(format!(
            "`limits.usd_per_session` needs prices for {name}; set `prices` under [models.{name:?}] in the config"
        )))
    }

    pub(crate) fn for_engine(&self, session: &str) -> engine::Settings {
        let defaults = engine::Settings::default();
        let limits = self.agent.limits.clone().unwrap_or_default();
        engine::Settings {
            session: session.to_owned(),
            steps_per_turn: limits.steps_per_turn.map_or(defaults.steps_per_turn, Into::into),
            seconds_per_turn: limits.seconds_per_turn.map(Into::into),
            budget: limits.usd_per_session.map(|usd| (usd * 1e9).round() as u64),
            retry_seconds: limits.retry_seconds.unwrap_or(defaults.retry_seconds),
            finds_tools: self.has_mcp(),
            context_window: self.agent.context_window.map(Into::into),
            rules: self.tools().map(|(name, kind)| (name.into(), self.rule(name, kind))).collect(),
            ..defaults
        }
    }

    pub(crate) fn kind_of(&self, tool: &str) -> Option<ToolKind> {
        self.tools().find(|(name, _)| *name == tool).map(|(_, kind)| kind)
    }

    fn sandbox_tools(&self) -> impl Iterator<Item = &'static SandboxTool> {
        let is_on = |tool: &&SandboxTool| {
            self.agent.groups().iter().any(|group| group.name() == tool.group().as_str())
        };
        Toolbox::all().iter().filter(is_on)
    }

    fn tools(&self) -> impl Iterator<Item = (&str, ToolKind)> {
        let built_in = self.sandbox_tools().map(|tool| (tool.name(), ToolKind::Sandbox(tool)));
        let subagent = self.has_subagents().then_some((SUBAGENT, ToolKind::Subagent));
        let functions = self.functions.iter().map(|(name, it)| (&**name, ToolKind::Function(*it)));
        let client = self.agent.client_tools.iter().flatten();
        let client = client.map(|tool| (&*tool.name, ToolKind::Client));
        let mcp = self.mcp.iter().map(|(name, it)| (&**name, ToolKind::Function(safety_of(it))));
        built_in.chain(subagent).chain(functions).chain(client).chain(mcp)
    }

    fn rule(&self, name: &str, kind: ToolKind) -> ToolRule {
        let (place, concurrent) = match kind {
            ToolKind::Sandbox(tool) if tool.starts_sandbox() => {
                (Place::Sandbox, tool.access() == Access::Reads)
            }
            ToolKind::Sandbox(_) | ToolKind::Subagent => (Place::Backend, true),
            ToolKind::Function(safety) => (Place::Backend, safety == Safety::ReadOnly),
            ToolKind::Client => (Place::Client, true),
        };
        let gate = match self.approval(name, kind) {
            Approval::Allow => Gate::Allow,
            Approval::Ask => Gate::Ask,
            _ => Gate::Deny,
        };
        ToolRule { place, concurrent, gate }
    }

    fn approval(&self, name: &str, kind: ToolKind) -> Approval {
        let Some(rules) = &self.agent.approval else { return Approval::Allow };
        let (group, leader) = match kind {
            ToolKind::Sandbox(tool) => (
                Some(tool.group().as_str()),
                tool.approval_follows().and_then(|leader| Toolbox::all().get(leader)),
            ),
            ToolKind::Subagent => (Some(ToolGroup::Subagents.name()), None),
            ToolKind::Function(_) => (self.mcp.get(name).map(|target| &*target.server), None),
            ToolKind::Client => (None, None),
        };
        let rule = |key: Option<&str>| rules.get(key?).copied();
        // `spawn` is in one group and follows a tool of another: the stricter of the two holds.
        let by_group =
            [group, leader.map(|tool| tool.group().as_str())].into_iter().filter_map(rule);
        let by_group = by_group.max_by_key(|rule| *rule as u8);
        let by_tool = rule(Some(name)).or(rule(leader.map(SandboxTool::name)));
        by_tool.or(by_group).or(rule(Some("*"))).unwrap_or(Approval::Allow)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn settings(approval: Value) -> Settings {
        Settings::parse(&json!({"agent": {"approval": approval}}).to_string()).unwrap()
    }

    #[test]
    fn the_most_specific_rule_wins() {
        for (approval, tool, gate) in [
            (json!({}), "exec", Gate::Allow),
            (json!({"*": "deny", "files": "ask"}), "grep", Gate::Ask),
            (json!({"*": "deny", "files": "ask"}), "subagent", Gate::Deny),
            (json!({"files": "ask", "grep": "allow"}), "grep", Gate::Allow),
            (json!({"write_file": "deny", "files": "allow"}), "edit_file", Gate::Deny),
            (json!({"exec": "ask"}), "process_input", Gate::Ask),
            (json!({"exec": "ask"}), "process_list", Gate::Allow),
            (json!({"exec": "deny", "spawn": "allow"}), "spawn", Gate::Allow),
            (json!({"shell": "deny", "processes": "allow"}), "spawn", Gate::Deny),
        ] {
            assert_eq!(
                settings(approval.clone()).for_engine("s").rules[tool].gate,
                gate,
                "{approval} {tool}"
            );
        }
    }

    #[test]
    fn a_rule_for_no_tool_is_refused() {
        let error = settings(json!({"exce": "deny"})).check().unwrap_err().to_string();
        assert!(error.ends_with("did you mean `exec`?"), "{error}");
    }
}
