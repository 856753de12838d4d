//! A backend for one test, and ways to do to it what the world does.

use std::{
    any::Any, collections::BTreeMap, panic::AssertUnwindSafe, path::Path, sync::Arc, time::Duration,
};

use async_trait::async_trait;
use futures_util::FutureExt;
use outboard_sandbox::{
    Error, Observer, Result, Sandbox, SandboxConfig, SandboxEvent, Sandboxes, SandboxesBuilder,
    State, unstable::with_records,
};
use parking_lot::Mutex;
use tempfile::TempDir;

use crate::table::Table;

/// Far longer than anything takes, even on a loaded machine.
const PATIENCE: Duration = Duration::from_secs(180);

/// Shell text that waits until the test writes the file `go`.
pub(crate) const GATE: &str = "until [ -e go ]; do sleep .05; done";

/// A kind of sandbox, and what it takes to reach it.
pub(crate) struct Place {
    config: SandboxConfig,
    variables: BTreeMap<String, String>,
    label: Option<String>,
    kept: Vec<Box<dyn Any>>,
}

pub(crate) struct Rig {
    place: Place,
    data: TempDir,
    /// Every backend that the test has made, the current one last.
    backends: Mutex<Vec<Sandboxes>>,
    /// Records in memory, for tests that reach into them.
    pub table: Arc<Table>,
    pub heard: Arc<Heard>,
}

#[derive(Default)]
pub(crate) struct Heard {
    events: Mutex<Vec<(String, SandboxEvent)>>,
    pub is_deaf: Mutex<bool>,
}

impl Place {
    pub(crate) fn new(config: SandboxConfig) -> Self {
        Self { config, variables: BTreeMap::new(), label: None, kept: Vec::new() }
    }

    pub(crate) fn variable(mut self, name: &str, value: impl Into<String>) -> Self {
        self.variables.insert(name.to_owned(), value.into());
        self
    }

    pub(crate) fn label(self, label: &str) -> Self {
        Self { label: Some(label.to_owned()), ..self }
    }

    /// Keeps a stand-in alive for as long as the test.
    pub(crate) fn keep(mut self, stand_in: impl Any) -> Self {
        self.kept.push(Box::new(stand_in));
        self
    }

    /// Runs a test, and then deletes its sandboxes however it ended.
    pub(crate) async fn run(self, test: impl AsyncFnOnce(&Rig)) {
        let (data, table, heard) = (tempfile::tempdir().unwrap(), Arc::default(), Arc::default());
        let rig = Rig { place: self, data, backends: Mutex::default(), table, heard };
        rig.start(|builder| builder);
        let outcome =
            AssertUnwindSafe(tokio::time::timeout(PATIENCE, test(&rig))).catch_unwind().await;
        rig.table.set_away(false);
        let backends = rig.backends.lock().clone();
        for sandboxes in backends.iter().rev() {
            for sandbox in sandboxes.list(None, 1000).await.unwrap_or_default() {
                let _ = sandboxes.delete(&sandbox.id).await;
            }
        }
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic)).expect("the test hung");
    }
}

impl Rig {
    pub(crate) fn config(&self) -> SandboxConfig {
        self.place.config.clone()
    }

    pub(crate) fn data_dir(&self) -> &Path {
        self.data.path()
    }

    pub(crate) fn sandboxes(&self) -> Sandboxes {
        self.backends.lock().last().unwrap().clone()
    }

    /// Starts another backend on the same data folder, which becomes the current one.
    pub(crate) fn start(
        &self,
        adjust: impl FnOnce(SandboxesBuilder) -> SandboxesBuilder,
    ) -> Sandboxes {
        let sandboxes = adjust(self.builder().observer(self.heard.clone())).build();
        self.backends.lock().push(sandboxes.clone());
        sandboxes
    }

    pub(crate) fn start_on_table(&self) -> Sandboxes {
        self.start(|builder| with_records(builder, self.table.clone()))
    }

    /// Leaves the sandboxes as a killed backend would, and starts the next.
    pub(crate) async fn restart(&self) -> Sandboxes {
        self.sandboxes().detach().await;
        self.start(|builder| builder)
    }

    pub(crate) async fn sandbox(&self) -> Sandbox {
        self.create(self.config()).await
    }

    pub(crate) async fn create(&self, config: SandboxConfig) -> Sandbox {
        self.sandboxes().create(config).await.unwrap()
    }

    /// A backend with a copy of the table, whose doings the current one learns of only from the sandbox itself.
    pub(crate) fn outsider(&self) -> Sandboxes {
        with_records(self.builder(), Arc::new(self.table.copy())).build()
    }

    /// A guest serves one connection, so another visitor cuts the first one's pipe.
    pub(crate) async fn cut_pipe(&self, sandbox: &Sandbox) {
        let outsider = self.outsider();
        let _ = outsider.get(sandbox.id()).await.unwrap().processes().await;
        outsider.detach().await;
    }

    fn builder(&self) -> SandboxesBuilder {
        let builder = self
            .place
            .label
            .iter()
            .fold(Sandboxes::builder(self.data.path()), SandboxesBuilder::label);
        let variables = self.place.variables.iter();
        variables.fold(builder, |builder, (name, value)| builder.variable(name, value))
    }
}

impl Heard {
    pub(crate) fn of(&self, sandbox: &Sandbox) -> Vec<SandboxEvent> {
        self.events
            .lock()
            .iter()
            .filter(|(id, _)| id == sandbox.id())
            .map(|(_, event)| event.clone())
            .collect()
    }

    pub(crate) fn states(&self, sandbox: &Sandbox) -> Vec<State> {
        let state = |event| if let SandboxEvent::State(state) = event { Some(state) } else { None };
        self.of(sandbox).into_iter().filter_map(state).collect()
    }

    /// The exit code and owner of each exit.
    pub(crate) fn exits(&self, sandbox: &Sandbox) -> Vec<(Option<i32>, Option<String>)> {
        let exit = |event| match event {
            SandboxEvent::ProcessExited { exit_code, owner, .. } => Some((exit_code, owner)),
            _ => None,
        };
        self.of(sandbox).into_iter().filter_map(exit).collect()
    }

    /// Each warning, as `code: message`.
    pub(crate) fn warnings(&self, sandbox: &Sandbox) -> Vec<String> {
        let warning = |event| match event {
            SandboxEvent::Warning { code, message, .. } => Some(format!("{code}: {message}")),
            _ => None,
        };
        self.of(sandbox).into_iter().filter_map(warning).collect()
    }

    pub(crate) async fn reaches(&self, sandbox: &Sandbox, state: State) {
        until(async || self.states(sandbox).last() == Some(&state)).await;
    }
}

#[async_trait]
impl Observer for Heard {
    async fn observe(&self, sandbox: &str, event: SandboxEvent) -> Result<()> {
        if *self.is_deaf.lock() {
            return Err(Error::Records("the journal is away".into()));
        }
        self.events.lock().push((sandbox.to_owned(), event));
        Ok(())
    }
}

/// The output of a command that must succeed.
pub(crate) async fn sh(sandbox: &Sandbox, command: &str) -> String {
    let output = sandbox.exec(command).await.and_then(|output| output.check());
    output.unwrap_or_else(|error| panic!("{command}: {error}")).stdout.to_string()
}

pub(crate) async fn state(sandbox: &Sandbox) -> State {
    sandbox.info().await.unwrap().state
}

pub(crate) async fn until(mut holds: impl AsyncFnMut() -> bool) {
    while !holds().await {
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
}

pub(crate) async fn until_exists(sandbox: &Sandbox, path: &str) {
    until(async || sandbox.stat(path).await.is_ok()).await;
}

/// Makes a `#[test]` of each function named, run in a place.
macro_rules! tests_in {
    ($place:expr; $($module:path { $($test:ident),* $(,)? })*) => {$($(
        #[tokio::test]
        async fn $test() {
            use $module as cases;
            $place.await.run(cases::$test).await;
        }
    )*)*};
}
pub(crate) use tests_in;
