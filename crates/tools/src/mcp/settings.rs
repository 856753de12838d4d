use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Error;
use crate::text::excerpt;

const MAX_NAME: usize = 32;

/// How to reach a server: `[mcp.NAME]` in Outboard's config file.
///
/// In `url`, `headers`, `args` and `env`, `${NAME}` stands for a variable of this process.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Settings {
    /// Its streamable HTTP endpoint.
    pub url: Option<String>,
    /// Sent with each request.
    pub headers: BTreeMap<String, String>,
    /// A program that serves MCP on stdio. It runs beside this process, in no sandbox.
    pub command: Option<PathBuf>,
    /// The program's arguments.
    pub args: Vec<String>,
    /// The program's variables, beside a few such as `PATH` and `HOME`.
    pub env: BTreeMap<String, String>,
    /// Where the program starts; `/` by default.
    pub cwd: Option<PathBuf>,
    /// The only tools to offer, by the server's own names.
    pub tools: Option<Vec<String>>,
    /// In place of the server's hints, by its own name for a tool or `*`.
    pub safety: BTreeMap<String, Safety>,
    /// How long a call may take; 120 by default.
    pub timeout_seconds: Option<NonZeroU32>,
    /// How long connecting and listing the tools may take; 30 by default.
    pub start_timeout_seconds: Option<NonZeroU32>,
    /// Whether Outboard refuses a new session for which the tools can't be listed.
    pub required: bool,
}

/// What running a tool twice, or early, would do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Safety {
    /// It changes nothing, so it may run beside other calls, and again after a crash.
    ReadOnly,
    /// It may run again after a crash.
    Repeatable,
    /// It must not run twice.
    Once,
}

impl Settings {
    /// A server at a streamable HTTP endpoint.
    pub fn http(url: impl Into<String>) -> Self {
        Self { url: Some(url.into()), ..Self::default() }
    }

    /// A server that is a program.
    pub fn stdio(
        command: impl Into<PathBuf>,
        args: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        let args = args.into_iter().map(Into::into).collect();
        Self { command: Some(command.into()), args, ..Self::default() }
    }

    /// Adds a header.
    #[must_use]
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.insert(name.into(), value.into());
        self
    }

    /// Adds a variable for the program.
    #[must_use]
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.env.insert(name.into(), value.into());
        self
    }

    /// Says how safe a tool, or `*`, is to repeat.
    #[must_use]
    pub fn safety(mut self, tool: impl Into<String>, safety: Safety) -> Self {
        self.safety.insert(tool.into(), safety);
        self
    }

    pub(super) fn call_timeout(&self) -> Duration {
        Duration::from_secs(self.timeout_seconds.map_or(120, NonZeroU32::get).into())
    }

    pub(super) fn start_timeout(&self) -> Duration {
        Duration::from_secs(self.start_timeout_seconds.map_or(30, NonZeroU32::get).into())
    }

    /// No value is quoted, since any may be a credential.
    pub(super) fn check(&self, name: &str) -> Result<(), Error> {
        let is_word = |text: &str| {
            text.starts_with(|c: char| c.is_ascii_alphabetic())
                && text.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-'))
        };
        let is_web = |url: &String| {
            ["https://", "http://", "${"].iter().any(|start| url.to_lowercase().starts_with(start))
        };
        let has_process = !self.args.is_empty() || !self.env.is_empty() || self.cwd.is_some();
        let problem = if !is_word(name)
            || name.len() > MAX_NAME
            || format!("{name}_").contains("__")
        {
            "needs a name of at most 32 letters, digits, `-` and single inner `_` that starts with a letter"
        } else if self.url.is_some() == self.command.is_some() {
            "needs either `url` or `command`"
        } else if self.url.is_some() && has_process {
            "can't have `args`, `env` or `cwd` with `url`; send credentials in `headers`"
        } else if self.command.is_some() && !self.headers.is_empty() {
            "can't have `headers` with `command`; pass credentials in `env`"
        } else if !self.url.iter().all(is_web) {
            "needs a `url` that starts with https:// or http://"
        } else if !self.headers.keys().all(|name| is_word(name)) {
            "needs `headers` whose names have only letters, digits and `-`"
        } else if self.env.keys().any(|name| name.is_empty() || name.contains(['=', '\0'])) {
            "needs `env` with names that have no `=`"
        } else {
            return Ok(());
        };
        Err(Error::Settings(format!("the MCP server {:?} {problem}", excerpt(name, 60))))
    }
}

impl fmt::Debug for Settings {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Settings").field("command", &self.command).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_that_cannot_work_are_refused_without_their_values() {
        let (web, program) =
            (Settings::http("https://hush.example"), Settings::stdio("x", ["hush"]));
        assert_eq!(web.check("my_tracker-2").and(program.check("a")), Ok(()));
        for (name, settings, text) in [
            ("a__b", web.clone(), "needs a name"),
            ("a_", web.clone(), "needs a name"),
            ("1a", web.clone(), "needs a name"),
            ("a", Settings::default(), "either `url` or `command`"),
            ("a", Settings::http("hush.example"), "https://"),
            ("a", web.clone().env("A", "hush"), "in `headers`"),
            ("a", web.header("Authorization: hush", ""), "whose names"),
            ("a", program.header("A", "hush"), "in `env`"),
        ] {
            let refusal = settings.check(name).unwrap_err().to_string();
            assert!(
                refusal.contains(text) && !format!("{refusal}{settings:?}").contains("hush"),
                "{refusal}"
            );
        }
    }
}
