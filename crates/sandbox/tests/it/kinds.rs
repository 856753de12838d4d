//! The conformance suite, on each built-in kind.

use outboard_sandbox::SandboxConfig;
use outboard_sandbox::conformance::{Subject, suite};

suite!(local, Subject::new(SandboxConfig::local()));

#[cfg(feature = "docker")]
suite!(docker, crate::docker::subject());

#[cfg(feature = "e2b")]
suite!(e2b, on_e2b().await);

// This kind does not know when a sandbox was last used.
#[cfg(feature = "e2b")]
outboard_sandbox::conformance::tests! { on_e2b().await;
    outboard_sandbox::conformance::restores { a_restored_database_destroys_nothing_on_a_node_without_last_uses }
}

#[cfg(feature = "kubernetes")]
suite!(kubernetes_as_root, crate::kubernetes_as_root::subject(), without_restores);

#[cfg(feature = "memory")]
suite!(memory, Subject::new(SandboxConfig::memory()), without_programs);

#[cfg(feature = "e2b")]
async fn on_e2b() -> Subject {
    let cloud = outboard_testkit::e2b::E2bServer::start().await;
    let subject = Subject::new(SandboxConfig::e2b("base"));
    let variables = cloud.env().into_iter();
    variables.fold(subject, |subject, (name, value)| subject.variable(name, value)).keep(cloud)
}
