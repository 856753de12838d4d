use std::path::{Path, PathBuf};
use std::{sync::Arc, time::Duration};

use outboard_driver::{Context, Driver, remote::digest};

use crate::drivers::{self, Factory};
use crate::lifecycle::{Manager, Options};
use crate::{Kind, KubernetesSettings, Observer, Sandboxes};

/// Settings for [`Sandboxes`].
#[derive(Clone)]
#[must_use]
pub struct SandboxesBuilder {
    context: Context,
    kubernetes: KubernetesSettings,
    drivers: Vec<(Kind, Factory)>,
    pub(crate) options: Options,
}

impl SandboxesBuilder {
    pub(super) fn new(data_dir: &Path) -> Self {
        let mut context = Context::default();
        context.data_dir = absolute(data_dir);
        context.label = digest(context.data_dir.as_os_str().as_encoded_bytes());
        let (kubernetes, drivers, options) = Default::default();
        Self { context, kubernetes, drivers, options }
    }

    /// Adds a kind of sandbox, or replaces a built-in one. See [`driver`](crate::driver).
    ///
    /// `new` must do no I/O. It is called again if a temporary sandbox has to be deleted after its Tokio runtime has ended.
    pub fn driver<D: Driver>(
        mut self,
        kind: Kind,
        new: impl Fn(Arc<Context>) -> D + Send + Sync + 'static,
    ) -> Self {
        self.drivers.push((kind, drivers::factory(new)));
        self
    }

    /// Marks these sandboxes among others on the same daemon or account. Default: a digest of the data folder's path.
    pub fn label(mut self, label: impl Into<String>) -> Self {
        self.context.label = label.into();
        self
    }

    /// Reports changes of state and background processes.
    pub fn observer(mut self, observer: Arc<dyn Observer>) -> Self {
        self.options.observer = Some(observer);
        self
    }

    /// Caps the number of awake sandboxes. At the cap idle ones are put to sleep, and further ones wait. 0 is no cap.
    pub fn max_awake(mut self, max_awake: usize) -> Self {
        self.options.max_awake = max_awake;
        self
    }

    /// How long an [unreleased](crate::Sandbox::release) result keeps an idle sandbox awake. Default: 10 minutes.
    pub fn keep_results_for(mut self, time: Duration) -> Self {
        self.options.keep_results = Some(time.min(Duration::from_secs(u32::MAX.into())));
        self
    }

    /// The form of port URLs, with `{host}`, `{port}`, `{sandbox}` and `{sandbox_port}`.
    /// Default: `http://{host}:{port}`.
    pub fn port_url_template(mut self, template: impl Into<String>) -> Self {
        self.options.port_url_template = Some(template.into());
        self
    }

    /// Keeps a file or folder of the host out of every sandbox. The data folder always is.
    pub fn hide(mut self, path: impl Into<PathBuf>) -> Self {
        self.context.hidden.push(absolute(&path.into()));
        self
    }

    /// Uses this value instead of the process's own for a variable such as `DOCKER_HOST` or `E2B_API_KEY`.
    pub fn variable(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.context.variables.insert(name.into(), value.into());
        self
    }

    /// The kind of sandboxes that name none.
    pub fn default_kind(mut self, kind: Kind) -> Self {
        self.options.default_kind = kind;
        self
    }

    /// Where and how Kubernetes sandboxes run. Wrong settings are reported when one starts.
    pub fn kubernetes(self, kubernetes: KubernetesSettings) -> Self {
        Self { kubernetes, ..self }
    }

    /// Touches neither the disk nor the network.
    pub fn build(self) -> Sandboxes {
        let factories = [drivers::built_in(self.kubernetes), self.drivers].concat();
        Sandboxes { manager: Arc::new(Manager::new(self.context, factories, self.options)) }
    }
}

fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.to_owned())
}
