use crate::{EndReason, Error, ErrorKind, EventKind, Follower, Problem};

/// How a turn came out.
pub(crate) struct Verdict {
    /// The model's last words.
    pub text: String,
    pub reason: EndReason,
    pub error: Option<Problem>,
    /// The `seq` of its end.
    pub seq: u64,
}

impl Verdict {
    /// Reads on to the next end of a turn.
    pub(crate) async fn of_turn(follower: &mut Follower) -> Result<Self, Error> {
        let (mut text, mut continues) = (String::new(), false);
        loop {
            let event = follower.next_event().await?;
            match event.kind {
                EventKind::AgentMessage { text: more, unfinished, .. } => {
                    if !std::mem::replace(&mut continues, unfinished) && !more.trim().is_empty() {
                        text.clear();
                    }
                    text.push_str(&more);
                }
                EventKind::TurnEnded { reason, error, .. } => {
                    return Ok(Self { text, reason, error, seq: event.seq });
                }
                _ => {}
            }
        }
    }

    pub(super) fn into_answer(self) -> Result<String, Error> {
        match (self.reason, self.error) {
            (EndReason::Done, _) => Ok(self.text),
            (_, Some(Problem { code, message, .. })) => {
                Err(Error::new(ErrorKind::Turn, code, message))
            }
            (_, None) => Err(Error::new(ErrorKind::Turn, "cancelled", "the turn was cancelled")),
        }
    }
}
