//! What is particular to in-memory sandboxes. The conformance suite has the rest.

use std::time::Duration;

use outboard_sandbox::{Error, FileProblem, Kind, Sandbox, SandboxConfig, Sandboxes};
use tempfile::TempDir;

async fn sandbox(config: SandboxConfig) -> (Sandbox, TempDir) {
    let data = tempfile::tempdir().unwrap();
    (Sandboxes::new(data.path()).create(config).await.unwrap(), data)
}

#[tokio::test]
async fn commands_and_file_operations_share_files_that_outlast_sleep() {
    let (sandbox, _data) =
        sandbox(SandboxConfig::memory().env("WHO", "you").setup("echo set up >log")).await;
    sandbox.write_file("deep/names", "b\na\n").await.unwrap();
    sandbox
        .exec("sort deep/names | sed \"s/^/$WHO /\" >>log; ln -s log link")
        .await
        .unwrap()
        .check()
        .unwrap();
    sandbox.sleep().await.unwrap();
    assert_eq!(sandbox.read_text("link").await.unwrap(), "set up\nyou a\nyou b\n");
}

#[tokio::test]
async fn nothing_of_the_host_is_there() {
    let (sandbox, data) = sandbox(SandboxConfig::memory()).await;
    let output =
        sandbox.exec("test -e \"$DATA\"; echo $? ${CARGO_MANIFEST_DIR:-unset}; python3 -V");
    let output = output.env("DATA", data.path().to_str().unwrap()).await.unwrap();
    assert_eq!((&*output.stdout, output.exit_code), ("1 unset\n", 127));
}

#[tokio::test]
async fn the_usual_text_and_file_commands_are_built_in() {
    let (sandbox, _data) = sandbox(SandboxConfig::memory()).await;
    let script = "mkdir d; echo 'a 1' >d/f; tar -cf d.tar d; rm -r d; tar -xf d.tar
        grep a $(find d -type f) | awk '{ print $2 + 1 }'";
    assert_eq!(sandbox.exec(script).await.unwrap().stdout, "2\n");
}

#[tokio::test]
async fn searches_skip_ignored_files_and_read_utf_16() {
    let (sandbox, _data) = sandbox(SandboxConfig::memory()).await;
    let wide: Vec<_> = "\u{feff}needle\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    sandbox.write_file("a/wide.log", wide).await.unwrap();
    let make = "mkdir b .git; echo '*.log' >.gitignore; echo '!wide.log' >a/.gitignore
        for file in b/wide.log b/kept .git/config; do echo needle >$file; done";
    sandbox.exec(make).await.unwrap().check().unwrap();
    let found = sandbox.grep("^needle$").await.unwrap().items;
    assert_eq!(
        found.iter().map(|it| it.path.as_str()).collect::<Vec<_>>(),
        ["a/wide.log", "b/kept"]
    );
    assert_eq!(sandbox.glob("b/*").await.unwrap().items, ["b/kept"]);
}

#[tokio::test]
async fn what_it_cannot_do_is_a_typed_error() {
    let (sandbox, _data) = sandbox(SandboxConfig::memory()).await;
    for error in [sandbox.spawn("true").await.unwrap_err(), sandbox.port_url(80).await.unwrap_err()]
    {
        assert!(matches!(error, Error::Unsupported { kind: Kind::Memory, .. }), "{error}");
    }
    assert!(sandbox.write_file("a\nb", "").await.unwrap_err().is_bad_input());
}

#[tokio::test]
async fn merged_output_keeps_its_order_and_mistakes_read_as_in_bash() {
    let (sandbox, _data) = sandbox(SandboxConfig::memory()).await;
    let output = sandbox
        .exec("# first\necho a; echo b >&2; echo c\necho $LINENO")
        .merge_output()
        .await
        .unwrap();
    assert_eq!(output.stdout, "a\nb\nc\n3\n");
    let output = sandbox.exec("if then").await.unwrap();
    assert!(output.exit_code == 2 && !output.stderr.is_empty(), "{output:?}");
}

#[tokio::test]
async fn a_long_loop_finishes_and_an_endless_one_is_stopped_without_stalling_the_caller() {
    let (sandbox, _data) = sandbox(SandboxConfig::memory()).await;
    assert_eq!(
        sandbox.exec("for ((i = 0; i < 11000; i++)); do :; done; echo $i").await.unwrap().stdout,
        "11000\n"
    );
    for endless in ["while :; do :; done", "sleep 50", "while :; do echo x; done"] {
        let output = sandbox.exec(endless).timeout(Duration::from_millis(200)).await.unwrap();
        assert!(output.timed_out, "{endless}");
    }
    for deep in [
        "f() { f; }; f".to_owned(),
        "$(".repeat(5000),
        format!("echo $(({}1{}))", "(".repeat(5000), ")".repeat(5000)),
    ] {
        assert!(!sandbox.exec(deep).await.unwrap().success());
    }
}

#[tokio::test]
async fn files_are_capped_by_memory_mb_and_a_refused_write_loses_nothing() {
    let (sandbox, _data) = sandbox(SandboxConfig::memory().memory_mb(16)).await;
    sandbox.write_file("big", vec![1; 10 << 20]).await.unwrap();
    sandbox.write_file("small", "kept").await.unwrap();
    for size in [10 << 20, 17 << 20] {
        let error = sandbox.write_file("small", vec![1; size]).await.unwrap_err();
        assert!(matches!(error, Error::File { problem: FileProblem::NoSpace, .. }), "{error}");
        assert!(error.to_string().contains("memory_mb"));
    }
    assert!(!sandbox.exec("cp big copy").await.unwrap().success());
    assert_eq!(sandbox.read_text("small").await.unwrap(), "kept");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_fork_to_a_real_sandbox_and_back_keeps_content_modes_and_links() {
    let (sandbox, _data) = sandbox(SandboxConfig::memory()).await;
    let make = "mkdir -p a/empty; echo 'echo ran' >a/run; chmod 755 a/run; ln -s a/run link; echo home >~/note";
    sandbox.exec(make).await.unwrap().check().unwrap();
    let local = sandbox.fork(SandboxConfig::local()).await.unwrap();
    let back = local.fork(SandboxConfig::memory()).await;
    let look = "./link; readlink link; ls a; cat ~/note";
    let in_local = local.exec(look).await;
    local.delete().await.unwrap();
    for output in [in_local, back.unwrap().exec(look).await] {
        assert_eq!(output.unwrap().stdout, "ran\na/run\nempty\nrun\nhome\n");
    }
}
