//! `outboard serve`: its first request, and what sessions cost it.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::process::{Child, Command};

use crate::context::{Bench, Subject, number, output, start};
use crate::measure::{median, median_of, now, private_kib, resident_kib};
use crate::report::{row, target_row};

pub(crate) const TOKEN: &str = "a-token-for-benchmarks";
const WAITING: u64 = 5000;
const STORED: u64 = 100_000;

pub(crate) struct Server<'a> {
    bench: &'a Bench,
    child: Child,
    pub url: String,
}

impl<'a> Server<'a> {
    pub(crate) async fn start(bench: &'a Bench, data: &Path) -> Result<Self> {
        Self::start_as(bench, &mut bench.outboard(data)).await
    }

    pub(crate) async fn start_as(bench: &'a Bench, command: &mut Command) -> Result<Self> {
        let (child, line) =
            start(command.args(["serve", "--listen", "127.0.0.1:0"]).env("OUTBOARD_TOKEN", TOKEN))
                .await?;
        let url = line
            .split_whitespace()
            .find(|word| word.starts_with("http://"))
            .context("no address")?;
        Ok(Self { bench, child, url: url.to_owned() })
    }

    pub(crate) async fn session(&self, message: &str) -> Result<Value> {
        let post = self
            .bench
            .client
            .post(format!("{}/v1/sessions", self.url))
            .json(&json!({"message": message}));
        Ok(post.bearer_auth(TOKEN).send().await?.error_for_status()?.json().await?)
    }

    async fn get(&self, path: &str) -> Result<Value> {
        let get = self.bench.client.get(format!("{}{path}", self.url)).bearer_auth(TOKEN);
        Ok(get.send().await?.error_for_status()?.json().await?)
    }

    async fn whole_turn(&self) -> Result<()> {
        let mut session = self.session("steps=0").await?;
        let path = format!("/v1/sessions/{}", session["id"].as_str().context("no id")?);
        while session["status"] != "idle" {
            session = self.get(&path).await?;
        }
        Ok(())
    }

    pub(crate) fn signal(&self, signal: Signal) -> Result<()> {
        let pid = self.child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
        Ok(kill_process(pid.context("the server has ended")?, signal)?)
    }

    pub(crate) fn resident_kib(&self) -> Result<f64> {
        resident_kib(self.pid()?)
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
        server.whole_turn().await?;
        Ok(bench.seen().await?.1 - began)
    })
    .await
}

pub(crate) async fn memory(bench: &Bench) -> Result<()> {
    let pi = bench.figures(Subject::Pi, json!({"scenario": "hold", "runs": 1000})).await?;
    let pi_rest = ("Pi", number(&pi, "rest_kib")? / 1024.0);
    let data = bench.folder()?;
    let server = Server::start(bench, data.path()).await?;
    server.whole_turn().await?;
    let (rest, before) = (server.resident_kib()?, bench.seen().await?.0);
    target_row("Memory at rest", rest / 1024.0, "MiB", pi_rest, 5.0);

    let private = Some(("Pi", number(&pi, "private_kib")? / 1024.0));
    row(
        "Memory at rest that is not pages of a file",
        private_kib(server.pid()?)? / 1024.0,
        "MiB",
        private,
    );

    let sessions = stream::iter(0..WAITING).map(Ok);
    sessions
        .try_for_each_concurrent(16, async |_| server.session("steps=hold").await.map(drop))
        .await?;
    bench.wait_for_request(before + WAITING).await?;
    let each = (server.resident_kib()? - rest) / WAITING as f64;
    let title = format!("Memory for each of {WAITING} sessions waiting on the model");
    target_row(&title, each, "KiB", ("Pi, with 1000", number(&pi, "each_kib")?), 5.0);
    Ok(())
}

pub(crate) async fn idle(bench: &Bench) -> Result<()> {
    let (few, many) = (bench.folder()?, bench.folder()?);
    for (folder, runs) in [(&few, 1), (&many, STORED)] {
        output(&mut bench.worker(
            Subject::Outboard,
            folder.path(),
            json!({"scenario": "fill", "lanes": 200, "runs": runs}),
        )?)
        .await?;
    }
    let (mut times, mut sizes) = ([Vec::new(), Vec::new()], [Vec::new(), Vec::new()]);
    for round in 0..22 {
        let began = now();
        let server = Server::start(bench, [&few, &many][round % 2].path()).await?;
        server.get("/v1/sessions?limit=1").await?;
        times[round % 2].push(now() - began);
        // Long enough for the first round of upkeep.
        tokio::time::sleep(Duration::from_millis(200)).await;
        sizes[round % 2].push(server.resident_kib()? / 1024.0);
    }
    let ([one_time, time], [one_size, size]) = (times.map(median), sizes.map(median));
    row(
        &format!("Server start to first answer, {STORED} idle sessions stored"),
        time,
        "ms",
        Some(("one stored", one_time)),
    );
    row("Memory then", size, "MiB", Some(("one stored", one_size)));
    let bytes = many.path().join("outboard.db").metadata()?.len() as f64;
    row("Disk for each, with one turn", bytes / STORED as f64 / 1024.0, "KiB", None);
    Ok(())
}
