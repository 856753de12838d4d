//! Changes the caps of a container that exists.

use outboard_driver::{Result, Settings};
use serde_json::{Value, json};

use super::api::{Api, Body};

/// An update cannot take a cap on memory away, so it sets one that no machine reaches.
const NO_MEMORY_CAP: u64 = 1 << 50;

/// The daemon refuses a cap above the cores that it has, which is no cap at all.
pub(super) async fn nano_cpus(api: &Api, settings: &Settings) -> Result<Option<u64>> {
    let Some(cpus) = settings.cpus else { return Ok(None) };
    let is_cap = cpus <= 1.0 || cpus <= cores(api).await?;
    Ok(is_cap.then_some((cpus * 1e9) as u64))
}

async fn cores(api: &Api) -> Result<f64> {
    Ok(api.info().await?["NCPU"].as_f64().unwrap_or(f64::INFINITY))
}

/// Sets those caps that differ from the ones in `container`, which is its description.
pub(super) async fn update(api: &Api, container: &Value, settings: &Settings) -> Result<()> {
    let has = |name: &str| container["HostConfig"][name].as_u64().filter(|cap| *cap > 0);
    let mut changes = json!({});
    let memory = settings.memory_mb.map(|megabytes| u64::from(megabytes) << 20);
    if memory != has("Memory").filter(|cap| *cap != NO_MEMORY_CAP) {
        let memory = memory.unwrap_or(NO_MEMORY_CAP);
        (changes["Memory"], changes["MemorySwap"]) = (memory.into(), memory.into());
    }
    if settings.pids.map(u64::from) != has("PidsLimit") {
        changes["PidsLimit"] = settings.pids.map_or(-1, i64::from).into();
    }
    match nano_cpus(api, settings).await? {
        cpus if cpus == has("NanoCpus") => {}
        Some(cpus) => changes["NanoCpus"] = cpus.into(),
        None => changes["NanoCpus"] = ((cores(api).await? * 1e9) as u64).into(),
    }
    if changes == json!({}) {
        return Ok(());
    }
    let path = format!("/containers/{}/update", container["Id"].as_str().unwrap_or_default());
    api.post(&path, Body::Json(changes)).await?.done("change the container's caps").map(drop)
}
