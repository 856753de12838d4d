use outboard_sandbox::SandboxConfig;
use outboard_sandbox::conformance::Subject;

use super::Host;
use crate::commands::run;

crate::disk::disk_tests!(Subject::new(SandboxConfig::local()));

#[tokio::test(flavor = "multi_thread")]
async fn a_dir_is_not_counted_and_the_home_folder_beside_it_is() {
    let host = Host::new();
    host.write("project/README", "");
    let config = SandboxConfig::local().dir(host.root.join("project")).toolchains(false).disk_mb(4);
    let sandbox = host.create(config).await;
    run(&sandbox, "head -c 8M /dev/zero >big").await;
    let output = sandbox.exec("yes >~/big").await.unwrap();
    assert!(output.notes.concat().contains("`disk_mb`"), "{output:?}");
    run(&sandbox, "cp big /workspace/copy").await;
}
