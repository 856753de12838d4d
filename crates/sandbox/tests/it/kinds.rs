//! The conformance suite, on each kind.

use outboard_sandbox::SandboxConfig;

use crate::{conformance::conformance, rig::Place};

conformance!(local, async { Place::new(SandboxConfig::local()) });
