//! The built module under the JavaScript host, against the stand-in on loopback.

use std::{
    fs,
    os::unix::process::ExitStatusExt,
    path::{Path, PathBuf},
    process::{Command, Output},
    sync::LazyLock,
};

use outboard_testkit::{Answer, Api, ModelServer, Point, Steps, supplied};
use serde_json::{Value, json};

use crate::host::{Host, orders};

/// Built here, so that it is never stale and other crates' tests do not wait for it.
static MODULE: LazyLock<PathBuf> = LazyLock::new(|| {
    let mut cargo = Command::new(env!("CARGO"));
    printed(cargo.args(["xtask", "wasm"]).output().unwrap()).trim().into()
});

fn module() -> &'static Path {
    // Outside the lock, which a panic would poison for the other tests.
    supplied("OUTBOARD_TEST_WASM_RUSTC");
    &MODULE
}

#[track_caller]
fn printed(output: Output) -> String {
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(output.status.success(), "{}\n{stdout}\n{stderr}", output.status);
    stdout.into_owned()
}

/// Node with no real key in its environment, for a script given from this crate's folder.
fn node(script: &str, model: &ModelServer, folder: &Path) -> Command {
    module();
    let mut node = Command::new(supplied("OUTBOARD_TEST_NODE"));
    node.env_clear().envs(model.env()).current_dir(folder);
    node.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join(script));
    node
}

/// Holds a run of `scenario.mjs` against the same conversation in the native build.
fn assert_like_native(api: Api, model: &ModelServer, report: &str) {
    let mut native = Host::open(api, orders());
    native.say("prompt", "Where is order 17? é🦀").run().say("prompt", "Refund it.").step();
    native.say("prompt", "Thanks.").restore(json!({}));
    native.run();

    model.assert_sound();
    assert_eq!(model.rewrites(), [0; 0]);
    let requests = model.requests();
    let sent: Vec<_> = requests.iter().map(|it| str::from_utf8(&it.body).unwrap()).collect();
    assert_eq!(sent.len(), 5);
    assert_eq!(sent, native.sent, "{api:?}");

    let report: Value = serde_json::from_str(report).unwrap();
    assert_eq!(report["answers"], json!(native.shown("turn.ended", "text")));
    assert!(report["answers"][1].as_str().unwrap().contains("outcome is unknown"));
    assert!(!report["journal"].to_string().contains(ModelServer::KEY));
}

#[test]
fn the_module_is_under_half_of_2_27_megabytes() {
    let size = fs::metadata(module()).unwrap().len();
    assert!(size < 2_270_000 / 2, "it is {size} bytes");
}

#[test]
fn node_is_killed_in_a_write_and_restores_sending_the_native_bytes_on_every_api() {
    for api in Api::ALL {
        let model = ModelServer::builder().start_blocking(orders());
        let folder = tempfile::tempdir().unwrap();
        let mut node = node("tests/js/in_node.mjs", &model, folder.path());
        let killed = node.arg(api.model()).output().unwrap();
        assert_eq!(killed.status.signal(), Some(9), "{killed:?}");
        assert_like_native(api, &model, &printed(node.output().unwrap()));
    }
}

#[test]
fn chromium_is_reloaded_in_a_write_and_restores_sending_the_native_bytes() {
    let model = ModelServer::builder().start_blocking(orders());
    let folder = tempfile::tempdir().unwrap();
    let mut node = node("tests/js/in_chromium.mjs", &model, folder.path());
    node.arg(Api::Messages.model()).env("HOME", folder.path());
    node.args(["OUTBOARD_TEST_CHROMIUM", "OUTBOARD_TEST_NODE_MODULES"].map(supplied));
    node.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    assert_like_native(Api::Messages, &model, &printed(node.output().unwrap()));
}

#[test]
fn the_example_answers_and_remembers_its_last_run() {
    let model = ModelServer::builder().start_blocking(orders());
    let folder = tempfile::tempdir().unwrap();
    let run = |prompt| {
        let mut node = node("../../hosts/js/examples/orders.js", &model, folder.path());
        printed(node.arg(prompt).output().unwrap())
    };
    assert!(run("Where is order 17?").contains("shipped"));
    assert!(run("Refund it.").contains("Order 17 is refunded."));
    assert_eq!(model.last_request().user_texts(), ["Where is order 17?", "Refund it."]);
}

/// The one block of that language in the module's page.
fn block(language: &str) -> &'static str {
    let page = include_str!("../../../../docs/portable.md");
    let blocks: Vec<_> = page.split(&format!("```{language}\n")).skip(1).collect();
    assert_eq!(blocks.len(), 1, "a new {language} block needs a test");
    blocks[0].split_once("```").unwrap().0
}

#[test]
fn the_examples_in_the_docs_run() {
    let script = orders().on("time", [Answer::call("clock", json!({})), Answer::echo()]);
    let model = ModelServer::builder().start_blocking(script);
    let folder = tempfile::tempdir().unwrap();
    let hosts = module().ancestors().nth(2).unwrap();
    std::os::unix::fs::symlink(hosts, folder.path().join("hosts")).unwrap();
    let run = |script: &str, arguments: &[&str]| {
        let script = folder.path().join(script);
        printed(
            node(script.to_str().unwrap(), &model, folder.path()).args(arguments).output().unwrap(),
        )
    };

    let (build, command) = block("sh").split_once("\nANTHROPIC_API_KEY=… node ").unwrap();
    let (script, prompt) = command.trim().split_once(' ').unwrap();
    assert!(build.starts_with("cargo xtask wasm "));
    assert!(run(script, &[prompt.trim_matches('"')]).contains("shipped"));

    fs::remove_file(folder.path().join("orders.jsonl")).unwrap();
    let to_the_stand_in = "const { fetch } = globalThis;
        globalThis.fetch = (url, request) => fetch(process.env.ANTHROPIC_BASE_URL + new URL(url).pathname, request);";
    let program = format!("{to_the_stand_in}\n{}console.log(reason, text, error);", block("js"));
    fs::write(folder.path().join("block.mjs"), program).unwrap();
    let last = run("block.mjs", &[]).lines().last().unwrap().to_owned();
    assert!(last.starts_with("done ") && last.ends_with("Z\" null"), "{last}");
    model.assert_sound();
}

#[test]
fn the_request_in_the_docs_opens_a_session() {
    let response = outboard_wasm::Instance::default().call(block("json").as_bytes(), b"");
    let response: Value = serde_json::from_slice(&response.json).unwrap();
    assert_eq!(response["result"]["events"][0]["type"], "session.created", "{response}");
}

#[test]
fn the_javascript_host_passes_its_own_tests() {
    let quoted = json!({"error": {"message": format!("Bad key {}.", ModelServer::KEY)}});
    let busy = Answer::status(429).header("retry-after-ms", 30);
    let broken = Answer::text("Half of it.").reset(Point::Midway);
    let script: Steps = orders()
        .on("Hang", [Answer::text("Half of it.").stall(Point::Midway)])
        .on("Retry", [Answer::text("At last.").after([busy, broken])])
        .on("Quote", [Answer::status(401).body(quoted.to_string())]);
    let model = ModelServer::builder().start_blocking(script);
    let folder = tempfile::tempdir().unwrap();
    printed(node("tests/js/host.test.mjs", &model, folder.path()).output().unwrap());
    model.assert_sound();
    assert!(model.request_count() > 0);
}
