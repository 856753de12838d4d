use std::collections::BTreeMap;
use std::fmt;

use crate::sandbox::SandboxUpdate;
use crate::{Approval, Limits, setters};

/// Changes to a session. What is not mentioned stays as it is.
///
/// All but the title and labels are shared by a session and its subagents, and are set on the root.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct SessionUpdate {
    /// A new title.
    pub title: Option<String>,
    /// Labels to set; `None` removes one.
    pub metadata: BTreeMap<String, Option<String>>,
    /// Limits to set.
    pub limits: Option<Limits>,
    /// Whether `steps_per_turn` goes back to its default, unless `limits` sets it.
    pub clear_steps_per_turn: bool,
    /// Whether the time limit is removed, unless `limits` sets one.
    pub clear_seconds_per_turn: bool,
    /// Whether the budget is removed, unless `limits` sets one.
    pub clear_usd_per_session: bool,
    /// Whether `retry_seconds` goes back to its default, unless `limits` sets it.
    pub clear_retry_seconds: bool,
    /// Rules to set. They apply to calls that are waiting, too.
    pub approval: BTreeMap<String, Approval>,
    /// A new token for the repository.
    pub repo_token: Option<String>,
    /// Variables to set for later commands; `None` removes one.
    pub env: BTreeMap<String, Option<String>>,
    /// Whether later commands may change `.git` in the sandbox's `dir`.
    pub git_writable: Option<bool>,
    /// Changes to the sandbox, such as its caps. `env` and `git_writable` above are added to them.
    pub sandbox: SandboxUpdate,
}

impl SessionUpdate {
    setters! {
        title: impl Into<String>, limits: Limits, repo_token: impl Into<String>, git_writable: bool,
    }

    /// Sets a label.
    #[must_use]
    pub fn metadata(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.metadata.insert(key.into(), Some(value.into()));
        self
    }

    /// Puts the model calls in one turn back to their default.
    #[must_use]
    pub fn clear_steps_per_turn(self) -> Self {
        Self { clear_steps_per_turn: true, ..self }
    }

    /// Removes the time limit.
    #[must_use]
    pub fn clear_seconds_per_turn(self) -> Self {
        Self { clear_seconds_per_turn: true, ..self }
    }

    /// Removes the budget.
    #[must_use]
    pub fn clear_usd_per_session(self) -> Self {
        Self { clear_usd_per_session: true, ..self }
    }

    /// Puts the time for retries back to its default.
    #[must_use]
    pub fn clear_retry_seconds(self) -> Self {
        Self { clear_retry_seconds: true, ..self }
    }

    /// Sets a rule.
    #[must_use]
    pub fn approval(mut self, name: impl Into<String>, rule: Approval) -> Self {
        self.approval.insert(name.into(), rule);
        self
    }

    /// Sets a variable.
    #[must_use]
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.env.insert(name.into(), Some(value.into()));
        self
    }

    /// Changes the sandbox's settings.
    #[must_use]
    pub fn sandbox(self, sandbox: SandboxUpdate) -> Self {
        Self { sandbox, ..self }
    }
}

impl fmt::Debug for SessionUpdate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { title, metadata, limits, approval, .. } = self;
        let mut shown = f.debug_struct("SessionUpdate");
        shown
            .field("title", title)
            .field("metadata", metadata)
            .field("limits", limits)
            .field("clear_steps_per_turn", &self.clear_steps_per_turn)
            .field("clear_seconds_per_turn", &self.clear_seconds_per_turn)
            .field("clear_usd_per_session", &self.clear_usd_per_session)
            .field("clear_retry_seconds", &self.clear_retry_seconds)
            .field("git_writable", &self.git_writable)
            .field("sandbox", &self.sandbox)
            .field("approval", approval);
        shown.finish_non_exhaustive()
    }
}
