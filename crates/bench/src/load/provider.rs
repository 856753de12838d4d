//! Many sessions at once, on a provider that limits its rate or is down.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use outboard_testkit::{Answer, Conversation, Script};

use super::{Setup, succeeded};
use crate::context::Bench;
use crate::measure::now;
use crate::report::row;

const SESSIONS: usize = 300;
const PER_SECOND: usize = 10;
const OUTAGE: Duration = Duration::from_secs(300);

#[derive(Default)]
struct Requests {
    /// When each was served.
    served: Vec<f64>,
    refused: usize,
}

pub(crate) async fn rate_limit(bench: &Bench) -> Result<()> {
    let is_within_limit = |served: &[f64]| {
        served.iter().nth_back(PER_SECOND - 1).is_none_or(|oldest| now() - oldest >= 1000.0)
    };
    let (script, requests) =
        provider(Answer::status(429).header("retry-after", 1), is_within_limit);
    let began = now();
    let lost = lost_turns(bench, script).await?;

    let title = format!("{SESSIONS} sessions at {PER_SECOND} requests a second");
    let least = ("the least possible", (SESSIONS / PER_SECOND - 1) as f64);
    row(&format!("{title}: time to finish"), (now() - began) / 1000.0, "s", Some(least));
    let Requests { served, refused } = &*requests.lock().unwrap();
    row("Refused meanwhile", *refused as f64, "requests", Some(("served", served.len() as f64)));
    row("Lost", lost as f64, "turns", None);
    Ok(())
}

pub(crate) async fn outage(bench: &Bench) -> Result<()> {
    let ends = now() + OUTAGE.as_millis() as f64;
    let (script, requests) = provider(Answer::status(529), move |_| now() >= ends);
    let lost = lost_turns(bench, script).await?;

    let title = format!("{SESSIONS} sessions in an outage of {} s", OUTAGE.as_secs());
    row(&format!("{title}: time to finish after it"), (now() - ends) / 1000.0, "s", None);
    row("Refused meanwhile", requests.lock().unwrap().refused as f64, "requests", None);
    row("Lost", lost as f64, "turns", None);
    Ok(())
}

/// Gives `refusal` unless `may_serve` agrees, which is given the times at which the earlier requests were served.
fn provider(
    refusal: Answer,
    may_serve: impl Fn(&[f64]) -> bool + Send + Sync + 'static,
) -> (impl Script, Arc<Mutex<Requests>>) {
    let requests = Arc::<Mutex<Requests>>::default();
    let shared = requests.clone();
    let script = move |_: &Conversation| {
        let mut requests = shared.lock().unwrap();
        if may_serve(&requests.served) {
            requests.served.push(now());
            return Answer::text("Done.");
        }
        requests.refused += 1;
        refusal.clone()
    };
    (script, requests)
}

/// Gives all sessions a message at once, and waits for their turns.
async fn lost_turns(bench: &Bench, script: impl Script) -> Result<usize> {
    let data = bench.folder()?;
    let setup = Setup::start(bench, data.path(), script).await?;
    let turn = async |_| setup.first_turn(&setup.server.session("Hello.").await).await;
    let turns = join_all((0..SESSIONS).map(turn)).await;
    Ok(turns.iter().filter(|turn| !succeeded(turn)).count())
}
