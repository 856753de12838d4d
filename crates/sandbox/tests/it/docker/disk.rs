use super::{Backend, config, subject};
use crate::commands::run;

crate::disk::disk_tests!(subject());

/// Without "no new privileges" the guest may install no filter.
#[tokio::test(flavor = "multi_thread")]
async fn without_hardening_the_root_counts_and_its_image_does_not() {
    let backend = Backend::new();
    let sandbox = backend.create(config().hardened(false).disk_mb(16)).await;
    run(&sandbox, "head -c 8M /dev/zero >/opt/fits").await;
    for command in ["yes >/opt/big", "mkdir /opt/big; i=0; while :; do : >/opt/big/$((i++)); done"]
    {
        let output = sandbox.exec(command).await.unwrap();
        assert!(
            output.exit_code == 137 && output.notes.concat().contains("`disk_mb`"),
            "{output:?}"
        );
        run(&sandbox, "rm -r /opt/big").await;
    }
}
