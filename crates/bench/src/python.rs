//! The start of a Python program that uses the wheel, beside Pi Durable's start.

use anyhow::Result;
use serde_json::json;
use tokio::process::Command;

use crate::context::{Bench, MODEL, Subject, model_variables, output, supplied};
use crate::measure::{median_of, now};
use crate::report::target_row;

const PROGRAM: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../../clients/python/scripts/benchmark_start.py");

pub(crate) async fn start(bench: &Bench) -> Result<()> {
    let to_request = async |mut command: Command| {
        let began = now();
        output(&mut command).await?;
        Ok(bench.seen().await?.1 - began)
    };
    let pi = median_of(6, async || {
        let folder = bench.folder()?;
        to_request(bench.worker(Subject::Pi, folder.path(), json!({"scenario": "cold"}))?).await
    });
    let pi = ("Pi", pi.await?);
    let ours = median_of(15, async || {
        let data = bench.folder()?;
        let mut python = Command::new(supplied("OUTBOARD_BENCH_PYTHON")?);
        python.arg(PROGRAM).env_clear().envs(model_variables(&bench.url));
        python.env("HOME", data.path()).env("OUTBOARD_MODEL", MODEL);
        to_request(python).await
    });
    let measure = "Python's start to first model request, private server, new database";
    target_row(measure, ours.await?, "ms", pi, 2.0);
    Ok(())
}
