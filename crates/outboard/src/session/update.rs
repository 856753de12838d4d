//! Changing a session's labels and settings.

use std::collections::BTreeMap;

use outboard_runtime::{Summary, from_store};
use outboard_sandbox::SandboxUpdate;
use outboard_store::{Change, Status};

use super::Session;
use crate::info::{check_labels, with_subagents};
use crate::{Agent, Error, SessionUpdate, agent::Settings};

impl Session {
    /// Changes its title, labels or settings.
    pub async fn update(&self, update: SessionUpdate) -> Result<(), Error> {
        let (backend, id, mut sandbox) = (&self.backend, self.id(), update.sandbox);
        sandbox.git_writable = update.git_writable.or(sandbox.git_writable);
        sandbox.env.get_or_insert_default().extend(update.env);
        sandbox.env.take_if(|env| env.is_empty());
        let changes_sandbox = sandbox != SandboxUpdate::default();
        let _lock = backend.services.locks.take(format!("update {id}")).await;
        let row = backend.store.session(id).await?;
        let changes_rules = update.limits.is_some()
            || update.clear_steps_per_turn
            || update.clear_seconds_per_turn
            || update.clear_usd_per_session
            || update.clear_retry_seconds
            || !update.approval.is_empty();
        let changes_settings = changes_rules || update.repo_token.is_some();
        if row.parent.is_some() && (changes_settings || changes_sandbox) {
            let message = "a subagent has the settings of its root; change those of";
            return Err(Error::invalid(format!("{message} {}", row.root)));
        }

        let mut metadata: BTreeMap<_, _> = row.metadata.iter().cloned().collect();
        for (key, value) in update.metadata {
            match value {
                Some(value) => metadata.insert(key, value),
                None => metadata.remove(&key),
            };
        }
        let title = update.title.or(row.title.clone());
        check_labels(title.as_deref(), &metadata)?;
        let metadata = metadata.into_iter().collect();
        let mut changes = vec![Change::SetLabels { session: row.id.clone(), title, metadata }];

        if changes_settings {
            let mut settings = Settings::load(&backend.store, id).await?;
            if let Some(old) = &mut settings.agent.limits {
                old.steps_per_turn = old.steps_per_turn.filter(|_| !update.clear_steps_per_turn);
                old.seconds_per_turn =
                    old.seconds_per_turn.filter(|_| !update.clear_seconds_per_turn);
                old.usd_per_session = old.usd_per_session.filter(|_| !update.clear_usd_per_session);
                old.retry_seconds = old.retry_seconds.filter(|_| !update.clear_retry_seconds);
            }
            let mut rules = Agent::default();
            (rules.limits, rules.approval) = (update.limits, Some(update.approval));
            settings.agent = settings.agent.with(rules)?;
            if let Some(token) = update.repo_token {
                let no_repo = || Error::invalid("the session has no `repo` to set a token for");
                let repo = settings.agent.repo.ok_or_else(no_repo)?.redacted().token(token);
                outboard_repo::validate(&repo)?;
                settings.agent.repo = Some(repo);
            }
            settings.check()?;
            let model = Summary::parse(&row.summary).model;
            if let Ok(model) = backend.services.providers.resolve(Some(&model)) {
                settings.check_model(&model)?;
            }
            changes
                .push(Change::SaveSettings { session: id.into(), settings: settings.to_json()? });
        }

        let lease = backend.store.placement.claim(&row.sandbox).await.map_err(from_store)?;
        if changes_sandbox {
            backend.services.sandboxes.get(&row.sandbox).await?.update(sandbox).await?;
        }
        backend.store.write(Some(lease), changes).await?;
        if changes_rules {
            // Before the rows are read: a runner that leaves later may wait although its row did not say so.
            let live = backend.mailboxes().live();
            for member in with_subagents(&backend.store, &row).await? {
                if member.status == Status::Waiting || live.contains(&member.id) {
                    // One that can't be told now reads the new settings when it is next loaded.
                    let _ = backend
                        .mailboxes()
                        .reload_settings(&member.id, self.functions.clone())
                        .await;
                }
            }
        }
        Ok(())
    }
}
