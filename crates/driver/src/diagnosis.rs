use serde::Serialize;

/// The outcome of checking one thing that a kind of sandbox needs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Diagnosis {
    /// What was checked, such as `user namespaces`.
    pub subject: String,
    /// Whether it works.
    pub health: Health,
    /// What was found.
    pub finding: String,
    /// What to do about it.
    pub fix: Option<String>,
}

/// The result of a check.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Health {
    /// It works.
    Good,
    /// Sandboxes start, but something that was promised is not in force.
    Degraded,
    /// Sandboxes of this kind cannot start.
    Broken,
}

impl Diagnosis {
    /// A check that passed.
    pub fn good(subject: &str, finding: impl Into<String>) -> Self {
        Self { subject: subject.into(), health: Health::Good, finding: finding.into(), fix: None }
    }

    /// A problem that lets sandboxes start.
    pub fn degraded(subject: &str, finding: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { health: Health::Degraded, fix: Some(fix.into()), ..Self::good(subject, finding) }
    }

    /// A problem that keeps sandboxes from starting.
    pub fn broken(subject: &str, finding: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { health: Health::Broken, ..Self::degraded(subject, finding, fix) }
    }

    /// Like [`broken`](Self::broken), from an error's message of the form "finding; fix".
    pub fn from_message(subject: &str, message: &str, default_fix: &str) -> Self {
        let (finding, fix) = message.rsplit_once("; ").unwrap_or((message, default_fix));
        Self::broken(subject, finding, fix)
    }
}
