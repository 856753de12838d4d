//! Tools that join a session later. Like a change of model, that happens only between turns.

use std::{
    collections::BTreeMap,
    ops::ControlFlow::{Break, Continue},
};

use outboard_models::ToolSpec;

use crate::{Effect, Engine, Entry, turn::Flow};

/// The state of the host's search for the next turn's tools.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum ToolSearch {
    #[default]
    NotAsked,
    Asked,
    Answered,
}

impl Engine {
    /// Whether the next turn waits for [`Input::ToolsFound`](crate::Input::ToolsFound).
    pub fn awaits_tools(&self) -> bool {
        self.tool_search == ToolSearch::Asked
    }

    /// The MCP servers that were last reported unreachable, each with the cause.
    pub fn mcp_unavailable(&self) -> &BTreeMap<String, String> {
        &self.state.mcp_unavailable
    }

    pub(crate) fn find_tools(&mut self) -> Flow {
        let is_due = self.settings.finds_tools && !self.inbox.messages.is_empty();
        match self.tool_search {
            ToolSearch::NotAsked if is_due => {
                self.tool_search = ToolSearch::Asked;
                self.output.effects.push(Effect::FindTools);
                Break(())
            }
            ToolSearch::Asked => Break(()),
            ToolSearch::NotAsked | ToolSearch::Answered => Continue(()),
        }
    }

    pub(crate) fn tools_found(&mut self, mut found: Vec<ToolSpec>) {
        if !self.awaits_tools() {
            return;
        }
        self.tool_search = ToolSearch::Answered;
        found.retain(|new| self.state.tools.iter().all(|tool| tool.name != new.name));
        if !found.is_empty() {
            let tools = self.state.tools.iter().cloned().chain(found).collect();
            self.emit(Entry::ToolsChanged { tools });
        }
    }
}
