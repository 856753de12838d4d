use serde::Serialize;

/// The outcome of checking one thing that a kind of sandbox needs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Diagnosis {
    /// What was checked, such as `user namespaces`.
    pub subject: String,
    /// How it stands.
    pub health: Health,
    /// What was found.
    pub finding: String,
    /// What to do about it.
    pub fix: Option<String>,
}

/// How a check came out.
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
    pub(crate) fn good(subject: &str, finding: impl Into<String>) -> Self {
        Self {
            subject: subject.to_owned(),
            health: Health::Good,
            finding: finding.into(),
            fix: None,
        }
    }

    pub(crate) fn degraded(
        subject: &str,
        finding: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self { health: Health::Degraded, fix: Some(fix.into()), ..Self::good(subject, finding) }
    }

    pub(crate) fn broken(
        subject: &str,
        finding: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self { health: Health::Broken, ..Self::degraded(subject, finding, fix) }
    }

    /// From a message of the form "finding; fix".
    #[cfg(any(feature = "docker", feature = "e2b", feature = "kubernetes"))]
    pub(crate) fn from_message(subject: &str, message: &str, usual_fix: &str) -> Self {
        let (finding, fix) = message.rsplit_once("; ").unwrap_or((message, usual_fix));
        Self::broken(subject, finding, fix)
    }
}
