//! The NetworkPolicy that denies all traffic of sandboxes.

use outboard_driver::{Error, Network, Result};
use serde_json::{Value, json};

use super::api::{Api, Refusal, items};

pub(super) const LABEL: &str = "outboard.network";
pub(super) const POLICY: &str = "outboard-sandboxes";
const ISOLATED: &str = "isolated";

/// Every setting but `direct` is the proxy's, which is reached through the guest.
pub(super) fn label_for(network: &Network) -> &'static str {
    if *network == Network::Direct { "direct" } else { ISOLATED }
}

/// Fails unless the namespace has the policy, or it can be created.
pub(super) async fn provide(api: &Api<'_>, is_dry_run: bool) -> Result<()> {
    if let Some(found) = api.get("networkpolicies", POLICY).await? {
        return check(api, &found);
    }
    match api.post("networkpolicies", is_dry_run, &policy()).await? {
        Ok(_) | Err(Refusal { code: 409, .. }) => Ok(()),
        Err(refusal) if refusal.lacks_right() => Err(Error::Unavailable(format!(
            "the namespace has no NetworkPolicy {POLICY}, so nothing would hold sandboxes to their \
             `network`; apply deploy/kubernetes/network-policy.yaml there"
        ))),
        Err(refusal) => Err(refusal.into()),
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
