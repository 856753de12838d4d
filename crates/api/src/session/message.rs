use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Effort, setters};

/// A user's message. A plain string is one too.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Message {
    /// Sent to the model unchanged, but that known secrets are masked. At most 4 MiB.
    pub text: String,
    /// PNG, JPEG, GIF or WebP files: at most 20, of 20 MiB each. Large ones are shrunk.
    pub images: Vec<Vec<u8>>,
    /// What happens if a turn is open.
    pub when_busy: WhenBusy,
    /// The model from this message on. A change waits for a turn of its own.
    pub model: Option<String>,
    /// The effort from this message on. A change waits for a turn of its own.
    pub effort: Option<Effort>,
    /// Sending the same message with the same key again, within seven days, does nothing.
    pub idempotency_key: Option<String>,
    /// How long its first image may wait to be decoded. Only a server sets a limit.
    #[doc(hidden)]
    pub decode_timeout: Option<Duration>,
}

/// What becomes of a message that arrives during a turn.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum WhenBusy {
    /// It joins that turn before the next model call.
    #[default]
    Steer,
    /// It starts a turn of its own afterwards.
    Queue,
    /// It is refused.
    Reject,
}

/// The answer to a waiting call.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Answer {
    /// The call may run.
    Approve,
    /// It may not, for this reason.
    Deny(Option<String>),
    /// A client tool's result.
    Output(String),
    /// A client tool's failure.
    Error(String),
}

impl Message {
    /// A message of `text`.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    setters! {
        model: impl Into<String>, effort: Effort, idempotency_key: impl Into<String>,
    }

    /// Adds an image file.
    #[must_use]
    pub fn image(mut self, file: impl Into<Vec<u8>>) -> Self {
        self.images.push(file.into());
        self
    }

    /// Sets what happens if a turn is open.
    #[must_use]
    pub fn when_busy(self, when_busy: WhenBusy) -> Self {
        Self { when_busy, ..self }
    }
}

impl From<&str> for Message {
    fn from(text: &str) -> Self {
        Self::new(text)
    }
}

impl From<String> for Message {
    fn from(text: String) -> Self {
        Self::new(text)
    }
}

impl Answer {
    /// Lets a call that waits for approval run.
    pub fn approve() -> Self {
        Self::Approve
    }

    /// Refuses it. The model is told the reason, if there is one.
    pub fn deny(reason: Option<&str>) -> Self {
        Self::Deny(reason.map(str::to_owned))
    }

    /// The result of a client tool. The middle of a long one is cut out.
    pub fn output(text: impl AsRef<str>) -> Self {
        Self::Output(text.as_ref().to_owned())
    }

    /// The failure of a client tool.
    pub fn error(text: impl AsRef<str>) -> Self {
        Self::Error(text.as_ref().to_owned())
    }
}
