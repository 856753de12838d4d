//! Making a session: rows in the store, and nothing else.

use std::sync::Arc;

use outboard_engine::Setup;
use outboard_models::ToolList;
use outboard_repo::Prepared;
use outboard_runtime::{PendingSession, SessionIds, clock::now, from_store, title_from, to_stored};
use outboard_sandbox::driver::Workload;
use outboard_sandbox::unstable::{SandboxRecord, ownership};
use outboard_store::{self as store, Change, Lease};

use super::Session;
use super::message::{fingerprint, into_submission};
use crate::agent::{
    Settings, environment_notice, instructions_notice, system_prompt, take_sandbox,
};
use crate::backend::{Backend, Services};
use crate::idempotency::{self, Lookup};
use crate::sandboxes::{observation_of, row_of};
use crate::{Error, NewSession, executor::LoadedAgent, harness::HarnessKind};
use crate::{info::check_labels, input, secrets, tool::tools_in};

pub(crate) async fn create(backend: &Arc<Backend>, new: NewSession) -> Result<Session, Error> {
    let NewSession { base, agent, message, title, metadata, idempotency_key, .. } = new;
    check_labels(title.as_deref(), &metadata)?;
    let mut agent = match &base {
        None => agent,
        Some(name) => {
            let unknown =
                || input::unknown("agent", name, backend.agents.keys().map(String::as_str));
            backend.agents.get(name).ok_or_else(unknown)?.clone().with(agent)?
        }
    };
    let functions = std::mem::take(&mut agent.functions);
    let (services, harness) = (&backend.services, HarnessKind::of(&agent));
    let Services { providers, sandboxes, fx, .. } = &**services;

    let key = match idempotency_key.or_else(|| message.as_ref()?.idempotency_key.clone()) {
        None => None,
        Some(key) => {
            let first = message.as_ref().map(fingerprint);
            let request = serde_json::to_vec(&("create", &agent, first, &title, &metadata));
            let request = request.map_err(|cause| Error::invalid(cause.to_string()))?;
            match idempotency::look_up(backend, &key, &[&request]).await? {
                Lookup::New(key) => Some(key),
                Lookup::Done(id) => {
                    let row = backend.store.session(&String::from_utf8_lossy(&id)).await?;
                    return Ok(Session::new(backend, SessionIds::of(&row), functions, 0));
                }
            }
        }
    };

    providers.learn_window(&providers.resolve(agent.model.as_deref())?).await;
    let model = providers.resolve(agent.model.as_deref())?;
    let mut sandbox = sandboxes.checked(take_sandbox(&mut agent)?)?;
    let profile = sandboxes.profile(sandbox.kind.unwrap_or_default());
    if agent.repo.is_some() {
        sandbox = profile.sized_for(sandbox, Workload::Project);
    }
    if sandbox.browser == Some(true) {
        sandbox = profile.sized_for(sandbox, Workload::LargeProgram);
    }
    services.hooks.check_mode(harness.mode())?;
    let takes_tools = match harness {
        HarnessKind::Native => true,
        HarnessKind::Fx => Box::pin(fx.adapt(&mut agent)).await?,
        HarnessKind::Program(_) => false,
    };
    let program = harness.program();
    if let Some(program) = program {
        sandbox = program.configure_sandbox(sandbox, sandboxes, &backend.path)?;
    }
    // The values of `env` are kept in the sandbox's record alone.
    (agent.model, agent.sandbox) = (Some(model.name()), Some(sandbox.redacted()));

    let is_own = |name: &str| tools_in(&functions).any(|own| own.spec.name == name);
    let shared =
        services.functions.iter().filter(|shared| takes_tools && !is_own(&shared.spec.name));
    let offered: Vec<_> = shared.chain(tools_in(&functions)).cloned().collect();
    let rules = offered.iter().map(|tool| (tool.spec.name.clone(), tool.safety)).collect();
    let mcp = match agent.mcp.as_deref().filter(|_| program.is_none()) {
        Some(servers) => Box::pin(services.mcp.offer(servers)).await?,
        None => Default::default(),
    };
    let mut settings =
        Settings { agent, functions: rules, mcp: mcp.targets, ..Settings::default() };
    let tools = settings.tool_specs(&offered, &mcp.specs)?;
    settings.check()?;
    settings.check_model(&model)?;
    settings.choose_vision_model(providers, backend.vision_model.as_ref(), &model)?;
    let secrets = secrets::of_new_session(&services.secrets, &settings.agent, &sandbox).await;
    let message = message.map(|mut message| {
        message.text = secrets.mask(&message.text).into_owned();
        message
    });
    let title = title.or_else(|| title_from(&message.as_ref()?.text));
    let message = match message {
        Some(message) => {
            if let Some(name) = &message.model {
                settings.check_model(&providers.resolve(Some(name))?)?;
            }
            Some(into_submission(message, backend).await?)
        }
        None => None,
    };

    let agent = &settings.agent;
    let prepared = services.workspaces.prepare(agent.repo.as_ref(), sandbox.dir.as_deref());
    let Prepared { origin, mut instructions, warnings, .. } = Box::pin(prepared).await?;
    secrets::mask_instructions(secrets.clone(), &mut instructions);
    let environment =
        agent.uses_sandbox().then(|| environment_notice(&sandbox, profile, agent.repo.is_some()));
    let instructions = instructions.into_iter().map(instructions_notice);
    let notices = environment.into_iter().chain(mcp.notices).chain(instructions).collect();
    let system = system_prompt(agent, !tools.is_empty() || settings.has_mcp(), false);
    let mut setup = Setup { system, tools, model, effort: agent.effort, notices };
    if matches!(harness, HarnessKind::Fx) {
        fx.check(&setup, takes_tools)?;
    }
    if program.is_some() {
        // It has its own prompt and tools, and reads the repository's instructions itself.
        let place = environment_notice(&sandbox, profile, agent.repo.is_some()).text;
        let system = format!("{place}\n\n{}", agent.instructions.as_deref().unwrap_or_default());
        setup = Setup { system, tools: ToolList::default(), notices: Vec::new(), ..setup };
    }
    setup.system = secrets.mask(&setup.system).into_owned();
    let mut record = SandboxRecord::new(sandbox);
    if !origin.is_empty() {
        record = record.with_seed(serde_json::from_str(&to_stored(&origin)).unwrap_or_default());
    }
    settings.origin = origin;

    let ids = SessionIds::new_root(record.id());
    let row = root_row(&ids, title, metadata.into_iter().collect(), &settings)?;
    ownership(sandboxes).mark(&mut record);
    let mut sandbox_row = row_of(&record, None)?;
    backend.store.placement.place(&mut sandbox_row).await.map_err(from_store)?;
    let mut changes = vec![Change::CreateSandbox(sandbox_row), row];
    changes.extend(key.as_ref().map(|key| key.insert(Some(&ids.id))));
    let lease = Lease::first(record.id());
    let warnings = warnings.into_iter().map(observation_of).chain(mcp.warnings).collect();
    let agent = Arc::new(LoadedAgent { services: services.clone(), settings: settings.into() });
    let session = PendingSession { ids: ids.clone(), agent, setup, lease, changes, key, warnings };
    backend.mailboxes().create(session, message, functions.clone()).await?;
    Ok(Session::new(backend, ids, functions, 0))
}

pub(super) fn root_row(
    ids: &SessionIds,
    title: Option<String>,
    metadata: Vec<(String, String)>,
    settings: &Settings,
) -> Result<Change, Error> {
    let SessionIds { id, root, sandbox, .. } = ids.clone();
    let (settings, at) = (Some(settings.to_json()?), now().0);
    let row = store::NewSession { id, parent: None, root, sandbox, title, metadata, settings, at };
    Ok(Change::CreateSession(row))
}
