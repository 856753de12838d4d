//! A sandbox's settings, as this machine applies them.

mod checked;
mod kubernetes;
mod resolved;
mod update;

pub(crate) use checked::checked;
pub use kubernetes::KubernetesSettings;
pub(crate) use outboard_api::unstable::{check_variable, numeric_user};
pub(crate) use resolved::{Resolved, User};
pub use resolved::{Workload, sized_for};
pub(crate) use update::updated;

/// The names under which a sandbox's [browser](crate::SandboxConfig#structfield.browser) is looked for, the lightest first.
pub const CHROMIUM_NAMES: &[&str] = &[
    "chromium-headless-shell",
    "chrome-headless-shell",
    "headless_shell",
    "chromium",
    "chromium-browser",
    "google-chrome",
    "chrome",
];
