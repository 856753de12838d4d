use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Error, Result, host::Rule};

/// What a sandbox may reach. Its own loopback always works.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Network {
    /// HTTP and HTTPS to public addresses, through the proxy.
    #[default]
    Web,
    /// Nothing.
    None,
    /// Only these hosts, written like `example.com`, `*.github.com` or `db.internal:8080`.
    Allow(Vec<String>),
    /// The kind's own network, such as Docker's bridge.
    Direct,
}

impl Network {
    /// Only these hosts. A private address is reached only if it is named here.
    pub fn allow(hosts: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::Allow(hosts.into_iter().map(Into::into).collect())
    }

    pub(super) fn validate(&self) -> Result<()> {
        let Self::Allow(hosts) = self else { return Ok(()) };
        hosts.iter().try_for_each(|host| host.parse::<Rule>().map(drop)).map_err(Error::Invalid)
    }
}

impl FromStr for Network {
    type Err = Error;

    /// Reads `web`, `none`, `direct`, or hosts separated by commas.
    fn from_str(text: &str) -> Result<Self> {
        let network = match text.trim().to_ascii_lowercase().as_str() {
            "web" => Self::Web,
            "none" => Self::None,
            "direct" => Self::Direct,
            // A lone word is far more often a mistyped policy than a host.
            word if !word.contains(['.', ':', ',']) && word != "localhost" => {
                return Err(Error::Invalid(format!(
                    "unknown network {text:?}; use web, none, direct, or hosts such as pypi.org,*.github.com"
                )));
            }
            hosts => Self::allow(hosts.split(',').map(str::trim).filter(|host| !host.is_empty())),
        };
        network.validate().map(|()| network)
    }
}
