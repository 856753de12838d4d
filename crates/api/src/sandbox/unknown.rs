//! What may be shown about sandboxes that a store does not have as its own.

use serde::{Deserialize, Serialize};

use super::Kind;
use crate::setters;

/// Where to look for unknown sandboxes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct UnknownFilter {
    /// Only this kind. Default: those that the data folder has used, or that the settings name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<Kind>,
    /// Also the sandboxes of other stores, which may be in use. Default: false.
    pub other_stores: bool,
}

/// What a search for unknown sandboxes found.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct UnknownSandboxes {
    /// The sandboxes, oldest first.
    pub data: Vec<UnknownSandbox>,
    /// How many were left out because they are those of other stores.
    pub of_other_stores: usize,
    /// The kinds that were searched.
    pub searched: Vec<Kind>,
    /// For each kind that could not be searched, the cause and the next step.
    pub failures: Vec<String>,
}

/// A sandbox that this store neither uses nor deletes until a person says so.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct UnknownSandbox {
    /// Its id.
    pub id: String,
    /// Where it runs.
    pub kind: Kind,
    /// Why it is not this store's.
    pub reason: UnknownReason,
}

/// Why a sandbox is not this store's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum UnknownReason {
    /// It was made here, and the store has no record of it, as after a restore.
    NoRecord,
    /// The store has its record, and has been copied or moved since.
    CopiedStore,
    /// Another store made it, or this one did before it was moved.
    OtherStore,
    /// A value from a later release, read by a client. It is never sent.
    #[serde(other)]
    #[cfg_attr(feature = "schema", schemars(skip))]
    Unknown,
}

impl UnknownFilter {
    setters! { kind: Kind }

    /// Sets [`other_stores`](Self#structfield.other_stores).
    #[must_use]
    pub fn other_stores(self, other_stores: bool) -> Self {
        Self { other_stores, ..self }
    }
}

impl UnknownSandboxes {
    /// What to tell an operator, if anything: the cause, a semicolon and the next step.
    pub fn warning(&self) -> Option<String> {
        let count = |reason| self.data.iter().filter(|it| it.reason == reason).count();
        let counts = [
            (count(UnknownReason::NoRecord), "with no record in this store"),
            (count(UnknownReason::CopiedStore), "from before this store was copied or moved"),
        ];
        let counts = counts.iter().filter(|(count, _)| *count > 0);
        let counts: Vec<_> = counts.map(|(count, which)| format!("{count} {which}")).collect();
        (!counts.is_empty()).then(|| {
            format!(
                "unknown sandboxes are kept: {}; `outboard sandbox unknown` lists them, and adopts or deletes them",
                counts.join(", and ")
            )
        })
    }
}
