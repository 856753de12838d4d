//! `outboard serve`: its first request, what sessions cost it, and its console.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::{StreamExt, stream};
use outboard_testkit::Client;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::process::{Child, Command};

use crate::context::{Bench, Subject, number, output, start, supplied};
use crate::measure::{median, median_of, now, private_kib, resident_kib};
use crate::report::{row, target_row};

pub(crate) const TOKEN: &str = "a-token-for-benchmarks";
const WAITING: u64 = 5000;
const STORED: u64 = 100_000;
/// Each gives three events.
const CONSOLE_STEPS: u64 = 3334;

pub(crate) struct Server {
    child: Child,
    pub client: Client,
}

impl Server {
    pub(crate) async fn start(bench: &Bench, data: &Path) -> Result<Self> {
        Self::start_as(bench, &mut bench.outboard(data)).await
    }

    pub(crate) async fn start_as(bench: &Bench, command: &mut Command) -> Result<Self> {
        command.args(["serve", "--listen", "127.0.0.1:0"]).env("OUTBOARD_TOKEN", TOKEN);
        let (child, line) = start(command).await?;
        let url = line.split_whitespace().find(|word| word.starts_with("http://"));
        let url = url.context("no address")?.to_owned();
        // The testkit's own HTTP client would give up during an outage.
        Ok(Self { child, client: Client { url, token: TOKEN.into(), http: bench.client.clone() } })
    }

    /// Makes a session with this message, and returns its path.
    pub(crate) async fn session(&self, message: &str) -> String {
        self.client.create("/v1/sessions", json!({"message": message})).await
    }

    async fn whole_turn(&self) {
        let session = self.session("steps=0").await;
        while self.client.get(&session).await.json(200)["status"] != "idle" {}
    }

    pub(crate) fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_raw(self.pid()?.cast_signed()).context("no pid")?, signal)?)
    }

    pub(crate) fn pid(&self) -> Result<u32> {
        self.child.id().context("the server has ended")
    }
}

pub(crate) async fn first_request(bench: &Bench) -> Result<f64> {
    let data = bench.folder()?;
    let server = Server::start(bench, data.path()).await?;
    median_of(300, async || {
        let began = now();
        server.whole_turn().await;
        Ok(bench.seen().await?.1 - began)
    })
    .await
}

pub(crate) async fn memory(bench: &Bench) -> Result<()> {
    let pi = bench.figures(Subject::Pi, json!({"scenario": "hold", "runs": 1000})).await?;
    let pi_rest = ("Pi", number(&pi, "rest_kib")? / 1024.0);
    let data = bench.folder()?;
    let server = Server::start(bench, data.path()).await?;
    server.whole_turn().await;
    let (rest, before) = (resident_kib(server.pid()?)?, bench.seen().await?.0);
    target_row("Memory at rest", rest / 1024.0, "MiB", pi_rest, 5.0);

    let private = Some(("Pi", number(&pi, "private_kib")? / 1024.0));
    let ours = private_kib(server.pid()?)? / 1024.0;
    row("Memory at rest that is not pages of a file", ours, "MiB", private);

    let hold = async |_| drop(server.session("steps=hold").await);
    stream::iter(0..WAITING).for_each_concurrent(16, hold).await;
    bench.wait_for_request(before + WAITING).await?;
    let each = (resident_kib(server.pid()?)? - rest) / WAITING as f64;
    let title = format!("Memory for each of {WAITING} sessions waiting on the model");
    target_row(&title, each, "KiB", ("Pi, with 1000", number(&pi, "each_kib")?), 5.0);
    Ok(())
}

pub(crate) async fn idle(bench: &Bench) -> Result<()> {
    let (few, many) = (bench.folder()?, bench.folder()?);
    for (folder, runs) in [(&few, 1), (&many, STORED)] {
        let fill = json!({"scenario": "fill", "lanes": 200, "runs": runs});
        output(&mut bench.worker(Subject::Outboard, folder.path(), fill)?).await?;
    }
    let (mut times, mut sizes) = ([Vec::new(), Vec::new()], [Vec::new(), Vec::new()]);
    for round in 0..22 {
        let began = now();
        let server = Server::start(bench, [&few, &many][round % 2].path()).await?;
        server.client.get("/v1/sessions?limit=1").await.json(200);
        times[round % 2].push(now() - began);
        // Long enough for the first round of upkeep.
        tokio::time::sleep(Duration::from_millis(200)).await;
        sizes[round % 2].push(resident_kib(server.pid()?)? / 1024.0);
    }
    let ([one_time, time], [one_size, size]) = (times.map(median), sizes.map(median));
    let title = format!("Server start to first answer, {STORED} idle sessions stored");
    row(&title, time, "ms", Some(("one stored", one_time)));
    row("Memory then", size, "MiB", Some(("one stored", one_size)));
    let bytes = many.path().join("outboard.db").metadata()?.len() as f64;
    row("Disk for each, with one turn", bytes / STORED as f64 / 1024.0, "KiB", None);
    Ok(())
}

/// The web console in Chromium, on a long session.
pub(crate) async fn console(bench: &Bench) -> Result<()> {
    let data = bench.folder()?;
    for steps in [CONSOLE_STEPS, 3] {
        let history = json!({"scenario": "history", "steps": steps});
        output(&mut bench.worker(Subject::Outboard, data.path(), history)?).await?;
    }
    let server = Server::start(bench, data.path()).await?;
    let mut node = Command::new(supplied("OUTBOARD_TEST_NODE")?);
    node.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/console.mjs")).args([&server.client.url, TOKEN]);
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
