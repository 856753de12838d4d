//! Who runs a session's loop.

use serde::{Deserialize, Serialize, Serializer};

use crate::{Guide, supervised::Supervision};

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

/// A [`Mode`], with the state that only it needs. A snapshot stores a guide's state and no other.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Option<Box<Guide>>")]
pub(crate) enum ModeState {
    #[default]
    Native,
    Guided(Box<Guide>),
    Supervised(Box<Supervision>),
}

impl ModeState {
    pub(crate) fn mode(&self) -> Mode {
        match self {
            Self::Native => Mode::Native,
            Self::Guided(_) => Mode::Guided,
            Self::Supervised(_) => Mode::Supervised,
        }
    }

    pub(crate) fn guide(&self) -> Option<&Guide> {
        if let Self::Guided(guide) = self { Some(guide) } else { None }
    }

    pub(crate) fn supervision(&self) -> Option<&Supervision> {
        if let Self::Supervised(supervision) = self { Some(supervision) } else { None }
    }

    pub(crate) fn has_no_guide(&self) -> bool {
        self.guide().is_none()
    }
}

impl From<Option<Box<Guide>>> for ModeState {
    fn from(guide: Option<Box<Guide>>) -> Self {
        guide.map_or(Self::Native, Self::Guided)
    }
}

impl Serialize for ModeState {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.guide().serialize(serializer)
    }
}
