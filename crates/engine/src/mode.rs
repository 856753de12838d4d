//! Who runs a session's loop.

use serde::{Deserialize, Serialize, Serializer};

use crate::{Engine, GuidedState, supervised::Supervision};

/// Who decides when the model is called and when a tool runs. It is fixed for a session's life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// The engine decides, and has its host do both.
    Native,
    /// Another harness decides, and the engine has its host do both: see `guided.rs`.
    Guided,
    /// Another harness decides and does both. The engine only keeps the journal: see `supervised.rs`.
    Supervised,
}

/// A [`Mode`], with the state that only it needs. A snapshot stores only the guided state.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Option<Box<GuidedState>>")]
pub(crate) enum ModeState {
    #[default]
    Native,
    Guided(Box<GuidedState>),
    Supervised(Box<Supervision>),
}

impl Engine {
    pub fn mode(&self) -> Mode {
        match self.state.mode {
            ModeState::Native => Mode::Native,
            ModeState::Guided(_) => Mode::Guided,
            ModeState::Supervised(_) => Mode::Supervised,
        }
    }
}

impl ModeState {
    pub(crate) fn guided(&self) -> Option<&GuidedState> {
        if let Self::Guided(saved) = self { Some(saved) } else { None }
    }

    pub(crate) fn supervision(&self) -> Option<&Supervision> {
        if let Self::Supervised(supervision) = self { Some(supervision) } else { None }
    }

    pub(crate) fn is_not_guided(&self) -> bool {
        self.guided().is_none()
    }
}

impl From<Option<Box<GuidedState>>> for ModeState {
    fn from(saved: Option<Box<GuidedState>>) -> Self {
        saved.map_or(Self::Native, Self::Guided)
    }
}

impl Serialize for ModeState {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.guided().serialize(serializer)
    }
}
