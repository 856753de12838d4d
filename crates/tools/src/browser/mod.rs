//! The browser tools: Vercel's `agent-browser` and a Chromium, in the sandbox.
//!
//! A call is one command, `call.sh`, so it never runs twice, and the daemon that it leaves behind is nothing that
//! keeps a sandbox awake. All state is in the sandbox. A [`Plan`] says what the script sends to the browser, and a
//! [`Report`] reads what came back.

pub(crate) mod catalog;
mod outline;
mod plan;
mod report;
mod result;

use std::time::Duration;

use outboard_sandbox::{Ability, Sandbox, unstable::CHROMIUM_NAMES};
use tokio::io::AsyncReadExt;

pub(crate) use self::plan::Request;
use self::plan::{Plan, Target};
use self::report::Report;
use crate::{CallOptions, ToolOutput};

/// Between the 25 s for which `agent-browser` waits for a page's parts, and the 30 s after which it gives up itself.
const PAGE_TIMEOUT: Duration = Duration::from_secs(28);
/// `call.sh` names it too.
const FOLDER: &str = "/tmp/outboard-browser";
/// Enough for an image of 16 MiB in base64.
const MAX_REPLY_BYTES: u32 = 24 << 20;
/// The script bounds each of its steps. This also covers the wait for other callers.
const TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Open,
    Snapshot,
    Click,
    Fill,
    GetText,
    Wait,
    Back,
    Reload,
    Eval,
    Screenshot,
    ReadImage,
}

pub(crate) async fn call(
    sandbox: &Sandbox,
    request: Request<'_>,
    options: CallOptions,
) -> Result<ToolOutput, ToolOutput> {
    if !sandbox.supports(Ability::Programs) {
        let kind = sandbox.kind();
        return Err(ToolOutput::error(format!("Error: a {kind} sandbox cannot run a browser.")));
    }
    let owner = file_name(options.owner.as_deref().unwrap_or_default());
    let target = match &request {
        Request::Fill { reference, .. } => target(sandbox, &owner, reference).await,
        _ => Target::Field,
    };
    let page_timeout = options.page_timeout.unwrap_or(PAGE_TIMEOUT).min(PAGE_TIMEOUT);
    let plan = Plan::new(&request, target, page_timeout)?;
    let script = ["sh", "-c", include_str!("call.sh"), "browser"];
    let output = sandbox
        .exec_args(script.into_iter().chain([&owner, &plan.seconds.to_string(), plan.mode]))
        .env("OUTBOARD_CHROMIUM_NAMES", CHROMIUM_NAMES.join(" "))
        .env("OUTBOARD_EVERY_PAGE", include_str!("every_page.js"))
        .stdin(plan.batches)
        .keep_bytes(MAX_REPLY_BYTES)
        .timeout(TIMEOUT)
        .await?;
    Ok(result::describe_call(&request, &Report::read(&output), plan.seconds))
}

/// What the last snapshot showed a ref to be. If there is none, the browser gives a more exact error.
async fn target(sandbox: &Sandbox, owner: &str, reference: &str) -> Target {
    let (mut stored, most) = (String::new(), MAX_REPLY_BYTES.into());
    if let Ok(file) = sandbox.open_range(format!("{FOLDER}/{owner}.snapshot"), 0, Some(most)).await
    {
        let _ = file.take(most).read_to_string(&mut stored).await;
    }
    let steps = report::steps(&stored);
    outline::target(report::value(&steps, "snapshot").as_str().unwrap_or_default(), reference)
}

/// Any owner, as a safe name for its files.
fn file_name(owner: &str) -> String {
    let fnv = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
    format!("{:016x}", owner.bytes().fold(0xcbf2_9ce4_8422_2325, fnv))
}
