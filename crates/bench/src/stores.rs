//! PostgreSQL beside SQLite, what a step costs it, and how soon one node takes over from another.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use outboard_testkit::{PostgresServer, psql};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::agents::load;
use crate::context::{Bench, Subject, supplied};
use crate::measure::{medians_of, now};
use crate::report::row;
use crate::server::Server;

const SQLITE: &str = "SQLite";

pub(crate) async fn all(bench: &Bench) -> Result<()> {
    // With PostgreSQL's own defaults, so every commit is synced.
    let bin = supplied("OUTBOARD_TEST_POSTGRES_BIN")?;
    let server = PostgresServer::create_from(Path::new(&bin), "")?;
    let url = server.url();
    costs(bench, &url).await?;
    takeovers(bench, &url).await?;
    speeds(bench, &url).await
}

async fn speeds(bench: &Bench, url: &str) -> Result<()> {
    let on_both = async |mut options: Value| {
        let sqlite = load(bench, Subject::Outboard, 3, &options).await?.0;
        clear(url);
        options["database"] = url.into();
        anyhow::Ok((load(bench, Subject::Outboard, 3, &options).await?.0, sqlite))
    };
    let rows =
        [("PostgreSQL: one step, in a turn of 50", false), ("With a tool that writes", true)];
    for (title, writes) in rows {
        let options =
            json!({"scenario": "load", "lanes": 1, "runs": 10, "steps": 50, "writes": writes});
        let (ours, sqlite) = on_both(options).await?;
        row(title, ours, "ms", Some((SQLITE, sqlite)));
    }
    let options = json!({"scenario": "load", "lanes": 100, "runs": 2000, "steps": 2});
    let (ours, sqlite) = on_both(options).await?;
    let title = "PostgreSQL: steps a second, 100 sessions of 3 steps at once";
    row(title, 1e3 / ours, "/s", Some((SQLITE, 1e3 / sqlite)));
    Ok(())
}

/// What [`metrics`] reads, with the unit of each.
const METRICS: [(&str, &str); 6] = [
    ("journal rows", ""),
    ("rows written", ""),
    ("disk", "KiB"),
    ("write-ahead log", "KiB"),
    ("commits", ""),
    ("the server's CPU", "ms"),
];

async fn costs(bench: &Bench, url: &str) -> Result<()> {
    let spent = async |lanes: u32, runs: u32, steps: u32| {
        let fill = |runs| json!({"scenario": "fill", "database": url, "writes": true, "lanes": lanes, "runs": runs, "steps": steps});
        clear(url);
        bench.figures(Subject::Outboard, fill(0)).await?;
        let before = metrics(url).await?;
        bench.figures(Subject::Outboard, fill(runs)).await?;
        let after = metrics(url).await?.into_iter().zip(before);
        anyhow::Ok(Vec::from_iter(after.map(|(after, before)| (after - before) / f64::from(runs))))
    };
    let (session, longer) = (spent(100, 500, 0).await?, spent(100, 500, 5).await?);
    let alone = spent(1, 5, 100).await?;
    for (index, (metric, unit)) in METRICS.into_iter().enumerate() {
        let title = format!("PostgreSQL, 100 sessions at once: {metric} for a session of one turn");
        row(&title, session[index], unit, None);
        let step = (longer[index] - session[index]) / 5.0;
        row("For each further step", step, unit, Some(("one session alone", alone[index] / 101.0)));
    }
    Ok(())
}

async fn metrics(url: &str) -> Result<Vec<f64>> {
    // A connection's figures are counted when its process ends.
    let others = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'outboard'";
    let mut has_ended = false;
    while !has_ended {
        has_ended = psql(url, others) == "0";
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    let sql = "SELECT (SELECT count(*) FROM outboard.entries),
            sum(n_tup_ins + n_tup_upd + n_tup_del), sum(pg_total_relation_size(relid)) / 1024,
            (pg_current_wal_lsn() - '0/0') / 1024, (SELECT coalesce(sum(number), 0) FROM outboard.batches)
        FROM pg_stat_user_tables";
    let mut metrics = psql(url, sql).split('|').map(str::parse).collect::<Result<Vec<f64>, _>>()?;

    let pid = psql(url, r"SELECT split_part(pg_read_file('postmaster.pid'), E'\n', 1)");
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat"))?;
    // The time of its children that have ended, in hundredths of a second.
    let ticks = stat.rsplit_once(") ").context("no stat")?.1.split(' ').skip(13).take(2);
    metrics.push(ticks.map(str::parse::<f64>).sum::<Result<f64, _>>()? * 10.0);
    Ok(metrics)
}

async fn takeovers(bench: &Bench, url: &str) -> Result<()> {
    let signals = [Signal::KILL, Signal::STOP, Signal::TERM];
    for (name, signal) in ["kill -9", "a freeze", "SIGTERM"].into_iter().zip(signals) {
        let [taken] = medians_of(3, async || Ok([takeover(bench, url, signal).await?])).await?;
        let title = format!("From {name} of a node to another's model request for its session");
        row(&title, taken, "ms", None);
    }
    Ok(())
}

async fn takeover(bench: &Bench, url: &str, signal: Signal) -> Result<f64> {
    clear(url);
    let node = async |data: &Path| {
        Server::start_as(bench, bench.outboard(data).env("OUTBOARD_DATABASE_URL", url)).await
    };
    let folders = [bench.folder()?, bench.folder()?];
    let (_standby, holder) = (node(folders[0].path()).await?, node(folders[1].path()).await?);
    let requests = bench.seen().await?.0;
    holder.session("steps=hold").await;
    bench.wait_for_request(requests + 1).await?;
    let began = now();
    holder.signal(signal)?;
    let resumed =
        tokio::time::timeout(Duration::from_secs(60), bench.wait_for_request(requests + 2));
    Ok(resumed.await.context("no node took over")?? - began)
}

fn clear(url: &str) {
    psql(url, "DROP SCHEMA IF EXISTS outboard CASCADE");
}
