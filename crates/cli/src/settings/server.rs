use serde::Deserialize;

/// `[server]` in the config file.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ServerSettings {
    pub listen: Option<String>,
    pub node_url: Option<String>,
}
