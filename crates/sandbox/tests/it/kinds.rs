//! The conformance suite, on each kind.

use outboard_sandbox::SandboxConfig;

use crate::{conformance::conformance, rig::Place};

conformance!(local, async { Place::new(SandboxConfig::local()) });

#[cfg(feature = "docker")]
conformance!(docker, async {
    use outboard_testkit::supplied;
    Place::new(SandboxConfig::docker(supplied("OUTBOARD_TEST_DOCKER_IMAGE")))
        .variable("DOCKER_HOST", supplied("OUTBOARD_TEST_DOCKER_HOST"))
});
