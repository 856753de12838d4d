//! The loop's speed, beside Pi Durable's.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::context::{Bench, MODEL, Subject, model_variables, number, output, supplied};
use crate::measure::{median_of, medians_of, now};
use crate::report::{row, target_row};

const PI: &str = "Pi";
const PYTHON_PROGRAM: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../../clients/python/scripts/benchmark_start.py");

pub(crate) async fn start(bench: &Bench) -> Result<()> {
    let run =
        async |mut command: Command| to_request(bench, command.args(["run", "steps=0"])).await;
    let pi = pi_start(bench).await?;
    let fresh = median_of(30, async || run(bench.outboard(bench.folder()?.path())).await).await?;
    target_row("Process start to first model request, new database", fresh, "ms", pi, 60.0);
    let kept = bench.folder()?;
    let again = median_of(30, async || run(bench.outboard(kept.path())).await).await?;
    target_row("Process start to first model request, database in place", again, "ms", pi, 60.0);

    let first =
        async |subject| number(&bench.figures(subject, json!({"scenario": "first"})).await?, "ms");
    let (pi, ours) = ((PI, first(Subject::Pi).await?), first(Subject::Outboard).await?);
    target_row("New session and message to first model request, library", ours, "ms", pi, 25.0);
    let ours = crate::server::first_request(bench).await?;
    target_row("New session and message to first model request, HTTP", ours, "ms", pi, 15.0);
    Ok(())
}

/// The start of a Python program that uses the wheel.
pub(crate) async fn python_start(bench: &Bench) -> Result<()> {
    let pi = pi_start(bench).await?;
    let ours = median_of(15, async || {
        let data = bench.folder()?;
        let mut python = Command::new(supplied("OUTBOARD_BENCH_PYTHON")?);
        python.arg(PYTHON_PROGRAM).env_clear().envs(model_variables(&bench.url));
        python.env("HOME", data.path()).env("OUTBOARD_MODEL", MODEL);
        to_request(bench, &mut python).await
    });
    let measure = "Python's start to first model request, private server, new database";
    target_row(measure, ours.await?, "ms", pi, 2.0);
    Ok(())
}

async fn pi_start(bench: &Bench) -> Result<(&'static str, f64)> {
    let taken = median_of(6, async || {
        let (folder, options) = (bench.folder()?, json!({"scenario": "cold"}));
        to_request(bench, &mut bench.worker(Subject::Pi, folder.path(), options)?).await
    });
    Ok((PI, taken.await?))
}

/// The time from a program's start to its model request.
async fn to_request(bench: &Bench, command: &mut Command) -> Result<f64> {
    let began = now();
    output(command).await?;
    Ok(bench.seen().await?.1 - began)
}

pub(crate) async fn steps(bench: &Bench) -> Result<()> {
    for (steps, runs) in [(50, 10), (500, 1)] {
        let mut options = json!({"scenario": "load", "lanes": 1, "runs": runs, "steps": steps});
        let (pi, pi_cpu) = load(bench, Subject::Pi, 3, &options).await?;
        let (ours, our_cpu) = load(bench, Subject::Outboard, 5, &options).await?;
        target_row(&format!("One step, in a turn of {steps}"), ours, "ms", (PI, pi), 20.0);
        row("CPU for it", our_cpu, "ms", Some((PI, pi_cpu)));
        options["writes"] = true.into();
        let ours = load(bench, Subject::Outboard, 5, &options).await?.0;
        let title = format!("One step that writes, in a turn of {steps}");
        target_row(&title, ours, "ms", (PI, pi), 12.0);
    }
    Ok(())
}

pub(crate) async fn throughput(bench: &Bench) -> Result<()> {
    for lanes in [100, 1000] {
        let options = |runs| json!({"scenario": "load", "lanes": lanes, "runs": runs, "steps": 2});
        let pi = load(bench, Subject::Pi, 3, &options(lanes)).await?.0;
        let ours = load(bench, Subject::Outboard, 3, &options(5000)).await?.0;
        let title = format!("Steps a second, {lanes} sessions of 3 steps at once");
        target_row(&title, 1e3 / ours, "/s", (PI, 1e3 / pi), 50.0);
    }
    Ok(())
}

pub(crate) async fn long_turn(bench: &Bench) -> Result<()> {
    let [early_ms, late_ms, early_kib, late_kib, compactions] = medians_of(5, async || {
        let figures = bench.figures(Subject::Outboard, json!({"scenario": "long"})).await?;
        Ok(serde_json::from_value(figures)?)
    })
    .await?;
    let title = format!(
        "Steps 700–1000 of a turn with a 20,000-token window ({compactions} compactions), each"
    );
    row(&title, late_ms, "ms", Some(("steps 100–400", early_ms)));
    row("Memory at step 1000", late_kib / 1024.0, "MiB", Some(("step 400", early_kib / 1024.0)));
    Ok(())
}

/// What the length of a journal costs the next message, which has to load it.
pub(crate) async fn history(bench: &Bench) -> Result<()> {
    for (window, how) in [(1_000_000, "never compacted"), (20_000, "with a 20,000-token window")] {
        let figures = async |steps: u32| {
            let options = json!({"scenario": "revisit", "steps": steps, "window": window});
            bench.figures(Subject::Outboard, options).await
        };
        let (short, long) = (figures(500).await?, figures(5000).await?);
        let measures =
            [("ms", "Message to first model request"), ("page_ms", "The last 100 events")];
        for (name, what) in measures {
            let title = format!("{what}, idle session of 5000 steps, {how}");
            row(&title, number(&long, name)?, "ms", Some(("500 steps", number(&short, name)?)));
        }
    }
    Ok(())
}

/// The median wall time and CPU time of a step, over `processes` runs of the scenario.
pub(crate) async fn load(
    bench: &Bench,
    subject: Subject,
    processes: usize,
    options: &Value,
) -> Result<(f64, f64)> {
    let [wall, cpu] = medians_of(processes, async || {
        let figures = bench.figures(subject, options.clone()).await?;
        let expected = number(options, "runs")? * (number(options, "steps")? + 1.0);
        ensure!(figures["steps"] == expected, "expected {expected} steps, and got {figures}");
        Ok([number(&figures, "ms")?, number(&figures, "cpu_ms")?])
    })
    .await?;
    Ok((wall, cpu))
}
