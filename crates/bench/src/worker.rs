//! One scenario on the library, in a fresh process. `pi/worker.mjs` does the same on Pi Durable.

use std::convert::Infallible;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::try_join_all;
use outboard::{Agent, Builder, EventRange, Limits, NewSession, Outboard, Session, Tool};
use serde_json::{Value, json};

use crate::context::{MODEL, client, model_variables};
use crate::measure::{cpu, median, now, resident_kib, time};

pub(crate) async fn run(options: Value) -> Result<()> {
    let text = |name: &str| options[name].as_str().with_context(|| format!("no {name}"));
    let count = |name: &str| options[name].as_i64().unwrap_or(0);
    let builder = Outboard::builder(text("folder")?).variables(model_variables(text("url")?));
    let outboard = text("database").into_iter().fold(builder, Builder::database_url).open().await?;
    let noop = Tool::new("noop", "Does nothing", async |_: Value| Ok::<_, Infallible>("ok"));
    let agent = with_tool(if options["writes"] == true { noop } else { noop.read_only() });

    let load = ["lanes", "runs", "steps"].map(count);
    let figures = match text("scenario")? {
        "first" => first_request(&outboard, &agent, text("url")?).await?,
        "load" => {
            turns(&outboard, &agent, [1, 10, 10]).await?;
            let (began, used, before) = (now(), cpu(), outboard.stats().steps);
            turns(&outboard, &agent, load).await?;
            let steps = (outboard.stats().steps - before) as f64;
            json!({"steps": steps, "ms": (now() - began) / steps, "cpu_ms": (cpu() - used) / steps})
        }
        "fill" => turns(&outboard, &agent, load).await.map(|()| json!({}))?,
        "history" => {
            turn(&outboard, &agent.context_window(20_000), count("steps")).await?;
            json!({})
        }
        "revisit" => {
            let agent = agent.context_window(count("window").try_into()?);
            revisit(&turn(&outboard, &agent, count("steps")).await?, text("url")?).await?
        }
        "long" => long_turn(&outboard).await?,
        other => bail!("no scenario {other}"),
    };
    outboard.close().await;
    println!("{figures}");
    Ok(())
}

/// With all the built-in tools too, as a real agent would have.
fn with_tool(tool: Tool) -> Agent {
    Agent::new(MODEL).tool(tool).limits(Limits::default().steps_per_turn(10_000))
}

async fn turn(outboard: &Outboard, agent: &Agent, steps: i64) -> Result<Session> {
    let session =
        outboard.session(NewSession::new(agent.clone()).message(format!("steps={steps}"))).await?;
    let mut follower = session.follow(0);
    loop {
        if let outboard::EventKind::TurnEnded { error, .. } = follower.next_event().await?.kind {
            ensure!(error.is_none(), "the turn failed: {error:?}");
            return Ok(session);
        }
    }
}

/// `runs` new sessions, `lanes` at a time, each with one turn of `steps` tool calls.
async fn turns(outboard: &Outboard, agent: &Agent, [lanes, runs, steps]: [i64; 3]) -> Result<()> {
    let left = Arc::new(AtomicI64::new(runs));
    let lane = |_| {
        let (outboard, agent, left) = (outboard.clone(), agent.clone(), left.clone());
        tokio::spawn(async move {
            while left.fetch_sub(1, Relaxed) > 0 {
                turn(&outboard, &agent, steps).await?;
            }
            Ok(())
        })
    };
    try_join_all((0..lanes).map(lane)).await?.into_iter().collect()
}

async fn first_request(outboard: &Outboard, agent: &Agent, url: &str) -> Result<Value> {
    let (client, mut times) = (client()?, Vec::new());
    for _ in 0..300 {
        let began = now();
        turn(outboard, agent, 0).await?;
        times.push(crate::model::seen(&client, url).await?.1 - began);
    }
    Ok(json!({"ms": median(times.split_off(100))}))
}

async fn revisit(session: &Session, url: &str) -> Result<Value> {
    let (client, mut times, mut pages) = (client()?, Vec::new(), Vec::new());
    for _ in 0..20 {
        let began = now();
        session.ask("steps=0").await?;
        times.push(crate::model::seen(&client, url).await?.1 - began);
        pages.push(time(session.events(EventRange::Before(u64::MAX), 100)).await?);
    }
    Ok(json!({"ms": median(times), "page_ms": median(pages)}))
}

/// A thousand steps whose results keep filling a small window.
///
/// Returns the milliseconds of an early and of a late step, the KiB after each, and the number of compactions.
async fn long_turn(outboard: &Outboard) -> Result<Value> {
    let samples = Arc::new(Mutex::new(Vec::new()));
    let noted = samples.clone();
    let noop = Tool::new("noop", "Does nothing", move |_: Value| {
        let sample = resident_kib(std::process::id()).map(|kib| (now(), kib));
        let result = sample.map(|sample| noted.lock().map(|mut noted| noted.push(sample)).is_ok());
        async move { result.map(|_| "a line of output\n".repeat(60)) }
    });
    turn(outboard, &with_tool(noop.read_only()).context_window(20_000), 1000).await?;
    let samples = samples.lock().ok().context("the tool panicked")?;
    ensure!(samples.len() == 1000, "the turn had {} steps", samples.len());
    let step_ms = |from: usize| (samples[from + 299].0 - samples[from].0) / 299.0;
    let compactions = outboard.stats().compactions;
    Ok(json!([step_ms(100), step_ms(700), samples[399].1, samples[999].1, compactions]))
}
