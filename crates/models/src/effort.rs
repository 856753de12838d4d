use std::fmt;

use serde::{Deserialize, Serialize};

/// How hard a model should think. A model that lacks a level uses the nearest one it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Effort {
    /// No reasoning, or as little as the model allows.
    None,
    /// Quick and cheap.
    Low,
    /// Between low and high.
    Medium,
    /// Thorough.
    High,
    /// Above high.
    Xhigh,
    /// The most that the model offers.
    Max,
}

impl Effort {
    /// Every level, lowest first.
    pub const ALL: [Self; 6] =
        [Self::None, Self::Low, Self::Medium, Self::High, Self::Xhigh, Self::Max];

    /// Its name in settings.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Low => "low",
            Self::Medium => "medium",
            Self::High => "high",
            Self::Xhigh => "xhigh",
            Self::Max => "max",
        }
    }

    /// The highest of `levels` that is not above this one, else the lowest. Asking for some reasoning never turns it off.
    pub(crate) fn nearest(self, levels: &[Self]) -> Option<Self> {
        let usable =
            || levels.iter().copied().filter(|&level| level != Self::None || self == Self::None);
        usable().filter(|&level| level <= self).max().or_else(|| usable().min())
    }

    /// For models that take a number of tokens. It leaves at least half of the output for the answer.
    pub(crate) fn budget(self, max_output: u32) -> u32 {
        let wanted = match self {
            Self::None => 0,
            Self::Low => 2048,
            Self::Medium => 8192,
            Self::High => 16_384,
            Self::Xhigh | Self::Max => 24_576,
        };
        wanted.min(max_output / 2)
    }
}

impl fmt::Display for Effort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
