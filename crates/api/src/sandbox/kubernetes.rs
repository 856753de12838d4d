use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Result, SandboxConfig, validate::require};
use crate::setters;

/// Where and how Kubernetes sandboxes run. Backends that share a store should have the same.
///
/// ```
/// use outboard_api::sandbox::KubernetesSettings;
///
/// let settings = KubernetesSettings::default().namespace("sandboxes").runtime_class_name("gvisor");
/// assert!(settings.validate().is_ok());
/// ```
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct KubernetesSettings {
    /// Where new sandboxes go. Default: that of the kubeconfig's context, or of this pod.
    pub namespace: Option<String>,
    /// The image of sandboxes that name none.
    pub image: Option<String>,
    /// That of each sandbox's volume claim. Default: the cluster's.
    pub storage_class: Option<String>,
    /// The size of each claim. Default: `10Gi`.
    pub storage_size: Option<String>,
    /// The pods' `runtimeClassName`, such as that of gVisor or Kata.
    #[serde(alias = "runtimeClassName")]
    pub runtime_class_name: Option<String>,
    /// A pod's `metadata` and `spec`, to which Outboard adds its own. Its container is named `sandbox`.
    pub pod_template: Option<Value>,
    /// How long a pod may have no node or volume, unless the cluster is making one. Default: 20.
    pub pending_seconds: Option<u32>,
    /// How long a start may take in all, the pull of its image included. Default: 600.
    pub start_seconds: Option<u32>,
}

impl KubernetesSettings {
    setters! {
        namespace: impl Into<String>, image: impl Into<String>,
        storage_class: impl Into<String>, storage_size: impl Into<String>,
        runtime_class_name: impl Into<String>, pod_template: Value,
        pending_seconds: u32, start_seconds: u32,
    }

    /// Checks what can be checked without the cluster.
    pub fn validate(&self) -> Result<()> {
        for (setting, name, marks, longest) in [
            ("namespace", &self.namespace, "-", 63),
            ("storage_class", &self.storage_class, "-.", 253),
            ("runtime_class_name", &self.runtime_class_name, "-.", 253),
        ] {
            let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
            let is_name = |name: &str| {
                name.len() <= longest
                    && name.starts_with(is_plain)
                    && name.ends_with(is_plain)
                    && name.chars().all(|c| is_plain(c) || marks.contains(c))
            };
            require(name.as_deref().is_none_or(is_name), || {
                format!("`{setting}` must be a name of small letters, digits and dashes")
            })?;
        }
        let is_size = |size: &str| {
            let unit = size.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
            ["M", "Mi", "G", "Gi", "T", "Ti"].contains(&unit)
                && size[..size.len() - unit.len()].parse().is_ok_and(|number: f64| number > 0.0)
        };
        require(self.storage_size.as_deref().is_none_or(is_size), || {
            "`storage_size` must be a size such as 10Gi or 500Mi".into()
        })?;
        require(self.start_seconds != Some(0), || "`start_seconds` must be at least 1".into())?;
        let is_part = |(key, part): (&String, &Value)| {
            ["metadata", "spec"].contains(&key.as_str()) && part.is_object()
        };
        let is_template = |it: &Value| it.as_object().is_some_and(|it| it.iter().all(is_part));
        require(self.pod_template.as_ref().is_none_or(is_template), || {
            "`pod_template` can hold only the tables `metadata` and `spec`".into()
        })?;
        self.image.iter().try_for_each(|image| SandboxConfig::kubernetes(image).validate())
    }
}

/// The template is left out, since it may hold the values of variables.
impl fmt::Debug for KubernetesSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KubernetesSettings")
            .field("namespace", &self.namespace)
            .finish_non_exhaustive()
    }
}
