//! Checks the daemon without starting a container.

use outboard_driver::{Diagnosis, Result};

use super::{api::Api, check_platform, image};

pub(super) async fn check(api: &Api) -> Result<Vec<Diagnosis>> {
    check_platform(api)?;
    let version = api.version["Version"].as_str().unwrap_or_default();
    let daemon = Diagnosis::good("Docker daemon", format!("version {version} at {}", api.endpoint));

    let info = api.info().await?;
    let caps = [("MemoryLimit", "`memory_mb`"), ("PidsLimit", "`pids`"), ("CpuCfsQuota", "`cpus`")];
    let unmet: Vec<_> = caps.iter().filter(|cap| info[cap.0] == false).map(|cap| cap.1).collect();
    let caps = if unmet.is_empty() {
        Diagnosis::good("Docker caps", "memory, pids and CPU caps are in force")
    } else {
        let fix = "give the daemon those cgroup controllers; a rootless one needs cgroup v2 and Delegate=yes";
        Diagnosis::degraded("Docker caps", format!("not in force: {}", unmet.join(", ")), fix)
    };

    let name = image::default_name();
    let state = match image::inspect(api, &name).await? {
        Some(_) => "is there",
        None => "will be built on first use, which takes a few minutes",
    };
    Ok(vec![daemon, caps, Diagnosis::good("Docker default image", format!("{name} {state}"))])
}
