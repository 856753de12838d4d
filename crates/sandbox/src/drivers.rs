//! The drivers that a [`Sandboxes`](crate::Sandboxes) has. Only this module names the built-in ones.

use std::sync::{Arc, LazyLock};

use outboard_driver::{Context, Driver, Profile, Storage};

use crate::{Error, Kind, KubernetesSettings, Result, SandboxConfig};

/// Creates a driver.
pub(crate) type Factory = Arc<dyn Fn(Arc<Context>) -> Box<dyn Driver> + Send + Sync>;

pub(crate) fn factory<D: Driver>(
    new: impl Fn(Arc<Context>) -> D + Send + Sync + 'static,
) -> Factory {
    Arc::new(move |context| Box::new(new(context)))
}

/// Those that this build has.
#[cfg_attr(not(feature = "kubernetes"), allow(unused_variables))]
pub(crate) fn built_in(kubernetes: KubernetesSettings) -> Vec<(Kind, Factory)> {
    vec![
        #[cfg(target_os = "linux")]
        (Kind::Local, factory(outboard_sandbox_local::Local::new)),
        #[cfg(feature = "docker")]
        (Kind::Docker, factory(outboard_sandbox_docker::Docker::new)),
        #[cfg(feature = "e2b")]
        (Kind::E2b, factory(outboard_sandbox_e2b::E2b::new)),
        #[cfg(feature = "kubernetes")]
        (
            Kind::Kubernetes,
            factory(move |it| outboard_sandbox_kubernetes::Kubernetes::new(it, kubernetes.clone())),
        ),
        #[cfg(feature = "memory")]
        (Kind::Memory, factory(outboard_sandbox_memory::Memory::new)),
    ]
}

pub(crate) struct Drivers(Vec<Registered>);

pub(crate) struct Registered {
    pub kind: Kind,
    pub driver: Box<dyn Driver>,
    pub profile: Profile,
    pub factory: Factory,
}

impl Drivers {
    /// A later factory replaces an earlier one of the same kind.
    pub(crate) fn new(context: &Arc<Context>, factories: Vec<(Kind, Factory)>) -> Self {
        let mut drivers: Vec<Registered> = Vec::new();
        for (kind, factory) in factories {
            let driver = factory(context.clone());
            drivers.retain(|earlier| earlier.kind != kind);
            drivers.push(Registered { kind, profile: driver.profile(), driver, factory });
        }
        Self(drivers)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Registered> {
        self.0.iter()
    }

    pub(crate) fn kinds_in(&self, storage: Storage) -> Vec<Kind> {
        self.iter().filter(|it| it.profile.storage == storage).map(|it| it.kind).collect()
    }

    pub(crate) fn get(&self, kind: Kind) -> Result<&Registered> {
        self.iter().find(|it| it.kind == kind).ok_or_else(|| {
            Error::Unavailable(if Kind::ALL.contains(&kind) {
                format!("this build has no {kind} sandboxes; choose another `kind`")
            } else {
                format!(
                    "this program has no driver for {kind} sandboxes; use the one that made the sandbox, or \
                     register that driver with `driver` on the builder"
                )
            })
        })
    }

    /// The default profile stands in for that of a missing driver, whose sandboxes cannot be started anyway.
    pub(crate) fn profile(&self, kind: Kind) -> &Profile {
        static MISSING: LazyLock<Profile> = LazyLock::new(Profile::default);
        self.get(kind).map_or(&MISSING, |it| &it.profile)
    }

    /// Refuses a kind that a user has given, if it is neither built in nor registered.
    pub(crate) fn check_known(&self, kind: Kind) -> Result<()> {
        if Kind::ALL.contains(&kind) || self.get(kind).is_ok() {
            return Ok(());
        }
        Err(Kind::unknown(kind.as_str(), &self.iter().map(|it| it.kind).collect::<Vec<_>>()))
    }

    /// Checks each value, and that the kind can honour it.
    pub(crate) fn validate(&self, config: &SandboxConfig) -> Result<()> {
        let kind = config.kind.unwrap_or_default();
        config.validate()?;
        self.check_known(kind)?;
        let Ok(Registered { driver, profile, .. }) = self.get(kind) else { return Ok(()) };
        profile.validate(config)?;
        driver.validate(config)
    }
}
