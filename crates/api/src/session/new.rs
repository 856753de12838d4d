use std::collections::BTreeMap;

use crate::{Agent, Message, setters};

/// What a session starts with. An [`Agent`] alone will do.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct NewSession {
    /// The name of a configured agent to start from.
    pub base: Option<String>,
    /// The agent, or the changes to `base`.
    pub agent: Agent,
    /// The first message. It is stored with the session, so this is quicker than sending it after.
    pub message: Option<Message>,
    /// At most 1024 bytes.
    pub title: Option<String>,
    /// Labels to list by: at most 64, with keys of 128 bytes and values of 4096.
    pub metadata: BTreeMap<String, String>,
    /// The same request with the same key, within seven days, gives the same session.
    pub idempotency_key: Option<String>,
}

impl NewSession {
    /// A session of `agent`.
    pub fn new(agent: Agent) -> Self {
        Self { agent, ..Self::default() }
    }

    setters! {
        base: impl Into<String>, message: impl Into<Message>, title: impl Into<String>,
        idempotency_key: impl Into<String>,
    }

    /// Adds a label.
    #[must_use]
    pub fn metadata(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.metadata.insert(key.into(), value.into());
        self
    }

    /// Whether it or its first message has an idempotency key.
    pub fn has_key(&self) -> bool {
        let first = self.message.as_ref();
        self.idempotency_key.is_some() || first.is_some_and(|first| first.idempotency_key.is_some())
    }
}

impl From<Agent> for NewSession {
    fn from(agent: Agent) -> Self {
        Self::new(agent)
    }
}
