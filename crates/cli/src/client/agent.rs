use std::collections::BTreeMap;
use std::path::PathBuf;

use outboard::{Agent, Approval, ToolGroup};
use serde::Deserialize;

/// What commands need to know of a session's agent. Unlike [`Agent`], it ignores a newer server's other fields.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct AgentSummary {
    pub approval: BTreeMap<String, Approval>,
    pub repo: Option<RepoSummary>,
    pub sandbox: SandboxSummary,
    tools: Option<Vec<ToolGroup>>,
}

#[derive(Deserialize)]
pub(crate) struct RepoSummary {
    pub url: String,
}

#[derive(Default, Deserialize)]
pub(crate) struct SandboxSummary {
    pub dir: Option<PathBuf>,
}

impl AgentSummary {
    pub(crate) fn of(agent: &Agent) -> Self {
        let Agent { approval, repo, sandbox, tools, .. } = agent.redacted();
        Self {
            approval: approval.unwrap_or_default(),
            repo: repo.map(|repo| RepoSummary { url: repo.url }),
            sandbox: SandboxSummary { dir: sandbox.and_then(|sandbox| sandbox.dir) },
            tools,
        }
    }

    pub(crate) fn groups(&self) -> &[ToolGroup] {
        self.tools.as_deref().unwrap_or(ToolGroup::DEFAULT)
    }
}
