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
async fn on_e2b() -> Place {
    let cloud = outboard_testkit::e2b::E2bServer::start().await;
    let place = Place::new(SandboxConfig::e2b("base"));
    cloud
        .env()
        .into_iter()
        .fold(place, |place, (name, value)| place.variable(name, value))
        .keep(cloud)
}

#[cfg(feature = "e2b")]
conformance!(e2b, on_e2b());

// This kind tells nothing of when a sandbox was last used.
#[cfg(feature = "e2b")]
crate::rig::tests_in! { on_e2b();
    crate::conformance::restores { a_restored_database_destroys_nothing_on_a_node_without_notes }
}

#[cfg(feature = "kubernetes")]
conformance!(kubernetes_as_root, crate::kubernetes_as_root::place(), slow_to_start);

#[cfg(feature = "memory")]
conformance!(memory, async { Place::new(SandboxConfig::memory()) }, without_programs);
