//! Finds sandboxes on the daemon without their records.

use outboard_driver::remote::{ID_LABEL, LOCATION_LABEL, STORE_LABEL, escape};
use outboard_driver::{Context, Inspection, Listed, Result};
use serde_json::{Value, json};

use super::api::Api;
use super::spec::{self, WORKSPACE};

/// Volumes count too, since they outlive a pruned container.
pub(super) async fn list(api: &Api, context: &Context) -> Result<Vec<Listed>> {
    let filters = escape(&json!({ "label": [ID_LABEL] }).to_string());
    let containers = api.get(&format!("/containers/json?all=1&filters={filters}")).await?;
    let containers = containers.done("list containers")?.json();
    let volumes = api.get(&format!("/volumes?filters={filters}")).await?;
    let volumes = volumes.done("list volumes")?.json();
    let listed = |it: &Value| {
        Some(Listed {
            id: it["Labels"][ID_LABEL].as_str()?.to_owned(),
            location: it["Labels"][LOCATION_LABEL].as_str().map(str::to_owned),
            has_other_label: it["Labels"][STORE_LABEL] != *context.label,
            is_running: it["State"] == "running",
        })
    };
    let all = [&containers, &volumes["Volumes"]].into_iter().filter_map(Value::as_array).flatten();
    Ok(all.filter_map(listed).collect())
}

pub(super) async fn inspect(api: &Api, id: &str) -> Result<Option<Inspection>> {
    let Some(container) = api.container(&spec::container_name(id)).await? else {
        let [home, workspace] = spec::volume_names(id);
        let has_files = api.has_volume(&home).await? || api.has_volume(&workspace).await?;
        return Ok(has_files.then(Inspection::default));
    };
    let (state, config) = (&container["State"], &container["Config"]);
    let arguments = config["Cmd"].as_array().into_iter().flatten();
    let workspace = arguments.skip_while(|it| *it != "--workspace").nth(1).and_then(Value::as_str);
    let finished = state["FinishedAt"].as_str().and_then(|it| it.parse::<jiff::Timestamp>().ok());
    Ok(Some(Inspection {
        is_running: state["Running"] == true,
        may_be_unused: state["Status"] == "created",
        stopped_at: finished.and_then(|at| at.try_into().ok()),
        image: config["Image"].as_str().map(str::to_owned),
        dir: workspace.filter(|it| *it != WORKSPACE).map(Into::into),
        ..Inspection::default()
    }))
}
