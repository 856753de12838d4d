use outboard_sandbox::{Sandbox, SandboxConfig, Sandboxes};
use outboard_tools::{CallOptions, MAX_OUTPUT_BYTES, ToolOutput, Toolbox};
use serde_json::Value;

const TIMEOUT: std::time::Duration = std::time::Duration::from_secs(300);

/// Runs a test with a sandbox that is removed afterwards, whatever happens.
pub(crate) async fn with_sandbox(test: impl AsyncFnOnce(&Sandbox)) {
    with_config(SandboxConfig::local(), test).await;
}

/// Runs a test with a guest, and again with the kind that has none.
pub(crate) async fn with_each_kind(test: impl AsyncFn(&Sandbox)) {
    with_config(SandboxConfig::local(), &test).await;
    with_config(SandboxConfig::memory(), &test).await;
}

pub(crate) async fn with_config(config: SandboxConfig, test: impl AsyncFnOnce(&Sandbox)) {
    with_path(&std::env::var("PATH").unwrap(), config, test).await;
}

/// With the host's programs found on `path`.
pub(crate) async fn with_path(path: &str, config: SandboxConfig, test: impl AsyncFnOnce(&Sandbox)) {
    let data = tempfile::tempdir().unwrap();
    let sandboxes = Sandboxes::builder(data.path()).variable("PATH", path).build();
    let sandbox = sandboxes.create(config).await.unwrap();
    let test = async |sandbox: &Sandbox| {
        tokio::time::timeout(TIMEOUT, test(sandbox)).await.expect("it hung");
        outboard_sandbox::Result::<()>::Ok(())
    };
    sandbox.scope(test).await.unwrap();
}

/// Makes a call, and checks what holds for every result.
pub(crate) async fn call(sandbox: &Sandbox, name: &str, input: Value) -> ToolOutput {
    let output = Toolbox::all().call(sandbox, name, input, CallOptions::new()).await;
    assert!(
        output.text.len() <= MAX_OUTPUT_BYTES
            && !output.text.trim().is_empty()
            && !output.text.contains('\0')
    );
    // The last resort of `clip` would hide what the tool's own notes say.
    assert!(!output.text.contains("ask for less at a time"));
    output
}

pub(crate) async fn succeeds(sandbox: &Sandbox, name: &str, input: Value) -> String {
    let output = call(sandbox, name, input).await;
    assert!(!output.is_error, "{}", output.text);
    output.text
}

pub(crate) async fn fails(sandbox: &Sandbox, name: &str, input: Value) -> String {
    let output = call(sandbox, name, input).await;
    assert!(output.is_error, "{}", output.text);
    output.text
}

/// The word that follows the last `marker`, without a closing full stop or bracket.
#[track_caller]
pub(crate) fn word_after<'a>(text: &'a str, marker: &str) -> &'a str {
    let (_, rest) =
        text.rsplit_once(marker).unwrap_or_else(|| panic!("no {marker:?} in {text:.500}"));
    rest.split_whitespace().next().unwrap().trim_end_matches(['.', ']'])
}

#[track_caller]
pub(crate) fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in {text:.500}");
}
