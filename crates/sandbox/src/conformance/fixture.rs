//! The backends of one test, and ways to crash, restart and copy them.

use std::{any::Any, panic::AssertUnwindSafe, path::Path, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures_util::FutureExt;
use outboard_driver::{Context, Driver};
use parking_lot::Mutex;
use tempfile::TempDir;

use super::MemoryRecords;
use crate::unstable::with_records;
use crate::{
    Error, Kind, Observer, Result, Sandbox, SandboxConfig, SandboxEvent, Sandboxes,
    SandboxesBuilder, State,
};

/// Far longer than any test takes, even on a loaded machine.
const TIMEOUT: Duration = Duration::from_secs(180);

/// Shell text that waits until the test writes the file `go`.
pub const WAIT_FOR_GO: &str = "until [ -e go ]; do sleep .05; done";

/// The kind of sandbox to test, and what it takes to reach it.
#[must_use]
pub struct Subject {
    config: SandboxConfig,
    configure: Vec<Box<dyn Fn(SandboxesBuilder) -> SandboxesBuilder>>,
    kept: Vec<Box<dyn Any>>,
}

pub struct Fixture {
    subject: Subject,
    data: TempDir,
    /// Every backend that the test has made, the current one last.
    backends: Mutex<Vec<Sandboxes>>,
    /// For tests that read or change records directly.
    pub records: Arc<MemoryRecords>,
    pub events: Arc<Events>,
}

#[derive(Default)]
pub struct Events {
    events: Mutex<Vec<(String, SandboxEvent)>>,
    pub is_failing: Mutex<bool>,
}

impl Subject {
    /// Sandboxes with these settings.
    pub fn new(mut config: SandboxConfig) -> Self {
        config.kind.get_or_insert_default();
        Self { config, configure: Vec::new(), kept: Vec::new() }
    }

    /// Sandboxes of a driver of your own, with default settings.
    pub fn driver<D: Driver>(
        kind: Kind,
        new: impl Fn(Arc<Context>) -> D + Clone + Send + Sync + 'static,
    ) -> Self {
        Self::new(SandboxConfig::new().kind(kind)).configure(move |it| it.driver(kind, new.clone()))
    }

    /// Changes each builder that the test uses. A test may start several backends, as if after a crash.
    pub fn configure(
        mut self,
        change: impl Fn(SandboxesBuilder) -> SandboxesBuilder + 'static,
    ) -> Self {
        self.configure.push(Box::new(change));
        self
    }

    /// Sets a [variable](SandboxesBuilder::variable).
    pub fn variable(self, name: &str, value: impl Into<String>) -> Self {
        let (name, value) = (name.to_owned(), value.into());
        self.configure(move |builder| builder.variable(&name, &value))
    }

    /// Keeps a value, such as a mock server, until the test's sandboxes have been deleted.
    pub fn keep(mut self, value: impl Any) -> Self {
        self.kept.push(Box::new(value));
        self
    }

    /// Runs a test, and then deletes its sandboxes however it ended.
    #[doc(hidden)]
    pub async fn run(self, test: impl AsyncFnOnce(&Fixture)) {
        let (data, records, events) =
            (tempfile::tempdir().unwrap(), Arc::default(), Arc::default());
        let fixture = Fixture { subject: self, data, backends: Mutex::default(), records, events };
        fixture.start(|builder| builder);
        let outcome =
            AssertUnwindSafe(tokio::time::timeout(TIMEOUT, test(&fixture))).catch_unwind().await;
        fixture.records.set_unreachable(false);
        let backends = fixture.backends.lock().clone();
        for sandboxes in backends.iter().rev() {
            for sandbox in sandboxes.list(None, 1000).await.unwrap_or_default() {
                let _ = sandboxes.delete(&sandbox.id).await;
            }
        }
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic)).expect("the test hung");
    }
}

impl Fixture {
    pub fn config(&self) -> SandboxConfig {
        self.subject.config.clone()
    }

    pub fn data_dir(&self) -> &Path {
        self.data.path()
    }

    pub fn sandboxes(&self) -> Sandboxes {
        self.backends.lock().last().unwrap().clone()
    }

    /// Starts another backend on the same data folder, which becomes the current one.
    pub fn start(&self, adjust: impl FnOnce(SandboxesBuilder) -> SandboxesBuilder) -> Sandboxes {
        let sandboxes = adjust(self.builder().observer(self.events.clone())).build();
        self.backends.lock().push(sandboxes.clone());
        sandboxes
    }

    pub fn start_with_memory_records(&self) -> Sandboxes {
        self.start(|builder| with_records(builder, self.records.clone()))
    }

    /// Leaves the sandboxes as a killed backend would, and starts the next.
    pub async fn restart(&self) -> Sandboxes {
        self.sandboxes().detach().await;
        self.start(|builder| builder)
    }

    pub async fn sandbox(&self) -> Sandbox {
        self.create(self.config()).await
    }

    pub async fn create(&self, config: SandboxConfig) -> Sandbox {
        self.sandboxes().create(config).await.unwrap()
    }

    /// A backend with a copy of the records, so the current one notices what it does only in the sandbox itself.
    pub fn other_backend(&self) -> Sandboxes {
        with_records(self.builder(), Arc::new(self.records.copy())).build()
    }

    /// A guest serves one connection, so a second one breaks the first.
    pub async fn break_connection(&self, sandbox: &Sandbox) {
        let other_backend = self.other_backend();
        let _ = other_backend.get(sandbox.id()).await.unwrap().processes().await;
        other_backend.detach().await;
    }

    fn builder(&self) -> SandboxesBuilder {
        let builder = Sandboxes::builder(self.data.path());
        self.subject.configure.iter().fold(builder, |builder, change| change(builder))
    }
}

impl Events {
    pub fn of(&self, sandbox: &Sandbox) -> Vec<SandboxEvent> {
        self.events
            .lock()
            .iter()
            .filter(|(id, _)| id == sandbox.id())
            .map(|(_, event)| event.clone())
            .collect()
    }

    pub fn states(&self, sandbox: &Sandbox) -> Vec<State> {
        let state = |event| if let SandboxEvent::State(state) = event { Some(state) } else { None };
        self.of(sandbox).into_iter().filter_map(state).collect()
    }

    /// The exit code and owner of each exit.
    pub fn exits(&self, sandbox: &Sandbox) -> Vec<(Option<i32>, Option<String>)> {
        let exit = |event| match event {
            SandboxEvent::ProcessExited { exit_code, owner, .. } => Some((exit_code, owner)),
            _ => None,
        };
        self.of(sandbox).into_iter().filter_map(exit).collect()
    }

    /// Each warning, as `code: message`.
    pub fn warnings(&self, sandbox: &Sandbox) -> Vec<String> {
        let warning = |event| match event {
            SandboxEvent::Warning { code, message, .. } => Some(format!("{code}: {message}")),
            _ => None,
        };
        self.of(sandbox).into_iter().filter_map(warning).collect()
    }

    pub async fn reaches(&self, sandbox: &Sandbox, state: State) {
        until(async || self.states(sandbox).last() == Some(&state)).await;
    }
}

#[async_trait]
impl Observer for Events {
    async fn observe(&self, sandbox: &str, event: SandboxEvent) -> Result<()> {
        if *self.is_failing.lock() {
            return Err(Error::Records("the journal is unreachable".into()));
        }
        self.events.lock().push((sandbox.to_owned(), event));
        Ok(())
    }
}

/// The output of a command that must succeed.
pub async fn sh(sandbox: &Sandbox, command: &str) -> String {
    let output = sandbox.exec(command).await.and_then(|output| output.check());
    output.unwrap_or_else(|error| panic!("{command}: {error}")).stdout.to_string()
}

pub async fn state(sandbox: &Sandbox) -> State {
    sandbox.info().await.unwrap().state
}

pub async fn until(mut holds: impl AsyncFnMut() -> bool) {
    while !holds().await {
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
}

pub async fn until_exists(sandbox: &Sandbox, path: &str) {
    until(async || sandbox.stat(path).await.is_ok()).await;
}

pub fn block_on(test: impl Future<Output = ()>) {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(test);
}

/// Like [`sh`], trimmed.
pub async fn run(sandbox: &Sandbox, command: &str) -> String {
    sh(sandbox, command).await.trim().to_owned()
}
