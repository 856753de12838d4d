use std::{fmt, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::Error;

/// Short, since every [`Error`] has the size of one.
const MAX_NAME_BYTES: usize = 16;

/// Where a sandbox runs: the name of a built-in driver, or of one that the program has registered.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kind([u8; MAX_NAME_BYTES]);

/// Something that only some kinds can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ability {
    /// Running real programs, rather than an interpreter's own commands.
    Programs,
    /// Background processes.
    Processes,
    /// Reaching its ports.
    Ports,
    /// Reaching out to a network.
    Network,
    /// Choosing an `image`.
    Images,
    /// Showing host folders, with `dir` and `mounts`.
    HostFolders,
    /// Keeping its files and commands when this process ends.
    Durability,
    /// A network of its own, with `network: direct`.
    DirectNetwork,
    /// Lifting the hardening, with `hardened`, `user`, `capabilities`, `no_new_privileges` and `read_only`.
    Privileges,
    /// Showing the user's compilers and interpreters, with `toolchains`.
    Toolchains,
}

#[allow(non_upper_case_globals, reason = "they are used like the variants of an enum")]
impl Kind {
    /// Linux namespaces on this machine.
    pub const Local: Self = Self::new("local");
    /// A Docker container.
    pub const Docker: Self = Self::new("docker");
    /// E2B's cloud.
    pub const E2b: Self = Self::new("e2b");
    /// A Kubernetes pod.
    pub const Kubernetes: Self = Self::new("kubernetes");
    /// Files and a shell interpreter in this process's memory.
    pub const Memory: Self = Self::new("memory");
    /// The built-in kinds, whether or not their cargo features are on.
    pub const ALL: &[Self] =
        &[Self::Local, Self::Docker, Self::E2b, Self::Kubernetes, Self::Memory];

    /// The kind with this name: 1 to 16 lower-case letters, digits, `-` and `_`.
    ///
    /// # Panics
    /// On any other name. Use it in a constant, and [`parse`](str::parse) text from users.
    pub const fn new(name: &str) -> Self {
        Self::checked(name).expect("a kind's name has 1 to 16 lower-case letters, digits, - and _")
    }

    /// The name used in settings.
    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).unwrap_or_default().trim_end_matches('\0')
    }

    /// The error for a name that is none of `known`.
    #[doc(hidden)]
    pub fn unknown(name: &str, known: &[Self]) -> Error {
        let names: Vec<_> = known.iter().map(Self::as_str).collect();
        let advice = match names.split_last() {
            Some((last, [])) => format!("use {last}"),
            Some((last, others)) => format!("use {} or {last}", others.join(", ")),
            None => "register a driver for it".into(),
        };
        Error::Invalid(format!("unknown sandbox kind {:?}; {advice}", format!("{name:.100}")))
    }

    const fn checked(name: &str) -> Option<Self> {
        let (name, mut padded, mut at) = (name.as_bytes(), [0; MAX_NAME_BYTES], 0);
        while at < name.len() {
            if at == MAX_NAME_BYTES || !matches!(name[at], b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_')
            {
                return None;
            }
            padded[at] = name[at];
            at += 1;
        }
        if at == 0 { None } else { Some(Self(padded)) }
    }
}

impl Default for Kind {
    /// Local on Linux, and Docker where there are no namespaces.
    fn default() -> Self {
        if cfg!(target_os = "linux") { Self::Local } else { Self::Docker }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl fmt::Debug for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.as_str(), f)
    }
}

impl FromStr for Kind {
    type Err = Error;

    /// Takes any well-formed name. Whether it has a driver is checked where a sandbox is created.
    fn from_str(name: &str) -> Result<Self, Error> {
        Self::checked(&name.trim().to_ascii_lowercase())
            .ok_or_else(|| Self::unknown(name, Self::ALL))
    }
}

impl Serialize for Kind {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(self.as_str())
    }
}

impl<'de> Deserialize<'de> for Kind {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let name = String::deserialize(from)?;
        Self::checked(&name).ok_or_else(|| de::Error::custom(Self::unknown(&name, Self::ALL)))
    }
}

#[cfg(feature = "schema")]
impl schemars::JsonSchema for Kind {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "SandboxKind".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({
            "description": "Where a sandbox runs: one of the examples, or a driver that the server's program has registered.",
            "type": "string",
            "examples": Self::ALL,
        })
    }
}
