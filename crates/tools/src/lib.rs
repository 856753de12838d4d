//! Shell, file, process and browser tools for any language model, run in an [`outboard_sandbox::Sandbox`].
//!
//! Give the model the [`Toolbox::definitions`], pass each call that it makes to [`Toolbox::call`], and send the
//! [`ToolOutput`] back. A call never fails: whatever goes wrong becomes an output that tells the model what to do next.
//!
//! ```no_run
//! use outboard_sandbox::Sandbox;
//! use outboard_tools::{CallOptions, Toolbox};
//! use serde_json::json;
//!
//! # async fn example() {
//! let (tools, sandbox) = (Toolbox::default(), Sandbox::local());
//! let for_the_model = tools.definitions();
//! let output = tools.call(&sandbox, "exec", json!({"command": "echo hi"}), CallOptions::new()).await;
//! assert_eq!(output.text, "hi\n[Exit code 0]");
//! # }
//! ```
//!
//! The hidden module `unstable` is for Outboard's other crates, and may change in any release.

mod binary;
mod browser;
mod catalog;
mod files;
mod input;
mod masking;
pub mod mcp;
mod output;
mod paths;
mod processes;
mod search;
mod shell;
mod text;
mod tool;
mod toolbox;
#[doc(hidden)]
pub mod unstable;

pub use output::{MAX_OUTPUT_BYTES, ToolOutput, clip};
pub use tool::{Access, Definition, Group, SandboxTool, UnknownGroup};
pub use toolbox::{CallOptions, Toolbox};
