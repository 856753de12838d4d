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

#[cfg(feature = "e2b")]
conformance!(e2b, async {
    let cloud = outboard_testkit::e2b::E2bServer::start().await;
    let place = Place::new(SandboxConfig::e2b("base"));
    cloud
        .env()
        .into_iter()
        .fold(place, |place, (name, value)| place.variable(name, value))
        .keep(cloud)
});

#[cfg(feature = "kubernetes")]
conformance!(kubernetes_as_root, crate::kubernetes_as_root::place());

#[cfg(feature = "memory")]
conformance!(memory, async { Place::new(SandboxConfig::memory()) }, without_programs);
