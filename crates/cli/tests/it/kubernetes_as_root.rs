//! The binary on a real cluster, with just the rights that the manifests give.

use outboard_testkit::{Answer, Steps, supplied};
use serde_json::json;

use crate::test_env::{Exited, TestEnv};

async fn new_env(steps: Steps) -> TestEnv {
    let mut env = TestEnv::new(steps).await;
    env.set("KUBECONFIG", supplied("OUTBOARD_TEST_BACKEND_KUBECONFIG"));
    env.config(format!(
        "default_sandbox = 'kubernetes'\n[kubernetes]\nimage = '{}'\n\
         [[kubernetes.pod_template.spec.containers]]\nname = 'sandbox'\n\
         env = [{{ name = 'FRUIT', value = 'plum' }}]",
        supplied("OUTBOARD_TEST_KUBERNETES_IMAGE")
    ));
    env
}

#[tokio::test]
async fn claude_code_runs_a_turn_in_a_pod() {
    let look = json!({"command": "echo $FRUIT $(uname -n) $(id -u) | tee seen"});
    let env =
        new_env(Steps::new().on("cue-look", [Answer::call("Bash", look), Answer::echo()])).await;
    let run = "run --harness claude-code --model anthropic/claude-sonnet-5-6";
    let ran = env.run(run.split(' ').chain(["cue-look"])).await.succeeded();
    assert!(ran.stdout.contains("plum sandbox 65534"), "{ran:?}");
    env.model.assert_sound();

    let listed = env.run(["sessions", "list", "--json"]).await.succeeded().json();
    env.run(["sessions", "delete", listed["data"][0]["id"].as_str().unwrap()]).await.succeeded();
}

/// The files and variables are those that a kubelet gives to a pod.
#[tokio::test]
async fn a_node_in_a_pod_uses_its_service_account_and_the_manifests_settings() {
    const AS_IN_A_POD: &str = r#"
        view() { "$KUBECTL" config view --flatten -o "jsonpath={$1}"; }
        server=$(view .clusters[0].cluster.server); server=${server#https://}
        token=$(view .users[0].user.token)
        authority=$(view .clusters[0].cluster.certificate-authority-data)
        mount -t tmpfs none /var/run
        mkdir -p /var/run/secrets/kubernetes.io/serviceaccount; cd "$_"
        printf %s "$token" >token; base64 -d <<<"$authority" >ca.crt; printf outboard >namespace
        KUBECONFIG= KUBERNETES_SERVICE_HOST=${server%:*} KUBERNETES_SERVICE_PORT=${server##*:} exec "$@""#;
    let mut env = new_env(Steps::new()).await;
    env.set("KUBECTL", supplied("OUTBOARD_TEST_KUBECTL"));
    env.config(include_str!("../../../../deploy/kubernetes/outboard.toml"));
    let mut node = env.program("unshare".as_ref());
    node.args(["--mount", "bash", "-ec", AS_IN_A_POD, "bash", env!("CARGO_BIN_EXE_outboard")]);
    node.args(["sandbox", "run", "--image", &supplied("OUTBOARD_TEST_KUBERNETES_IMAGE")]);
    let ran = Exited::of(node.args(["--", "id", "-u"]).spawn().unwrap()).await.succeeded();
    assert_eq!(ran.stdout, "65534\n");
}

#[tokio::test]
async fn doctor_checks_a_cluster_that_the_settings_ask_for() {
    let mut env = new_env(Steps::new()).await;
    let ran = env.run(["doctor"]).await.succeeded();
    assert!(ran.stdout.contains("would be admitted"), "{ran:?}");

    env.set("KUBECONFIG", "");
    assert!(env.run(["doctor"]).await.exited(1, "").stdout.contains("fix: set KUBECONFIG"));
}
