//! Reads from a pod, and from the events about it, how its start is going.

use outboard_driver::remote::one_line;
use serde_json::Value;

use super::api::{is_being_deleted, items, text};
use super::spec::CONTAINER;

/// Why a pod is not running yet.
#[derive(Debug, PartialEq)]
pub(super) enum Delay {
    /// It is making progress, at this step.
    Step(String),
    /// This blocks it, and the cluster is not working on that at present.
    Blocked(String),
}

pub(super) fn is_running(pod: &Value) -> bool {
    main_state(pod).is_some_and(|state| state["running"].is_object()) && !is_over(pod)
}

/// Whether its guest has ended for good.
pub(super) fn has_ended(pod: &Value) -> bool {
    matches!(text(pod, "/status/phase"), "Succeeded" | "Failed")
        || main_state(pod).is_some_and(|state| state["terminated"].is_object())
}

/// Whether it has ended or is about to.
pub(super) fn is_over(pod: &Value) -> bool {
    has_ended(pod) || is_being_deleted(pod)
}

/// Why its node has ended it, if it has.
pub(super) fn termination_reason(pod: &Value) -> Option<String> {
    if main_state(pod).is_some_and(|state| state["terminated"]["reason"] == "OOMKilled") {
        return Some("it ran out of memory; raise `memory_mb`".into());
    }
    Some(one_line(text(pod, "/status/message"))).filter(|message| !message.is_empty())
}

/// Why it will never run.
pub(super) fn failure(pod: &Value) -> Option<String> {
    let containers = ["/status/initContainerStatuses", "/status/containerStatuses"];
    for container in containers.into_iter().flat_map(|list| items(pod, list)) {
        let message = one_line(text(container, "/state/waiting/message"));
        match text(container, "/state/waiting/reason") {
            // The kubelet's own limit on pulls, which is transient.
            _ if message.contains("QPS exceeded") => {}
            "ErrImagePull" | "ImagePullBackOff" | "ErrImageNeverPull" | "InvalidImageName" => {
                return Some(format!(
                    "the image {} cannot be pulled: {message}; check `image`, and for a private \
                     registry `imagePullSecrets` in `pod_template`",
                    text(container, "/image")
                ));
            }
            _ => {}
        }
        let ended = &container["state"]["terminated"];
        if ended["exitCode"].as_i64().is_some_and(|code| code != 0) {
            let words = one_line(format!("{} {}", text(ended, "/reason"), text(ended, "/message")));
            return Some(format!(
                "its container {} ended with {}: {words}; check `memory_mb`, `user` and `image`",
                text(container, "/name"),
                ended["exitCode"]
            ));
        }
    }
    is_over(pod).then(|| match one_line(text(pod, "/status/message")) {
        message if message.is_empty() => "its pod was stopped from outside; try again".into(),
        message => format!("its pod was stopped: {message}; check the node"),
    })
}

/// `events` are those of the pod, its claim and the autoscaler, the latest last.
pub(super) fn delay(pod: &Value, events: &[Value]) -> Delay {
    let latest = |reasons: &[&str]| {
        let event = events.iter().rfind(|event| reasons.contains(&text(event, "/reason")))?;
        Some((text(event, "/reason"), one_line(text(event, "/message"))))
    };
    let condition = |name| items(pod, "/status/conditions").iter().find(|it| it["type"] == name);
    if text(pod, "/spec/nodeName").is_empty() {
        let unbound = |why| {
            let advice = "check `storage_class` and `storage_size`";
            Delay::Blocked(format!("its volume claim cannot be bound: {why}; {advice}"))
        };
        // A provisioner announces each new attempt, so a failure stands until one succeeds.
        match latest(&["ProvisioningFailed", "FailedBinding", "ProvisioningSucceeded"]) {
            Some(("ProvisioningSucceeded", _)) => {}
            Some((_, why)) => return unbound(why),
            None if latest(&["Provisioning"]).is_some() => {
                return Delay::Step("waiting for a new volume".into());
            }
            None => {}
        }
        if latest(&["TriggeredScaleUp", "Nominated"]).is_some() {
            return Delay::Step("waiting for a new node".into());
        }
        if let Some(unmet) = condition("PodScheduled").filter(|it| it["reason"] == "Unschedulable")
        {
            let why = text(unmet, "/message");
            let why = one_line(why.split(" preemption:").next().unwrap_or(why));
            // We have made the claim, and the scheduler has not seen it yet.
            if why.contains(&format!("{:?} not found", text(pod, "/metadata/name"))) {
                return Delay::Step(why);
            }
            if why.to_lowercase().replace(' ', "").contains("persistentvolume") {
                return unbound(why);
            }
            let advice = "add room to the cluster, or check `memory_mb` and `pod_template`";
            return Delay::Blocked(format!("its pod cannot be scheduled: {why}; {advice}"));
        }
    }
    let mut waiting =
        items(pod, "/status/containerStatuses").iter().map(|it| &it["state"]["waiting"]);
    if let Some(wrong) = waiting.find(|it| it["reason"] == "CreateContainerConfigError") {
        let why = one_line(text(wrong, "/message"));
        return Delay::Blocked(format!(
            "its container cannot be made: {why}; check `pod_template`"
        ));
    }
    let has_sandbox =
        condition("PodReadyToStartContainers").is_some_and(|it| it["status"] == "True");
    let latest_event =
        events.last().filter(|it| it["type"] == "Warning" || it["reason"] == "Pulling");
    let why = latest_event.map(|it| one_line(text(it, "/message")));
    match (latest_event.map(|it| text(it, "/reason")), why) {
        (Some("FailedCreatePodSandBox"), Some(why)) if !has_sandbox => Delay::Blocked(format!(
            "its node cannot run it: {why}; check `runtime_class_name`, and the node"
        )),
        (Some("FailedMount"), Some(why)) if !has_sandbox && why.ends_with("not found") => {
            Delay::Blocked(format!("a volume cannot be mounted: {why}; check `pod_template`"))
        }
        (_, why) => Delay::Step(why.unwrap_or_else(|| "waiting for its pod".into())),
    }
}

fn main_state(pod: &Value) -> Option<&Value> {
    let main = items(pod, "/status/containerStatuses").iter().find(|it| it["name"] == CONTAINER)?;
    Some(&main["state"])
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_without_a_node_is_waited_for_while_the_cluster_makes_room() {
        let unmet = json!({"type": "PodScheduled", "reason": "Unschedulable", "message": "full"});
        let pod = json!({"status": {"conditions": [unmet]}});
        let is_stuck = |reasons: &[&str]| {
            let events: Vec<_> = reasons.iter().map(|reason| json!({"reason": reason})).collect();
            matches!(delay(&pod, &events), Delay::Blocked(_))
        };
        assert!(is_stuck(&["FailedScheduling"]));
        assert!(!is_stuck(&["TriggeredScaleUp", "FailedScheduling"]));
        assert!(!is_stuck(&["Provisioning", "FailedScheduling"]));
        assert!(is_stuck(&["Provisioning", "ProvisioningFailed", "Provisioning"]));
    }
}
