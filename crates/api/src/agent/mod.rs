//! An agent: the configuration that sessions start from.

mod options;

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::num::NonZeroU32;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::options::{Approval, ClientTool, Effort, Harness, Limits, ToolGroup, Vision};
use crate::sandbox::SandboxConfig;
use crate::{Error, Repo, setters};

/// A model, its instructions, its tools and its sandbox. Every field is optional.
///
/// The same fields are used in JSON and in `[agents.NAME]`. Serializing keeps `repo.token` and
/// the values of `sandbox.env`; show [`Agent::redacted`] instead.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Agent {
    /// `provider/id`. By default, the best model of the first provider whose key is set.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// How hard the model thinks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub effort: Option<Effort>,
    /// Added to the system prompt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instructions: Option<String>,
    /// Which loop runs the agent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub harness: Option<Harness>,
    /// The built-in tools. By default shell, files, processes and subagents.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tools: Option<Vec<ToolGroup>>,
    /// Tools that the caller carries out: a call waits until its result is posted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client_tools: Option<Vec<ClientTool>>,
    /// The configured MCP servers whose tools it has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mcp: Option<Vec<String>>,
    /// What may run, by tool, group, MCP server or `*`. The most specific rule wins.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approval: Option<BTreeMap<String, Approval>>,
    /// Tokens of context to use, in place of the catalog's figure.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context_window: Option<NonZeroU32>,
    /// The model that describes the browser's images. By default `OUTBOARD_VISION_MODEL`, else the session's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vision_model: Option<String>,
    /// Whether those images are described, which is the default, or shown to the model itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vision: Option<Vision>,
    /// When a turn must stop.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limits: Option<Limits>,
    /// A git repository to check out as the workspace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repo: Option<Repo>,
    /// The computer, which starts only when a tool needs it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<SandboxConfig>,
    #[serde(skip)]
    #[doc(hidden)]
    pub functions: Vec<Arc<dyn FunctionTool>>,
}

/// What [`Agent::tool`] takes. Only `outboard::Tool` is meant to implement it.
pub trait FunctionTool: Any + Debug + Send + Sync {}

impl Agent {
    /// An agent on `model`, written `provider/id`. [`Agent::default`] uses the default model.
    pub fn new(model: impl Into<String>) -> Self {
        Self { model: Some(model.into()), ..Self::default() }
    }

    setters! {
        effort: Effort, instructions: impl Into<String>, harness: Harness,
        vision_model: impl Into<String>, vision: Vision, limits: Limits, repo: Repo,
        sandbox: SandboxConfig,
    }

    /// Sets the built-in tools; `[]` for none.
    #[must_use]
    pub fn tools(self, groups: impl IntoIterator<Item = ToolGroup>) -> Self {
        Self { tools: Some(groups.into_iter().collect()), ..self }
    }

    /// Adds a Rust function as a tool. It runs in the backend and needs no sandbox, and cannot be sent to a server.
    #[must_use]
    pub fn tool(mut self, tool: impl FunctionTool) -> Self {
        self.functions.push(Arc::new(tool));
        self
    }

    /// Adds a tool whose calls wait for `Session::answer`.
    #[must_use]
    pub fn client_tool(mut self, tool: ClientTool) -> Self {
        self.client_tools.get_or_insert_default().push(tool);
        self
    }

    /// Adds the tools of the server that `Builder::mcp` gave this name.
    #[must_use]
    pub fn mcp(mut self, server: impl Into<String>) -> Self {
        self.mcp.get_or_insert_default().push(server.into());
        self
    }

    /// Adds a rule for a tool, a group, an MCP server or `*`.
    #[must_use]
    pub fn approval(mut self, name: impl Into<String>, rule: Approval) -> Self {
        self.approval.get_or_insert_default().insert(name.into(), rule);
        self
    }

    /// Sets the context window, in tokens; 0 for the catalog's.
    #[must_use]
    pub fn context_window(self, tokens: u32) -> Self {
        Self { context_window: NonZeroU32::new(tokens), ..self }
    }

    /// A copy that is safe to show: without `repo.token` and the values of `sandbox.env`.
    #[must_use]
    pub fn redacted(&self) -> Self {
        let repo = self.repo.as_ref().map(Repo::redacted);
        Self { repo, sandbox: self.sandbox.as_ref().map(SandboxConfig::redacted), ..self.clone() }
    }
}

#[doc(hidden)]
impl Agent {
    pub fn groups(&self) -> &[ToolGroup] {
        self.tools.as_deref().unwrap_or(ToolGroup::DEFAULT)
    }

    pub fn uses_sandbox(&self) -> bool {
        self.groups().iter().any(|group| *group != ToolGroup::Subagents)
    }

    /// This agent with the fields that `changes` sets. `limits`, `approval`, `sandbox` and
    /// `sandbox.env` are merged key by key; everything else is replaced.
    pub fn with(self, changes: Self) -> Result<Self, Error> {
        // JSON has no NaN or infinity, so either would become no limit at all.
        self.limits.iter().chain(&changes.limits).try_for_each(Limits::check)?;
        let as_json =
            |agent: &Self| serde_json::to_value(agent).map_err(|e| Error::invalid(e.to_string()));
        let mut merged = as_json(&self)?;
        merge(&mut merged, as_json(&changes)?);
        let functions = [self.functions, changes.functions].concat();
        Ok(Self { functions, ..crate::input::from_json(merged)? })
    }
}

fn merge(base: &mut Value, changes: Value) {
    let (Value::Object(base), Value::Object(changes)) = (base, changes) else { return };
    for (key, change) in changes {
        // `repo` is replaced whole, so that one repository's token is never sent to another.
        let by_key = matches!(&*key, "limits" | "approval" | "sandbox" | "env");
        match base.get_mut(&key) {
            Some(old) if by_key && old.is_object() && change.is_object() => merge(old, change),
            _ if change.is_null() => {}
            _ => drop(base.insert(key, change)),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::input::from_json;

    #[test]
    fn changes_merge_by_key_but_never_carry_a_token_to_another_repository() {
        let base: Agent = from_json(json!({
            "model": "a/b",
            "repo": {"url": "https://one.example/r", "token": "secret"},
            "sandbox": {"memory_mb": 100, "env": {"A": "1"}},
        }))
        .unwrap();
        let changes =
            json!({"repo": {"url": "https://two.example/r"}, "sandbox": {"env": {"B": "2"}}});
        let merged = serde_json::to_value(base.with(from_json(changes).unwrap()).unwrap()).unwrap();
        assert_eq!(merged["model"], "a/b");
        assert_eq!(merged["sandbox"], json!({"memory_mb": 100, "env": {"A": "1", "B": "2"}}));
        assert_eq!(merged["repo"], json!({"url": "https://two.example/r"}));
    }
}
