use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use outboard_cluster::Node;
use outboard_providers::Providers;
use outboard_repo::Workspaces;
use outboard_runtime::{Placement, SessionStore, Shutdown, SingleNode, from_store};
use outboard_sandbox::driver::{Context, Driver};
use outboard_sandbox::unstable::{
    COPY_NAME, with_database, with_provisioner, with_records, with_secrets,
};
use outboard_sandbox::{
    Kind, KubernetesSettings, Progress, SandboxConfig, Sandboxes, SandboxesBuilder,
};
use outboard_store::{SqliteStore, Store};

use crate::backend::{Backend, Services};
use crate::harness::{Fx, HarnessKind};
use crate::sandboxes::{OnProgress, SandboxRecords};
use crate::secrets;
use crate::{Agent, Error, Hooks, McpSettings, ModelSettings, Outboard, ProviderSettings, Tool};
use crate::{StoreCopy, agent::Settings, cluster, list::LiveLists, mcp::Servers, tool::tools_in};

/// The settings of an [`Outboard`].
#[must_use]
pub struct Builder {
    data_dir: PathBuf,
    database_url: Option<String>,
    variables: Option<BTreeMap<String, String>>,
    default_model: Option<String>,
    providers: BTreeMap<String, ProviderSettings>,
    models: BTreeMap<String, ModelSettings>,
    model_timeout: Duration,
    agents: BTreeMap<String, Agent>,
    functions: Vec<Tool>,
    hooks: Hooks,
    mcp: BTreeMap<String, McpSettings>,
    sandboxes: SandboxesBuilder,
    port_url_template: Option<String>,
    fx_module: Option<PathBuf>,
    kubernetes: KubernetesSettings,
    on_progress: Option<OnProgress>,
}

impl Outboard {
    /// Opens the data folder, making it if need be. Keys are read from the environment.
    pub async fn open(data_dir: impl Into<PathBuf>) -> Result<Self, Error> {
        Self::builder(data_dir).open().await
    }

    /// Like [`Self::open`], with more settings.
    pub fn builder(data_dir: impl Into<PathBuf>) -> Builder {
        let data_dir = data_dir.into();
        let data_dir = std::path::absolute(&data_dir).unwrap_or(data_dir);
        Builder {
            sandboxes: Sandboxes::builder(&data_dir),
            data_dir,
            database_url: None,
            variables: None,
            default_model: None,
            providers: BTreeMap::new(),
            models: BTreeMap::new(),
            model_timeout: Duration::from_secs(300),
            agents: BTreeMap::new(),
            functions: Vec::new(),
            hooks: Hooks::new(),
            mcp: BTreeMap::new(),
            port_url_template: None,
            fx_module: None,
            kubernetes: KubernetesSettings::default(),
            on_progress: None,
        }
    }
}

impl Builder {
    /// Reads providers' keys and addresses from these alone, and not from the process's environment.
    /// Sandbox kinds read theirs, such as `DOCKER_HOST`, from these first. It adds to an earlier call.
    pub fn variables(
        mut self,
        variables: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        let variables = variables.into_iter().map(|(name, value)| (name.into(), value.into()));
        self.variables.get_or_insert_default().extend(variables);
        self
    }

    /// Keeps sessions in PostgreSQL, which backends on several machines can share, and not in the
    /// data folder. `OUTBOARD_DATABASE_URL` takes precedence. It needs the feature `postgres`.
    pub fn database_url(self, url: impl Into<String>) -> Self {
        Self { database_url: Some(url.into()), ..self }
    }

    /// Sets the model of agents that name none. `OUTBOARD_MODEL` takes precedence.
    pub fn default_model(self, model: impl Into<String>) -> Self {
        Self { default_model: Some(model.into()), ..self }
    }

    /// Adds a provider, whose models are then called `name/id`, or changes a preset.
    pub fn provider(mut self, name: impl Into<String>, settings: ProviderSettings) -> Self {
        self.providers.insert(name.into(), settings);
        self
    }

    /// Corrects or supplies the facts about the model called `provider/id`.
    pub fn model(mut self, name: impl Into<String>, settings: ModelSettings) -> Self {
        self.models.insert(name.into(), settings);
        self
    }

    /// Sets how long a provider may stay silent before the call is tried again; five minutes by default.
    pub fn model_timeout(self, silence: Duration) -> Self {
        Self { model_timeout: silence.min(Duration::from_secs(24 * 60 * 60)), ..self }
    }

    /// Adds an agent that sessions can start from by name.
    pub fn agent(mut self, name: impl Into<String>, agent: Agent) -> Self {
        self.agents.insert(name.into(), agent);
        self
    }

    /// Adds a tool that every new session gets, and that recovered sessions find again.
    pub fn tool(mut self, tool: Tool) -> Self {
        self.functions.push(tool);
        self
    }

    /// Runs your code before and after every tool call, and before every model request. It adds to an earlier call.
    ///
    /// Sessions of Claude Code and Codex are then refused, since hooks cannot see what those do.
    pub fn hooks(mut self, hooks: Hooks) -> Self {
        self.hooks.extend(hooks);
        self
    }

    /// Adds an MCP server, which agents then name in `mcp`. It needs the feature `mcp`.
    pub fn mcp(mut self, name: impl Into<String>, settings: McpSettings) -> Self {
        self.mcp.insert(name.into(), settings);
        self
    }

    /// Caps the sandboxes that are awake at once. Idle ones sleep first, and the rest queue.
    pub fn max_awake_sandboxes(self, count: usize) -> Self {
        Self { sandboxes: self.sandboxes.max_awake(count), ..self }
    }

    /// Sets the URL that is shown for a sandbox's port, for use behind a proxy of your own.
    pub fn port_url_template(self, template: impl Into<String>) -> Self {
        Self { port_url_template: Some(template.into()), ..self }
    }

    /// Sets the `fx-core.wasm` of the fx harness. `OUTBOARD_FX_MODULE` takes precedence.
    pub fn fx_module(self, path: impl Into<PathBuf>) -> Self {
        Self { fx_module: Some(path.into()), ..self }
    }

    /// Sets the kind of sandboxes that name none.
    pub fn default_sandbox(self, kind: Kind) -> Self {
        Self { sandboxes: self.sandboxes.default_kind(kind), ..self }
    }

    /// Adds a kind of sandbox, as [`SandboxesBuilder::driver`] does.
    pub fn driver<D: Driver>(
        self,
        kind: Kind,
        new: impl Fn(Arc<Context>) -> D + Send + Sync + 'static,
    ) -> Self {
        Self { sandboxes: self.sandboxes.driver(kind, new), ..self }
    }

    /// Sets where and how Kubernetes sandboxes run.
    pub fn kubernetes(self, kubernetes: KubernetesSettings) -> Self {
        Self { kubernetes, ..self }
    }

    /// Keeps a file or folder, such as that of your config, out of every sandbox. The data folder always is.
    pub fn hide(self, path: impl Into<PathBuf>) -> Self {
        Self { sandboxes: self.sandboxes.hide(path), ..self }
    }

    /// Reports how a slow start of the sandbox with the given id is going, such as the pull of an image.
    pub fn on_sandbox_progress(
        self,
        listener: impl Fn(&str, Progress) + Send + Sync + 'static,
    ) -> Self {
        Self { on_progress: Some(Box::new(listener)), ..self }
    }

    /// Checks the providers, models and agents now, rather than at their first use.
    ///
    /// It reads neither the disk nor the environment, so a missing key or folder is not an error here.
    pub fn validate(&self) -> Result<(), Error> {
        let sandboxes = self.check_sandbox_settings()?;
        let (configured, models) = (self.providers.clone(), self.models.clone());
        let providers = Providers::new(configured, models, None, self.model_timeout, &|_| None)?;
        self.default_model.iter().try_for_each(|name| providers.check_name(name))?;
        let servers = Servers::new(&self.mcp, &|_| None)?;
        self.agents.values().try_for_each(|agent| {
            agent.mcp.iter().flatten().try_for_each(|name| servers.find(name).map(drop))?;
            agent.sandbox.iter().try_for_each(|sandbox| sandboxes.validate(sandbox))?;
            for (field, model) in [("model", &agent.model), ("vision_model", &agent.vision_model)] {
                let in_field = |error| Error::invalid(format!("`{field}`: {error}"));
                model.iter().try_for_each(|name| providers.check_name(name)).map_err(in_field)?;
            }
            agent.repo.iter().try_for_each(outboard_repo::validate)?;
            let harness = HarnessKind::of(agent);
            self.hooks.check_mode(harness.mode())?;
            if let Some((program, kind)) =
                harness.program().zip(agent.sandbox.as_ref().and_then(|it| it.kind))
            {
                program.check_kind(kind, &sandboxes)?;
            }
            let shared = self.functions.iter().filter(|_| harness.program().is_none());
            let functions = shared.chain(tools_in(&agent.functions));
            let functions = functions.map(|tool| (tool.spec.name.clone(), tool.safety)).collect();
            let settings = Settings { agent: agent.clone(), functions, ..Settings::default() };
            if agent.client_tools.is_some() {
                settings.tool_specs(&[], &[])?;
            }
            settings.check()
        })
    }

    /// Returns sandboxes with the registered drivers, against which agents can be checked.
    fn check_sandbox_settings(&self) -> Result<Sandboxes, Error> {
        self.port_url_template.as_deref().map_or(Ok(()), check_template)?;
        self.kubernetes.validate()?;
        let sandboxes = self.sandboxes.clone().build();
        // This refuses a default kind that does not exist.
        sandboxes.validate(&SandboxConfig::new())?;
        Ok(sandboxes)
    }

    /// Copies the data folder's SQLite store into the empty database of [`Self::database_url`].
    ///
    /// No backend may have either open. It copies everything or nothing. Afterwards the data
    /// folder can be used only with a database, until its file `moved` is deleted.
    pub async fn copy_store(self) -> Result<StoreCopy, Error> {
        let url = self.chosen_database().ok_or_else(|| {
            Error::invalid("there is no database to copy to; set OUTBOARD_DATABASE_URL")
        })?;
        let copy_name = variable_of(&self.variables, COPY_NAME).unwrap_or_default();
        cluster::copy_store(self.data_dir, &url, self.sandboxes.variable(COPY_NAME, copy_name))
            .await
    }

    fn chosen_database(&self) -> Option<String> {
        variable_of(&self.variables, "OUTBOARD_DATABASE_URL").or_else(|| self.database_url.clone())
    }

    /// Opens the data folder. Nothing is resumed until [`Outboard::recover`] is called.
    pub async fn open(self) -> Result<Outboard, Error> {
        self.check_sandbox_settings()?;
        let database_url = self.chosen_database();
        let variable = |name: &str| variable_of(&self.variables, name);
        let default_model = variable("OUTBOARD_MODEL").or(self.default_model);
        let mcp = Servers::new(&self.mcp, &variable)?;
        let vision_model = variable("OUTBOARD_VISION_MODEL");
        let path = variable("PATH").unwrap_or_default();
        let fx = Fx::new(variable("OUTBOARD_FX_MODULE").map(Into::into).or(self.fx_module));
        let (configured, models, timeout) = (self.providers, self.models, self.model_timeout);
        let providers = Providers::new(configured, models, default_model, timeout, &variable)?;
        let secrets = secrets::of_backend(&providers, &mcp, database_url.as_deref(), &variable);

        let data_dir = std::path::absolute(&self.data_dir).map_err(|cause| {
            Error::invalid(format!("{:?} can't be the data folder: {cause}", self.data_dir))
        })?;
        if database_url.is_some() && SqliteStore::is_in(&data_dir) {
            tracing::warn!(
                "the sessions in the data folder's outboard.db are not in the database; run \
                 `outboard store copy` while that is empty, or move the file away"
            );
        }
        let store = match database_url {
            Some(url) => cluster::open_store(url.trim()).await?,
            None => open_sqlite(data_dir.clone()).await?,
        };
        let node = Node::join(&store, &data_dir).await?;

        let placement: Arc<dyn Placement> = match &node {
            Some(node) => node.clone(),
            None => Arc::new(SingleNode(store.clone())),
        };
        let (store, workspaces) = (SessionStore::new(store, placement), Workspaces::new(&data_dir));
        let records = SandboxRecords::new(store.clone(), workspaces.clone(), self.on_progress);
        let sandboxes = with_records(self.sandboxes, records.clone());
        let sandboxes = with_database(sandboxes, cluster::database_of(&*store.rows).await?);
        let sandboxes = with_secrets(sandboxes, secrets.clone());
        let mut sandboxes = with_provisioner(sandboxes, records.clone())
            .observer(records.clone())
            .label(store.rows.id())
            .kubernetes(self.kubernetes);
        if let Some(template) = self.port_url_template {
            sandboxes = sandboxes.port_url_template(template);
        }
        for (name, value) in self.variables.into_iter().flatten() {
            sandboxes = sandboxes.variable(name, value);
        }
        let (sandboxes, providers) = (Arc::new(sandboxes.build()), Arc::new(providers));

        let (shutdown, hooks) = (Shutdown::default(), Arc::new(self.hooks));
        let programs = Arc::new(outboard_harness_cli::Services {
            sandboxes: Sandboxes::clone(&sandboxes),
            providers: providers.clone(),
            shutdown: shutdown.clone(),
        });
        let services = Arc::new(Services {
            store: store.clone(),
            sandboxes: sandboxes.clone(),
            workspaces,
            providers: providers.clone(),
            secrets,
            functions: self.functions,
            mcp,
            locks: Default::default(),
            hooks: hooks.clone(),
            programs,
            fx,
        });
        let live_lists = LiveLists::start(&store, &shutdown);
        let runtime =
            outboard_runtime::start(store.clone(), shutdown, providers, services.clone(), hooks);
        let _ = records.runtime.set(Arc::downgrade(&runtime));
        node.iter().for_each(|node| {
            node.start(&runtime, Arc::downgrade(&sandboxes), live_lists.changed.clone())
        });
        let agents = self.agents;
        let backend = Backend {
            runtime,
            store,
            services,
            records,
            node,
            live_lists,
            agents,
            vision_model,
            path,
        };
        Ok(Outboard(Arc::new(backend)))
    }
}

fn variable_of(given: &Option<BTreeMap<String, String>>, name: &str) -> Option<String> {
    let value =
        given.as_ref().map_or_else(|| std::env::var(name).ok(), |all| all.get(name).cloned());
    value.filter(|value| !value.trim().is_empty())
}

async fn open_sqlite(folder: PathBuf) -> Result<Arc<dyn Store>, Error> {
    let opened = tokio::task::spawn_blocking(move || SqliteStore::open(&folder)).await;
    Ok(Arc::new(opened.map_err(|_| Error::closed())?.map_err(from_store)?))
}

fn check_template(template: &str) -> Result<(), Error> {
    const FIELDS: [&str; 4] = ["{host}", "{port}", "{sandbox}", "{sandbox_port}"];
    let rest = FIELDS.iter().fold(template.to_owned(), |rest, field| rest.replace(field, ""));
    if rest.contains(['{', '}']) {
        let message = format!("`port_url_template` can hold only {}", FIELDS.join(", "));
        return Err(Error::invalid(message));
    }
    Ok(())
}
