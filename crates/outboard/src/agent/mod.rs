//! What follows from an agent's settings: its prompt, its tools and its sandbox.

mod browser;
mod prompt;
mod settings;

pub(crate) use self::browser::take_sandbox;
pub(crate) use self::prompt::{
    change_notice, date_notice, environment_notice, fork_notice, instructions_notice,
    system_prompt, used_workspace_notice,
};
pub(crate) use self::settings::{Settings, ToolKind};
