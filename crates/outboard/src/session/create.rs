//! Making a session: rows in the store, and nothing else.

use std::sync::Arc;

use outboard_engine::Setup;
use outboard_models::ToolList;
use outboard_repo::Prepared;
use outboard_sandbox::driver::Workload;
use outboard_sandbox::unstable::{SandboxRecord, ownership};
use outboard_store::{self as store, Change, Lease};

use super::Session;
use super::message::{fingerprint, into_submission};
use crate::agent::{
    Settings, environment_notice, instructions_notice, system_prompt, take_sandbox,
};
use crate::backend::Backend;
use crate::harness::HarnessKind;
use crate::idempotency::{self, Lookup};
use crate::sandboxes::{observation_of, row_of};
use crate::tool::tools_in;
use crate::{Error, NewSession, input, labels, secrets};
use outboard_runtime::{PendingSession, SessionIds, clock::now, from_store, title_from, to_stored};

pub(crate) async fn create(backend: &Arc<Backend>, new: NewSession) -> Result<Session, Error> {
    let NewSession { base, agent, message, title, metadata, idempotency_key, .. } = new;
    labels::check(title.as_deref(), &metadata)?;
    let mut agent = match &base {
        None => agent,
        Some(name) => {
            let unknown =
                || input::unknown("agent", name, backend.agents.keys().map(String::as_str));
            backend.agents.get(name).ok_or_else(unknown)?.clone().with(agent)?
        }
    };
    let functions = std::mem::take(&mut agent.functions);
    let (services, harnesses, harness) =
        (&backend.plugins.tools, &backend.plugins.harnesses, HarnessKind::of(&agent));

    let ticket = match idempotency_key
        .as_ref()
        .or(message.as_ref().and_then(|first| first.idempotency_key.as_ref()))
    {
        None => None,
        Some(key) => {
            let first = message.as_ref().map(fingerprint);
            let request = serde_json::to_vec(&("create", &agent, first, &title, &metadata));
            match idempotency::look_up(
                backend,
                key,
                &[&request.map_err(|e| Error::invalid(e.to_string()))?],
            )
            .await?
            {
                Lookup::New(ticket) => Some(ticket),
                Lookup::Done(id) => {
                    let row = backend.store().session(&String::from_utf8_lossy(&id)).await?;
                    return Ok(Session::new(backend.clone(), SessionIds::of(&row), functions, 0));
                }
            }
        }
    };

    backend.providers().learn_window(&backend.providers().resolve(agent.model.as_deref())?).await;
    let model = backend.providers().resolve(agent.model.as_deref())?;
    let mut sandbox = backend.sandboxes().checked(take_sandbox(&mut agent)?)?;
    let profile = backend.sandboxes().profile(sandbox.kind.unwrap_or_default());
    if agent.repo.is_some() {
        sandbox = profile.sized_for(sandbox, Workload::Project);
    }
    if sandbox.browser == Some(true) {
        sandbox = profile.sized_for(sandbox, Workload::LargeProgram);
    }
    backend.plugins.hooks.check_mode(harness.mode())?;
    let takes_tools = match harness {
        HarnessKind::Native => true,
        HarnessKind::Fx => Box::pin(harnesses.fx.adapt(&mut agent)).await?,
        HarnessKind::Program(_) => false,
    };
    let program = harness.program();
    if let Some(program) = program {
        sandbox = program.equip(sandbox, backend.sandboxes(), &harnesses.path)?;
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
    settings.choose_vision_model(backend.providers(), backend.vision_model.as_ref(), &model)?;
    let secrets = secrets::of_new_session(&services.secrets, &settings.agent, &sandbox).await;
    let message = message.map(|mut message| {
        message.text = secrets.mask(&message.text).into_owned();
        message
    });
    let title = title.or_else(|| title_from(&message.as_ref()?.text));
    let message = match message {
        Some(message) => {
            if let Some(name) = &message.model {
                settings.check_model(&backend.providers().resolve(Some(name))?)?;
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
    let mut setup = Setup {
        system: system_prompt(agent, !tools.is_empty() || settings.has_mcp(), false),
        tools,
        model,
        effort: agent.effort,
        notices: environment
            .into_iter()
            .chain(mcp.notices)
            .chain(instructions.into_iter().map(instructions_notice))
            .collect(),
    };
    if matches!(harness, HarnessKind::Fx) {
        harnesses.fx.check(&setup, takes_tools)?;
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
    ownership(backend.sandboxes()).mark(&mut record);
    let mut sandbox_row = row_of(&record, None)?;
    backend.store().placement.place(&mut sandbox_row).await.map_err(from_store)?;
    let mut changes = vec![Change::CreateSandbox(sandbox_row), row];
    changes.extend(ticket.as_ref().map(|ticket| ticket.insert(Some(&ids.id))));
    let lease = Lease::first(record.id());
    let warnings = warnings.into_iter().map(observation_of).chain(mcp.warnings).collect();
    let agent = backend.plugins.clone().configure(settings);
    let session =
        PendingSession { ids: ids.clone(), agent, setup, lease, changes, ticket, warnings };
    backend.mailboxes().create(session, message, functions.clone()).await?;
    Ok(Session::new(backend.clone(), ids, functions, 0))
}

pub(super) fn root_row(
    ids: &SessionIds,
    title: Option<String>,
    metadata: Vec<(String, String)>,
    settings: &Settings,
) -> Result<Change, Error> {
    let SessionIds { id, root, sandbox, .. } = ids.clone();
    let settings = Some(settings.to_json()?);
    Ok(Change::CreateSession(store::NewSession {
        id,
        parent: None,
        root,
        sandbox,
        title,
        metadata,
        settings,
        at: now().0,
    }))
}
