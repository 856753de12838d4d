//! Outboard's benchmarks, beside its peers, against one stand-in model. Run `cargo xtask bench`.
//!
//! The model and each measured backend are processes of their own, made by running this program again.

mod agents;
mod chart;
mod context;
mod harnesses;
mod load;
mod measure;
mod model;
mod report;
mod sandboxes;
mod server;
mod sizes;
mod stores;
mod worker;

use anyhow::{Context, Result};
use futures_util::future::LocalBoxFuture;

use crate::context::Bench;

type Part = fn(&Bench) -> LocalBoxFuture<'_, Result<()>>;

const PARTS: &[(&str, Part)] = &[
    ("start", |bench| Box::pin(agents::start(bench))),
    ("python", |bench| Box::pin(agents::python_start(bench))),
    ("steps", |bench| Box::pin(agents::steps(bench))),
    ("throughput", |bench| Box::pin(agents::throughput(bench))),
    ("memory", |bench| Box::pin(server::memory(bench))),
    ("idle", |bench| Box::pin(server::idle(bench))),
    ("long", |bench| Box::pin(agents::long_turn(bench))),
    ("history", |bench| Box::pin(agents::history(bench))),
    ("console", |bench| Box::pin(server::console(bench))),
    ("harnesses", |bench| Box::pin(harnesses::all(bench))),
    ("stores", |bench| Box::pin(stores::all(bench))),
    ("sandboxes", |bench| Box::pin(sandboxes::all(bench))),
    ("sizes", |bench| Box::pin(sizes::all(bench))),
    ("rate-limit", |bench| Box::pin(load::provider::rate_limit(bench))),
    ("outage", |bench| Box::pin(load::provider::outage(bench))),
    ("disk", |bench| Box::pin(load::disk::all(bench))),
    ("requests", |bench| Box::pin(load::requests::all(bench))),
];

/// The one that the `outboard` command has.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() -> Result<()> {
    #[allow(deprecated, reason = "only plain HTTP is spoken here, but a client needs a provider")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    measure::allow_many_connections()?;

    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let all: Vec<_> = PARTS.iter().map(|(name, _)| *name).collect();
    let names = match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["model"] => return model::serve().await,
        // On a worker thread, as a server's requests would be.
        ["worker", options] => {
            return tokio::spawn(worker::run(serde_json::from_str(options)?)).await?;
        }
        ["size", sandbox, subject, job, size] => {
            return sizes::job(sandbox, subject, job, size.parse()?).await;
        }
        [] => all.clone(),
        some => some.to_vec(),
    };
    let find = |name: &&str| {
        let advice = format!("name any of {}, or none for all", all.join(", "));
        let found = PARTS.iter().find(|part| part.0 == *name);
        found.with_context(|| format!("there is no benchmark `{name}`; {advice}"))
    };
    let parts = names.iter().map(find).collect::<Result<Vec<_>>>()?;

    let bench = Bench::start().await?;
    report::heading(&bench)?;
    for (_, part) in parts {
        part(&bench).await?;
    }
    if names == all {
        report::draw()?;
    }
    Ok(())
}
