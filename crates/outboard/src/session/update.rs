//! Changing a session's labels and settings.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use outboard_sandbox::SandboxUpdate;
use outboard_store::{Change, Status, Write};

use super::describe;
use super::info::family;
use crate::backend::Backend;
use crate::error::from_store;
use crate::runtime::{Mail, Summary};
use crate::sandboxes::from_repo;
use crate::{Agent, Approval, Error, Limits, Tool};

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
    /// Sets the title.
    #[must_use]
    pub fn title(self, title: impl Into<String>) -> Self {
        Self { title: Some(title.into()), ..self }
    }

    /// Sets a label.
    #[must_use]
    pub fn metadata(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.metadata.insert(key.into(), Some(value.into()));
        self
    }

    /// Sets limits.
    #[must_use]
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits: Some(limits), ..self }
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

    /// Replaces the repository's token.
    #[must_use]
    pub fn repo_token(self, token: impl Into<String>) -> Self {
        Self { repo_token: Some(token.into()), ..self }
    }

    /// Sets a variable.
    #[must_use]
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.env.insert(name.into(), Some(value.into()));
        self
    }

    /// Lets the agent commit in the sandbox's `dir`, or no longer.
    #[must_use]
    pub fn git_writable(self, is_writable: bool) -> Self {
        Self { git_writable: Some(is_writable), ..self }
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

pub(super) async fn update(
    backend: &Arc<Backend>,
    id: &str,
    update: SessionUpdate,
    functions: &[Tool],
) -> Result<(), Error> {
    let SessionUpdate {
        title,
        metadata: labels,
        limits,
        clear_steps_per_turn,
        clear_seconds_per_turn,
        clear_usd_per_session,
        clear_retry_seconds,
        approval,
        repo_token,
        env,
        git_writable,
        mut sandbox,
    } = update;
    sandbox.git_writable = git_writable.or(sandbox.git_writable);
    sandbox.env.get_or_insert_default().extend(env);
    sandbox.env.take_if(|env| env.is_empty());
    let changes_sandbox = sandbox != SandboxUpdate::default();
    let _lock = backend.locks.take(format!("update {id}")).await;
    let row = backend.row(id).await?;
    let changes_rules = limits.is_some()
        || clear_steps_per_turn
        || clear_seconds_per_turn
        || clear_usd_per_session
        || clear_retry_seconds
        || !approval.is_empty();
    let changes_settings = changes_rules || repo_token.is_some();
    if row.parent.is_some() && (changes_settings || changes_sandbox) {
        return Err(Error::invalid(format!(
            "a subagent has the settings of its root; change those of {}",
            row.root
        )));
    }

    let mut metadata: BTreeMap<_, _> = row.metadata.iter().cloned().collect();
    for (key, value) in labels {
        match value {
            Some(value) => metadata.insert(key, value),
            None => metadata.remove(&key),
        };
    }
    let title = title.or(row.title.clone());
    describe::check(title.as_deref(), &metadata)?;
    let mut changes = vec![Change::SetLabels {
        session: row.id.clone(),
        title,
        metadata: metadata.into_iter().collect(),
    }];

    if changes_settings {
        let mut settings = backend.settings(id).await?;
        if let Some(old) = &mut settings.agent.limits {
            old.steps_per_turn = old.steps_per_turn.filter(|_| !clear_steps_per_turn);
            old.seconds_per_turn = old.seconds_per_turn.filter(|_| !clear_seconds_per_turn);
            old.usd_per_session = old.usd_per_session.filter(|_| !clear_usd_per_session);
            old.retry_seconds = old.retry_seconds.filter(|_| !clear_retry_seconds);
        }
        settings.agent =
            settings.agent.with(Agent { limits, approval: Some(approval), ..Agent::default() })?;
        if let Some(token) = repo_token {
            let repo = settings
                .agent
                .repo
                .ok_or_else(|| Error::invalid("the session has no `repo` to set a token for"))?;
            let repo = repo.redacted().token(token);
            outboard_repo::validate(&repo).map_err(from_repo)?;
            settings.agent.repo = Some(repo);
        }
        settings.check()?;
        if let Ok(model) = backend.providers.resolve(Some(&Summary::parse(&row.summary).model)) {
            settings.check_model(&model)?;
        }
        changes
            .push(Change::SaveSettings { session: row.id.clone(), settings: settings.to_json()? });
    }

    let lease = backend.claim(&row.sandbox).await.map_err(from_store)?;
    if changes_sandbox {
        backend.sandboxes.get(&row.sandbox).await?.update(sandbox).await?;
    }
    backend.store.write(Write::fenced(lease, changes)).await.map_err(from_store)?;
    if changes_rules {
        // Before the rows are read: a runner that leaves later may wait although its row did not say so.
        let live = backend.runners.live();
        for member in family(backend, &row).await? {
            if member.status == Status::Waiting || live.contains(&member.id) {
                // One that can't be told now reads the new settings when it is next loaded.
                let _ = backend
                    .mail(&member.id, None, |ack| Mail::Refresh {
                        functions: functions.to_vec(),
                        ack,
                    })
                    .await;
            }
        }
    }
    Ok(())
}
