//! Outboard's benchmarks, beside its peers, against one stand-in model. Run `cargo xtask bench`.
//!
//! The model and each measured backend are processes of their own, made by running this program again.

mod agents;
mod chart;
mod console;
mod context;
mod harnesses;
mod load;
mod measure;
mod model;
mod python;
mod report;
mod sandboxes;
mod server;
mod sizes;
mod stores;
mod worker;

use anyhow::{Result, bail};

use crate::context::Bench;

const PARTS: &[&str] = &[
    "start",
    "python",
    "steps",
    "throughput",
    "memory",
    "idle",
    "long",
    "history",
    "console",
    "harnesses",
    "stores",
    "sandboxes",
    "sizes",
    "rate-limit",
    "outage",
    "disk",
    "requests",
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
    let parts = match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["model"] => return model::serve().await,
        // On a worker thread, as a server's requests would be.
        ["worker", options] => {
            return tokio::spawn(worker::run(serde_json::from_str(options)?)).await?;
        }
        ["size", sandbox, subject, job, size] => {
            return sizes::job(sandbox, subject, job, size.parse()?).await;
        }
        [] => PARTS.to_vec(),
        some => some.to_vec(),
    };
    if let Some(unknown) = parts.iter().find(|part| !PARTS.contains(part)) {
        bail!(
            "there is no benchmark `{unknown}`; name any of {}, or none for all",
            PARTS.join(", ")
        );
    }

    let bench = Bench::start().await?;
    report::heading(&bench)?;
    for &part in &parts {
        match part {
            "start" => agents::start(&bench).await?,
            "python" => python::start(&bench).await?,
            "steps" => agents::steps(&bench).await?,
            "throughput" => agents::throughput(&bench).await?,
            "memory" => server::memory(&bench).await?,
            "idle" => server::idle(&bench).await?,
            "long" => agents::long_turn(&bench).await?,
            "history" => agents::history(&bench).await?,
            "console" => console::long_session(&bench).await?,
            "harnesses" => harnesses::all(&bench).await?,
            "sizes" => sizes::all(&bench).await?,
            "stores" => stores::all(&bench).await?,
            "rate-limit" => load::provider::rate_limit(&bench).await?,
            "outage" => load::provider::outage(&bench).await?,
            "disk" => load::disk::all(&bench).await?,
            "requests" => load::requests::all(&bench).await?,
            _ => sandboxes::all(&bench).await?,
        }
    }
    if parts == PARTS {
        report::draw()?;
    }
    Ok(())
}
