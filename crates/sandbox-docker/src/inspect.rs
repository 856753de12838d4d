//! Finds sandboxes on the daemon without their records.

use serde_json::{Value, json};

use super::{
    api::Api,
    spec::{self, WORKSPACE},
};
use crate::{
    Result, SandboxConfig,
    drivers::{
        Found, Listed, Site,
        container::{ID_LABEL, LOCATION_LABEL, SITE_LABEL, escape},
    },
};

/// Volumes count too, since they outlive a pruned container.
pub(super) async fn list(api: &Api, site: &Site) -> Result<Vec<Listed>> {
    let filters = escape(&json!({ "label": [ID_LABEL] }).to_string());
    let containers = api.get(&format!("/containers/json?all=1&filters={filters}")).await?;
    let containers = containers.done("list containers")?.json();
    let volumes = api.get(&format!("/volumes?filters={filters}")).await?;
    let volumes = volumes.done("list volumes")?.json();
    let listed = |it: &Value| {
        Some(Listed {
            name: it["Labels"][ID_LABEL].as_str()?.to_owned(),
            location: it["Labels"][LOCATION_LABEL].as_str().map(str::to_owned),
            has_site_label: it["Labels"][SITE_LABEL] == *site.label,
            is_running: it["State"] == "running",
        })
    };
    let all = [&containers, &volumes["Volumes"]].into_iter().filter_map(Value::as_array).flatten();
    Ok(all.filter_map(listed).collect())
}

pub(super) async fn inspect(api: &Api, name: &str) -> Result<Option<Found>> {
    let container = api.get(&format!("/containers/{}/json", spec::container_name(name))).await?;
    if container.is_missing() {
        for volume in spec::volume_names(name) {
            let volume = api.get(&format!("/volumes/{volume}")).await?;
            if !volume.is_missing() {
                volume.done("inspect a volume")?;
                return Ok(Some(Found { has_run: true, ..Found::default() }));
            }
        }
        return Ok(None);
    }
    let container = container.done("inspect the container")?.json();
    let (state, config) = (&container["State"], &container["Config"]);
    let arguments = config["Cmd"].as_array().into_iter().flatten();
    let start = arguments.skip_while(|it| *it != "--workspace").nth(1).and_then(Value::as_str);
    let mut settings = SandboxConfig::new();
    settings.image = config["Image"].as_str().map(str::to_owned);
    settings.dir = start.filter(|start| *start != WORKSPACE).map(Into::into);
    Ok(Some(Found {
        is_running: state["Running"] == true,
        has_run: state["Status"] != "created",
        stopped_at: state["FinishedAt"].as_str().and_then(|time| time.parse().ok()),
        instance: None,
        config: settings,
    }))
}
