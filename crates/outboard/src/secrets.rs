//! Masks known secrets in what enters a session from elsewhere than its sandbox's tools, which mask their own.

use outboard_engine::{Answer, Inbound};
use outboard_models::ToolResult;
use outboard_providers::Providers;
use outboard_repo::Instructions;
use outboard_runtime::{SessionIds, SessionStore, from_store};
use outboard_sandbox::unstable::{
    Secrets, add_secret, is_credential_file, known_secrets, open_record, secrets_in_dir,
};
use outboard_sandbox::{Sandbox, SandboxConfig, Sandboxes};
use outboard_tools::unstable::mask_result;

use crate::{Agent, Error, agent::Settings, mcp::Servers, sandboxes::record_of};

pub(crate) fn of_backend(
    providers: &Providers,
    mcp: &Servers,
    database_url: Option<&str>,
    variable: &dyn Fn(&str) -> Option<String>,
) -> Secrets {
    let mut secrets = Secrets::default();
    providers.secrets().for_each(|provider| secrets.extend(provider));
    mcp.secrets().for_each(|server| secrets.extend(server));
    secrets.add_named("url", database_url.unwrap_or_default());
    let tokens = ["OUTBOARD_TOKEN", "E2B_API_KEY"].into_iter().filter_map(variable);
    tokens.for_each(|token| secrets.add(&token));
    secrets
}

/// The secrets of a stored session.
pub(crate) async fn load(
    store: &SessionStore,
    sandboxes: &Sandboxes,
    ids: &SessionIds,
) -> Result<Secrets, Error> {
    let settings = Settings::load(store, &ids.root).await?;
    // Not through `Sandboxes::get`, which would wait for a store that is down.
    let row = store.rows.sandbox(&ids.sandbox).await.map_err(from_store)?;
    let record = record_of(&row.ok_or_else(|| Error::not_found("session", &ids.id))?)?;
    let mut secrets = of_session(&settings.agent, &open_record(sandboxes, &record));
    secrets.extend(&secrets_in_dir(record.config()).await);
    Ok(secrets)
}

/// The secrets of a session that has no sandbox yet.
pub(crate) async fn of_new_session(
    of_backend: &Secrets,
    agent: &Agent,
    sandbox: &SandboxConfig,
) -> Secrets {
    let mut secrets = of_backend.clone();
    let env = sandbox.env.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    env.chain(repo_credentials(agent)).for_each(|(name, value)| secrets.add_named(name, value));
    secrets.extend(&secrets_in_dir(sandbox).await);
    secrets
}

pub(crate) fn of_session(agent: &Agent, sandbox: &Sandbox) -> Secrets {
    add_repo_credentials(agent, sandbox);
    known_secrets(sandbox)
}

/// The sandbox is never given them, but its files may hold them all the same.
pub(crate) fn add_repo_credentials(agent: &Agent, sandbox: &Sandbox) {
    repo_credentials(agent).for_each(|(name, value)| add_secret(sandbox, name, value));
}

fn repo_credentials(agent: &Agent) -> impl Iterator<Item = (&str, &str)> {
    agent.repo.iter().flat_map(|repo| {
        // A token may be `user:password`.
        let token = repo.token.as_deref().and_then(|token| token.rsplit(':').next());
        [("url", repo.url.as_str()), ("token", token.unwrap_or_default())]
    })
}

pub(crate) fn mask_inbound(secrets: &Secrets, item: &mut Inbound) {
    match item {
        Inbound::Message { text, .. }
        | Inbound::Answer { answer: Answer::Deny { reason: Some(text) }, .. } => {
            *text = secrets.mask(text).into_owned();
        }
        Inbound::Answer { answer: Answer::Result(result), .. } => mask_output(secrets, result),
        _ => {}
    }
}

pub(crate) fn mask_output(secrets: &Secrets, result: &mut ToolResult) {
    result.output = mask_result(secrets, std::mem::take(&mut result.output));
}

/// Instructions can import any file of the project, `.env` too.
pub(crate) fn mask_instructions(mut secrets: Secrets, files: &mut [Instructions]) {
    for file in &*files {
        let name = file.key.rsplit('/').next().unwrap_or_default();
        if is_credential_file(name) {
            secrets.add_file(name, &file.text);
        }
    }
    files.iter_mut().for_each(|file| file.text = secrets.mask(&file.text).into_owned());
}
