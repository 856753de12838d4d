use outboard_sandbox::{Error, SandboxConfig, Sandboxes};

use super::Host;
use crate::commands::run;

#[tokio::test(flavor = "multi_thread")]
async fn a_data_folder_of_any_length_and_spelling_works() {
    let name = "a, b: 'c'\n".repeat(20);
    let host = Host::with(|root| Sandboxes::builder(root.join(&name).join(&name)));
    let sandbox = host.create(SandboxConfig::local()).await;
    run(&sandbox, "echo a >kept; echo b >~/kept").await;
    sandbox.sleep().await.unwrap();
    assert_eq!(run(&sandbox, "cat kept ~/kept").await, "a\nb");
}

#[tokio::test(flavor = "multi_thread")]
async fn deleting_removes_a_hostile_workspace_and_follows_no_link() {
    let host = Host::new();
    let spared = host.write("outside/spared", "here");
    let outside = spared.parent().unwrap().display();
    let sandbox = host.create(SandboxConfig::local()).await;
    let script = format!(
        "import os
os.symlink('{outside}', 'folder'); os.symlink('{outside}/spared', 'file'); os.mkfifo('fifo')
for _ in range(3000):
    os.mkdir('deep-and-closed'); os.chdir('deep-and-closed'); os.chmod('..', 0)"
    );
    sandbox.exec("python3 - && chmod 0 ~").stdin(script).await.unwrap().check().unwrap();
    let (folder, before) = (host.folder_of(&sandbox), host.sh("ls -lR outside; ls -ld outside"));
    sandbox.delete().await.unwrap();
    assert!(!folder.exists());
    assert_eq!(host.sh("ls -lR outside; ls -ld outside"), before);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_workspace_that_its_user_closed_still_wakes() {
    let host = Host::new();
    let sandbox = host.create(SandboxConfig::local()).await;
    run(&sandbox, "echo a >kept; chmod 0 /workspace ~").await;
    sandbox.sleep().await.unwrap();
    assert_eq!(run(&sandbox, "cat kept").await, "a");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sandbox_whose_folder_was_removed_is_lost() {
    let host = Host::new();
    let sandbox = host.create(SandboxConfig::local()).await;
    run(&sandbox, "touch a").await;
    sandbox.sleep().await.unwrap();
    std::fs::remove_dir_all(host.folder_of(&sandbox)).unwrap();
    assert_eq!(sandbox.exec("true").await.unwrap_err(), Error::Lost);
    assert_eq!(run(&sandbox, "ls").await, "");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_kept_sandbox_can_be_opened_by_the_process_that_has_it_awake() {
    // The data folder comes from the environment, so the test runs itself with one of its own.
    if std::env::var_os("OUTBOARD_TEST_IS_CHILD").is_none() {
        let host = Host::new();
        let output = std::process::Command::new(std::env::current_exe().unwrap())
            .arg("a_kept_sandbox_can_be_opened_by_the_process_that_has_it_awake")
            .env("OUTBOARD_TEST_IS_CHILD", "1")
            .env("OUTBOARD_DATA_DIR", &host.root)
            .output()
            .unwrap();
        return assert!(
            String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"),
            "{output:?}"
        );
    }
    let sandbox = outboard_sandbox::Sandbox::local();
    run(&sandbox, "echo awake >/tmp/state").await;
    sandbox.keep().await.unwrap();
    let opened = outboard_sandbox::Sandbox::open(sandbox.id()).await.unwrap();
    let state = opened.read_text("/tmp/state").await;
    sandbox.delete().await.unwrap();
    assert_eq!(state.unwrap(), "awake\n");
}
