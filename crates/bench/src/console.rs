//! The web console in Chromium, on a long session.

use anyhow::Result;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::context::{Bench, Subject, number, output, supplied};
use crate::report::row;
use crate::server::{Server, TOKEN};

/// Each gives three events.
const STEPS: u64 = 3334;

pub(crate) async fn long_session(bench: &Bench) -> Result<()> {
    let data = bench.folder()?;
    for steps in [STEPS, 3] {
        let history = json!({"scenario": "history", "steps": steps});
        output(&mut bench.worker(Subject::Outboard, data.path(), history)?).await?;
    }
    let server = Server::start(bench, data.path()).await?;
    let mut node = Command::new(supplied("OUTBOARD_TEST_NODE")?);
    node.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/console.mjs")).args([&server.url, TOKEN]);
    let figures: Value = serde_json::from_slice(&output(&mut node).await?)?;
    let figure = |name| number(&figures, name);

    let title = format!("Console: opening a session of {} events, at its end", figure("events")?);
    row(&title, figure("open_ms")?, "ms", Some(("one of 3 steps", figure("open_short_ms")?)));
    row("Loaded by then", figure("loaded")?, "events", None);
    row("A frame while scrolling back to its start, median", figure("frame_ms")?, "ms", None);
    row("The same, 99th percentile", figure("slow_frame_ms")?, "ms", None);
    row("Most on the page at once", figure("elements")?, "elements", None);
    Ok(())
}
