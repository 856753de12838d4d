//! Changing a session's labels and settings.

use std::collections::BTreeMap;
use std::sync::Arc;

use outboard_sandbox::SandboxUpdate;
use outboard_store::{Change, Status};

use crate::agent::Settings;
use crate::backend::Backend;
use crate::info::with_subagents;
use crate::labels;
use crate::{Agent, Error, SessionUpdate};
use outboard_runtime::from_store;
use outboard_runtime::{Functions, Summary};

pub(super) async fn update(
    backend: &Arc<Backend>,
    id: &str,
    update: SessionUpdate,
    functions: &Functions,
) -> Result<(), Error> {
    let SessionUpdate {
        title,
        metadata: new_labels,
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
        ..
    } = update;
    sandbox.git_writable = git_writable.or(sandbox.git_writable);
    sandbox.env.get_or_insert_default().extend(env);
    sandbox.env.take_if(|env| env.is_empty());
    let changes_sandbox = sandbox != SandboxUpdate::default();
    let _lock = backend.plugins.tools.locks.take(format!("update {id}")).await;
    let row = backend.store().session(id).await?;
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
    for (key, value) in new_labels {
        match value {
            Some(value) => metadata.insert(key, value),
            None => metadata.remove(&key),
        };
    }
    let title = title.or(row.title.clone());
    labels::check(title.as_deref(), &metadata)?;
    let mut changes = vec![Change::SetLabels {
        session: row.id.clone(),
        title,
        metadata: metadata.into_iter().collect(),
    }];

    if changes_settings {
        let mut settings = Settings::load(backend.store(), id).await?;
        if let Some(old) = &mut settings.agent.limits {
            old.steps_per_turn = old.steps_per_turn.filter(|_| !clear_steps_per_turn);
            old.seconds_per_turn = old.seconds_per_turn.filter(|_| !clear_seconds_per_turn);
            old.usd_per_session = old.usd_per_session.filter(|_| !clear_usd_per_session);
            old.retry_seconds = old.retry_seconds.filter(|_| !clear_retry_seconds);
        }
        let mut rules = Agent::default();
        (rules.limits, rules.approval) = (limits, Some(approval));
        settings.agent = settings.agent.with(rules)?;
        if let Some(token) = repo_token {
            let repo = settings
                .agent
                .repo
                .ok_or_else(|| Error::invalid("the session has no `repo` to set a token for"))?;
            let repo = repo.redacted().token(token);
            outboard_repo::validate(&repo)?;
            settings.agent.repo = Some(repo);
        }
        settings.check()?;
        if let Ok(model) = backend.providers().resolve(Some(&Summary::parse(&row.summary).model)) {
            settings.check_model(&model)?;
        }
        changes
            .push(Change::SaveSettings { session: row.id.clone(), settings: settings.to_json()? });
    }

    let lease = backend.store().placement.claim(&row.sandbox).await.map_err(from_store)?;
    if changes_sandbox {
        backend.sandboxes().get(&row.sandbox).await?.update(sandbox).await?;
    }
    backend.store().write(Some(lease), changes).await?;
    if changes_rules {
        // Before the rows are read: a runner that leaves later may wait although its row did not say so.
        let live = backend.mailboxes().live();
        for member in with_subagents(backend.store(), &row).await? {
            if member.status == Status::Waiting || live.contains(&member.id) {
                // One that can't be told now reads the new settings when it is next loaded.
                let _ = backend.mailboxes().reload_settings(&member.id, functions.clone()).await;
            }
        }
    }
    Ok(())
}
