//! The Kubernetes sandbox, on a real cluster, with just the rights that the manifests give.

mod disruptions;
mod failures;
mod pods;

use std::process::Command;

use outboard_sandbox::conformance::{Fixture, Subject, tests};
use outboard_sandbox::{KubernetesSettings, Sandbox, SandboxConfig};
use outboard_testkit::supplied;
use serde_json::Value;

tests! { subject();
    pods {
        a_pod_is_hardened_and_shows_no_secret,
        sleep_deletes_the_pod_and_deleting_leaves_nothing,
        a_writable_root_is_set_up_again_in_each_pod,
        the_settings_and_the_template_reach_the_pod,
        an_image_needs_no_shell_and_no_libc,
        doctor_finds_the_cluster_sound_or_names_the_missing_rights,
    }
    failures {
        a_cluster_that_cannot_be_used_is_named,
        a_pod_that_is_not_admitted_names_the_setting,
        a_pod_that_cannot_start_names_the_cause,
        a_namespace_must_have_the_network_policy,
    }
    disruptions {
        an_evicted_pod_is_a_sandbox_that_slept,
        a_command_is_rejoined_after_an_outage_of_the_api_server,
        files_in_another_cluster_are_not_taken_for_lost,
        a_resumed_owner_cannot_touch_the_next_ones_pod,
    }
}

/// Fails its test if that has left a pod or a claim that is not on its way out.
struct Inspector {
    label: String,
}

impl Drop for Inspector {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return;
        }
        let left = get(&format!("pods,pvc -A -l outboard.site={}", self.label));
        for object in left["items"].as_array().unwrap() {
            assert!(object["metadata"]["deletionTimestamp"].is_string(), "left behind: {object}");
        }
    }
}

pub(crate) fn subject() -> Subject {
    let label = unique();
    let inspector = Inspector { label: label.clone() };
    Subject::new(SandboxConfig::kubernetes(supplied("OUTBOARD_TEST_KUBERNETES_IMAGE")))
        .variable("KUBECONFIG", supplied("OUTBOARD_TEST_BACKEND_KUBECONFIG"))
        .configure(move |builder| builder.label(&label))
        .keep(inspector)
}

#[test]
fn the_api_server_accepts_the_manifests_without_a_warning() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/kubernetes");
    // The namespace warns of a Deployment whose pods it would not admit.
    let flags = "--dry-run=server --validate=strict --warnings-as-errors";
    let accepted = kubectl(&format!("apply -k '{folder}' {flags} -o name"));
    for kind in ["deployment", "service/", "poddisruptionbudget", "networkpolicy", "rolebinding"] {
        assert!(accepted.contains(kind), "{accepted}");
    }
}

fn unique() -> String {
    format!("test-{}", uuid::Uuid::new_v4().simple())
}

fn settings() -> KubernetesSettings {
    KubernetesSettings::default()
}

/// Runs the rest of a shell command that begins with an administrator's `kubectl`.
fn kubectl(rest: &str) -> String {
    let (mut shell, cache) = (Command::new("sh"), tempfile::tempdir().unwrap());
    shell.args(["-ec", &format!("\"$0\" {rest}"), &supplied("OUTBOARD_TEST_KUBECTL")]);
    shell.env("KUBECONFIG", supplied("OUTBOARD_TEST_KUBECONFIG")).env("KUBECACHEDIR", cache.path());
    let output = shell.output().unwrap();
    assert!(output.status.success(), "{rest}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

fn get(what: &str) -> Value {
    serde_json::from_str(&kubectl(&format!("get {what} -o json"))).unwrap()
}

/// The sandbox's `pod` or `pvc`, or null.
fn object(kind: &str, sandbox: &Sandbox) -> Value {
    get(&format!("{kind} -A -l outboard.sandbox={}", sandbox.id()))["items"][0].clone()
}

/// The backend's kubeconfig, for a test to change.
fn kubeconfig() -> Value {
    let path = supplied("OUTBOARD_TEST_BACKEND_KUBECONFIG");
    serde_json::from_str(&kubectl(&format!("config view --flatten --kubeconfig '{path}' -o json")))
        .unwrap()
}

/// Starts a backend that has this as its kubeconfig.
fn start_with_kubeconfig(fixture: &Fixture, text: &str) {
    let path = fixture.data_dir().join(unique());
    std::fs::write(&path, text).unwrap();
    fixture.start(|builder| builder.variable("KUBECONFIG", path.to_str().unwrap()));
}
