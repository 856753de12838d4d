//! Outboard's benchmarks, beside its peers, against one stand-in model. Run `cargo xtask bench`.
//!
//! The model and each measured backend are processes of their own, made by running this program again.

mod agents;
mod chart;
mod console;
mod harnesses;
mod load;
mod measure;
mod model;
mod report;
mod sandboxes;
mod server;
mod sizes;
mod stage;
mod stores;
mod worker;

use anyhow::{Result, bail};

use crate::stage::Stage;

const PARTS: &[&str] = &[
    "start",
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

    let stage = Stage::set().await?;
    report::heading(&stage)?;
    for &part in &parts {
        match part {
            "start" => agents::start(&stage).await?,
            "steps" => agents::steps(&stage).await?,
            "throughput" => agents::throughput(&stage).await?,
            "memory" => server::memory(&stage).await?,
            "idle" => server::idle(&stage).await?,
            "long" => agents::long_turn(&stage).await?,
            "history" => agents::history(&stage).await?,
            "console" => console::long_session(&stage).await?,
            "harnesses" => harnesses::all(&stage).await?,
            "sizes" => sizes::all(&stage).await?,
            "stores" => stores::all(&stage).await?,
            "rate-limit" => load::provider::rate_limit(&stage).await?,
            "outage" => load::provider::outage(&stage).await?,
            "disk" => load::disk::all(&stage).await?,
            "requests" => load::requests::all(&stage).await?,
            _ => sandboxes::all(&stage).await?,
        }
    }
    if parts == PARTS {
        report::draw()?;
    }
    Ok(())
}
