//! Waits for a new pod's guest.

use std::time::Duration;

use outboard_api::sandbox::KubernetesSettings;
use outboard_driver::{Error, Pipe, Progress, Result};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::api::{pause, text, time_since, uid};
use super::status::{self, Delay};
use super::{CLAIMS, Objects, PODS, attach};

/// Most pods run by then, so their events are never fetched.
const FIRST_EVENT_CHECK: Duration = Duration::from_secs(3);
const EVENT_CHECK_INTERVAL: Duration = Duration::from_secs(1);
const SCALE_UP_TIMEOUT: Duration = Duration::from_secs(300);
/// Long enough for the kubelet to report a container that has ended.
const ATTACH_TIMEOUT: Duration = Duration::from_secs(30);

const DELETED: &str = "its pod was deleted from outside; try again";

impl Objects<'_> {
    pub(super) async fn wait_for_guest(
        &self,
        made: &Value,
        settings: &KubernetesSettings,
    ) -> Result<Box<dyn Pipe>> {
        let seconds = |set: Option<u32>, usual| Duration::from_secs(set.unwrap_or(usual).into());
        let (pending, longest) =
            (seconds(settings.pending_seconds, 20), seconds(settings.start_seconds, 600));
        let began = Instant::now();
        let (mut next_event_check, mut stuck_since, mut refused_since) =
            (began + FIRST_EVENT_CHECK, None, None);
        let mut activity = "waiting for its pod".to_owned();
        while began.elapsed() < longest {
            sleep(pause(began)).await;
            let pod = match self.get(PODS).await? {
                Some(pod) if uid(&pod) == uid(made) => pod,
                Some(pod) if self.belongs_to_later_owner(&pod) => return Err(self.taken_over()),
                _ => return Err(Error::StartFailed(DELETED.into())),
            };
            if let Some(why) = status::failure(&pod) {
                return Err(Error::StartFailed(why));
            }
            if status::is_running(&pod) {
                activity = match attach::open(&self.api, &self.name).await? {
                    Ok(pipe) => return Ok(pipe),
                    Err(why) => why,
                };
                if refused_since.get_or_insert_with(Instant::now).elapsed() > ATTACH_TIMEOUT {
                    return Err(Error::StartFailed(format!(
                        "its pod runs and cannot be reached: {activity}; check that `kubectl exec` works"
                    )));
                }
            } else if Instant::now() >= next_event_check {
                next_event_check = Instant::now() + EVENT_CHECK_INTERVAL.max(pause(began));
                let now = match status::delay(&pod, &self.events(&pod).await?) {
                    Delay::Blocked(why) => {
                        if stuck_since.get_or_insert_with(Instant::now).elapsed() >= pending {
                            return Err(Error::StartFailed(why));
                        }
                        why
                    }
                    Delay::Step(step) => {
                        stuck_since = None;
                        step
                    }
                };
                if now != activity {
                    activity = now;
                    (self.target.on_progress)(Progress::new(&activity));
                }
            }
        }
        Err(Error::StartFailed(format!(
            "its pod was not running after {longest:?}: {activity}; if that only needs more time, raise `start_seconds`"
        )))
    }

    /// Those of this pod, and of the claim while that is not bound. The latest is last.
    async fn events(&self, pod: &Value) -> Result<Vec<Value>> {
        let claim = self.get(CLAIMS).await?.filter(|it| text(it, "/status/phase") != "Bound");
        let about = [Some(uid(pod)), claim.as_ref().map(uid)];
        let selector = format!("involvedObject.name={}", self.name);
        let mut events = self.api.list("events", "field", &selector).await?;
        events.retain(|event| about.contains(&Some(text(event, "/involvedObject/uid"))));
        if text(pod, "/spec/nodeName").is_empty() {
            // A pod that will fit on a node that another has asked for gets no event of its own.
            let scale_ups = self.api.list("events", "field", "reason=TriggeredScaleUp").await?;
            let is_recent = |event: &Value| time_since(event, "/lastTimestamp") < SCALE_UP_TIMEOUT;
            events.extend(scale_ups.into_iter().filter(is_recent));
        }
        // Times are only to the second, and the list is in the order in which events first happened.
        events.sort_by_key(|event| {
            let times = ["/lastTimestamp", "/eventTime"].map(|field| text(event, field));
            times.iter().find_map(|time| time.parse().ok()).map(jiff::Timestamp::as_second)
        });
        Ok(events)
    }
}
