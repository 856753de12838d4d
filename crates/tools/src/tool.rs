use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::input::{Input, Parameter, schema};
use crate::text::excerpt;
use crate::{ToolOutput, browser};

/// One tool, and what a loop needs to know before it runs a call.
#[derive(Debug)]
pub struct SandboxTool {
    pub(crate) name: &'static str,
    pub(crate) description: &'static str,
    pub(crate) parameters: &'static [Parameter],
    pub(crate) action: Action,
}

/// A tool's definition for a model. Its JSON is the same, byte for byte, in every run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Definition {
    /// What the model calls it.
    pub name: String,
    /// What it does and when to use it.
    pub description: String,
    /// A JSON Schema that every provider accepts.
    pub input_schema: Value,
}

/// Tools that are turned on together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Group {
    /// `exec`.
    Shell,
    /// `read_file`, `write_file`, `edit_file`, `grep` and `glob`.
    Files,
    /// `spawn`, `process_list`, `process_output`, `process_input`, `process_stop` and `port_url`.
    Processes,
    /// The eleven `browser_*` tools. Give their sandbox the setting `browser`.
    Browser,
}

/// Whether a call can change the sandbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// It may run beside other calls, and again after a crash.
    Reads,
    /// It makes exactly one writing operation, so [`Sandbox::once`](outboard_sandbox::Sandbox::once) covers it.
    Writes,
}

/// The error for a name that is no [`Group`].
#[derive(Debug, thiserror::Error)]
#[error("there is no tool group `{0}`; use shell, files, processes or browser")]
pub struct UnknownGroup(String);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Exec,
    ReadFile,
    WriteFile,
    EditFile,
    Grep,
    Glob,
    Spawn,
    ProcessList,
    ProcessOutput,
    ProcessInput,
    ProcessStop,
    PortUrl,
    Browser(browser::Action),
}

impl SandboxTool {
    /// What the model calls it.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// What to tell the model.
    pub fn definition(&self) -> Definition {
        Definition::new(self.name, self.description, schema(self.parameters))
    }

    /// The group that turns it on.
    pub fn group(&self) -> Group {
        use Action::{Browser, EditFile, Exec, Glob, Grep, ReadFile, WriteFile};
        match self.action {
            Exec => Group::Shell,
            ReadFile | WriteFile | EditFile | Grep | Glob => Group::Files,
            Browser(_) => Group::Browser,
            _ => Group::Processes,
        }
    }

    /// Whether a call can change the sandbox.
    pub fn access(&self) -> Access {
        use browser::Action::{GetText, ReadImage, Screenshot, Snapshot};
        match self.action {
            Action::ReadFile | Action::Grep | Action::Glob => Access::Reads,
            Action::ProcessList | Action::ProcessOutput | Action::PortUrl => Access::Reads,
            Action::Browser(Snapshot | GetText | Screenshot | ReadImage) => Access::Reads,
            _ => Access::Writes,
        }
    }

    /// Whether a call needs the sandbox awake. `process_list` and `process_output` do not.
    pub fn starts_sandbox(&self) -> bool {
        !matches!(self.action, Action::ProcessList | Action::ProcessOutput)
    }

    /// The tool whose approval rule also covers this one, since this one can do the same harm.
    pub fn approval_follows(&self) -> Option<&'static str> {
        match self.action {
            Action::Spawn | Action::ProcessInput => Some("exec"),
            Action::EditFile => Some("write_file"),
            _ => None,
        }
    }

    /// Checks an input without a sandbox. The error is the output that a call would give.
    pub fn check(&self, input: &Value) -> Result<(), ToolOutput> {
        match (Input::check(self, input)?, self.action) {
            (input, Action::Browser(action)) => browser::Request::new(action, &input).map(drop),
            _ => Ok(()),
        }
    }
}

impl Definition {
    /// Describes a tool of your own, to be offered beside these.
    pub fn new(
        name: impl Into<String>,
        description: impl Into<String>,
        input_schema: Value,
    ) -> Self {
        Self { name: name.into(), description: description.into(), input_schema }
    }
}

impl Group {
    /// Every group, in the order of their tools.
    pub const ALL: &'static [Self] = &[Self::Shell, Self::Files, Self::Processes, Self::Browser];

    /// Its name in settings.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Shell => "shell",
            Self::Files => "files",
            Self::Processes => "processes",
            Self::Browser => "browser",
        }
    }
}

impl FromStr for Group {
    type Err = UnknownGroup;

    fn from_str(name: &str) -> Result<Self, UnknownGroup> {
        let group = Self::ALL.iter().find(|group| group.as_str() == name);
        group.copied().ok_or_else(|| UnknownGroup(excerpt(name, 60)))
    }
}

impl fmt::Display for Group {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.as_str())
    }
}
