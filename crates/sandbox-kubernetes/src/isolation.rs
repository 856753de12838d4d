//! The NetworkPolicy that cuts sandboxes off.

use serde_json::{Value, json};

use super::api::{Api, items};
use crate::{Error, Network, Result};

pub(super) const LABEL: &str = "outboard.network";
pub(super) const POLICY: &str = "outboard-sandboxes";
const ISOLATED: &str = "isolated";

/// Every setting but `direct` is the proxy's, which is reached through the guest.
pub(super) fn label_for(network: &Network) -> &'static str {
    if *network == Network::Direct { "direct" } else { ISOLATED }
}

/// Fails unless the namespace has the policy. Where it is missing and we may make it, we do.
pub(super) async fn provide(api: &Api<'_>) -> Result<()> {
    match api.get("networkpolicies", POLICY).await? {
        Some(found) => check(api, &found),
        None => api.create("networkpolicies", &policy()).await.map(drop).map_err(missing),
    }
}

/// Like [`provide`], and makes nothing.
pub(super) async fn rehearse(api: &Api<'_>) -> Result<()> {
    match api.get("networkpolicies", POLICY).await? {
        Some(found) => check(api, &found),
        None => api.rehearse("networkpolicies", &policy()).await.map_err(missing),
    }
}

fn policy() -> Value {
    json!({
        "metadata": { "name": POLICY },
        "spec": {
            "podSelector": { "matchLabels": { LABEL: ISOLATED } },
            "policyTypes": ["Ingress", "Egress"],
        },
    })
}

fn check(api: &Api<'_>, found: &Value) -> Result<()> {
    let selector = &found["spec"]["podSelector"];
    let covers = *selector == json!({}) || *selector == policy()["spec"]["podSelector"];
    let denies = items(found, "/spec/policyTypes").len() == 2
        && ["/spec/ingress", "/spec/egress"].iter().all(|rules| items(found, rules).is_empty());
    if covers && denies {
        return Ok(());
    }
    Err(Error::Unavailable(format!(
        "the NetworkPolicy {POLICY} in {} does not deny all traffic of sandboxes; apply \
         deploy/kubernetes/network-policy.yaml, or set `network` to direct",
        api.namespace
    )))
}

fn missing(error: Error) -> Error {
    match error {
        Error::Unavailable(message) if message.contains("rbac.yaml") => {
            Error::Unavailable(format!(
                "the namespace has no NetworkPolicy {POLICY}, so nothing would hold sandboxes to their \
             `network`; apply deploy/kubernetes/network-policy.yaml there"
            ))
        }
        error => error,
    }
}
