//! The loop's speed, beside Pi Durable's.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::measure::{median_of, medians_of, now};
use crate::report::{FROM_SOURCE, aimed, row};
use crate::stage::{Stage, Subject, number, output};

const PI: &str = "Pi";

pub(crate) async fn start(stage: &Stage) -> Result<()> {
    let to_request = async |mut command| {
        let began = now();
        output(&mut command).await?;
        Ok(stage.seen().await?.1 - began)
    };
    let run = async |mut command: Command| {
        command.args(["run", "steps=0"]);
        to_request(command).await
    };
    let pi = median_of(6, async || {
        let folder = stage.folder()?;
        to_request(stage.worker(Subject::Pi, folder.path(), json!({"scenario": "cold"}))?).await
    });
    let pi = (PI, pi.await?);
    let fresh = median_of(30, async || run(stage.outboard(stage.folder()?.path())).await).await?;
    aimed("Process start to first model request, new database", fresh, "ms", pi, 60.0);
    let installed = async || run(stage.outboard_from_source(stage.folder()?.path())).await;
    row(FROM_SOURCE, median_of(30, installed).await?, "ms", Some(pi));
    let kept = stage.folder()?;
    let again = median_of(30, async || run(stage.outboard(kept.path())).await).await?;
    aimed("Process start to first model request, database in place", again, "ms", pi, 60.0);

    let first =
        async |subject| number(&stage.figures(subject, json!({"scenario": "first"})).await?, "ms");
    let (pi, ours) = ((PI, first(Subject::Pi).await?), first(Subject::Outboard).await?);
    aimed("New session and message to first model request, library", ours, "ms", pi, 25.0);
    let ours = crate::server::first_request(stage).await?;
    aimed("New session and message to first model request, HTTP", ours, "ms", pi, 15.0);
    Ok(())
}

pub(crate) async fn steps(stage: &Stage) -> Result<()> {
    for (steps, runs) in [(50, 10), (500, 1)] {
        let options = json!({"scenario": "load", "lanes": 1, "runs": runs, "steps": steps});
        let (pi, pi_cpu) = load(stage, Subject::Pi, 3, &options).await?;
        let (ours, our_cpu) = load(stage, Subject::Outboard, 5, &options).await?;
        aimed(&format!("One step, in a turn of {steps}"), ours, "ms", (PI, pi), 20.0);
        row("CPU for it", our_cpu, "ms", Some((PI, pi_cpu)));
        let mut options = options;
        options["writes"] = true.into();
        let ours = load(stage, Subject::Outboard, 5, &options).await?.0;
        aimed(&format!("One step that writes, in a turn of {steps}"), ours, "ms", (PI, pi), 12.0);
    }
    Ok(())
}

pub(crate) async fn throughput(stage: &Stage) -> Result<()> {
    for lanes in [100, 1000] {
        let options = |runs| json!({"scenario": "load", "lanes": lanes, "runs": runs, "steps": 2});
        let pi = load(stage, Subject::Pi, 3, &options(lanes)).await?.0;
        let ours = load(stage, Subject::Outboard, 3, &options(5000)).await?.0;
        aimed(
            &format!("Steps a second, {lanes} sessions of 3 steps at once"),
            1e3 / ours,
            "/s",
            (PI, 1e3 / pi),
            50.0,
        );
    }
    Ok(())
}

pub(crate) async fn long_turn(stage: &Stage) -> Result<()> {
    let [early_ms, late_ms, early_kib, late_kib, compactions] = medians_of(5, async || {
        let figures = stage.figures(Subject::Outboard, json!({"scenario": "long"})).await?;
        let (early, late) = (&figures["early"], &figures["late"]);
        Ok([
            number(early, "ms")?,
            number(late, "ms")?,
            number(early, "kib")?,
            number(late, "kib")?,
            number(&figures, "compactions")?,
        ])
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
pub(crate) async fn history(stage: &Stage) -> Result<()> {
    for (window, how) in [(1_000_000, "never compacted"), (20_000, "with a 20,000-token window")] {
        let figures = async |steps: u32| {
            let options = json!({"scenario": "revisit", "steps": steps, "window": window});
            stage.figures(Subject::Outboard, options).await
        };
        let (short, long) = (figures(500).await?, figures(5000).await?);
        for (name, what) in
            [("ms", "Message to first model request"), ("page_ms", "The last 100 events")]
        {
            let title = format!("{what}, idle session of 5000 steps, {how}");
            row(&title, number(&long, name)?, "ms", Some(("500 steps", number(&short, name)?)));
        }
    }
    Ok(())
}

/// The median wall time and CPU time of a step, over `processes` runs of the scenario.
pub(crate) async fn load(
    stage: &Stage,
    subject: Subject,
    processes: usize,
    options: &Value,
) -> Result<(f64, f64)> {
    let [wall, cpu] = medians_of(processes, async || {
        let figures = stage.figures(subject, options.clone()).await?;
        let expected = number(options, "runs")? * (number(options, "steps")? + 1.0);
        ensure!(
            number(&figures, "steps")? == expected,
            "expected {expected} steps, and got {figures}"
        );
        Ok([number(&figures, "ms")?, number(&figures, "cpu_ms")?])
    })
    .await?;
    Ok((wall, cpu))
}
