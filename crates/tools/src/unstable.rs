//! What Outboard's other crates need of this one. They pin its exact version: any release may change all of this.

use serde_json::Value;

use crate::SandboxTool;
pub use crate::masking::{mask_result, refuse_mask};
pub use crate::mcp::secrets::expand as expand_variables;
use crate::tool::Action;

/// The client of MCP servers.
pub mod mcp {
    pub use crate::mcp::Safety;
    pub use crate::mcp::error::Error;
    pub use crate::mcp::listing::{Listing, Target, Tool};
    pub use crate::mcp::server::Server;
}

/// The file that a call reads, writes or edits, as the model spelled it.
pub fn touched_path(tool: &SandboxTool, input: &Value) -> Option<String> {
    let has_one_file =
        matches!(tool.action, Action::ReadFile | Action::WriteFile | Action::EditFile);
    input.get("path")?.as_str().filter(|_| has_one_file).map(str::to_owned)
}
