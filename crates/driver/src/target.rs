//! What Outboard passes to a driver.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use crate::{Error, Settings};

/// What all the sandboxes of one store share. A driver gets it when it is created.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Context {
    /// An absolute path, which may not exist yet. A driver keeps its files in `sandboxes/KIND` beneath it.
    pub data_dir: PathBuf,
    /// Distinguishes this store's sandboxes from others on the same daemon, account or cluster.
    pub label: String,
    /// Host paths that no sandbox may see, besides the data folder.
    pub hidden: Vec<PathBuf>,
    /// Values that override this process's environment variables.
    pub variables: BTreeMap<String, String>,
}

impl Context {
    /// A variable such as `DOCKER_HOST`. An empty one counts as unset.
    pub fn variable(&self, name: &str) -> Option<String> {
        let value = self.variables.get(name).cloned().or_else(|| std::env::var(name).ok());
        value.filter(|value| !value.is_empty())
    }

    /// The real paths of all that no sandbox may see, whether or not they exist yet.
    pub fn hidden_paths(&self) -> Vec<PathBuf> {
        let real = |path: &PathBuf| {
            path.ancestors().find_map(|above| {
                let rest = path.strip_prefix(above).ok()?;
                Some(above.canonicalize().ok()?.join(rest).components().collect())
            })
        };
        self.hidden.iter().chain([&self.data_dir]).filter_map(real).collect()
    }
}

/// The sandbox that a call is about.
#[derive(Clone)]
#[non_exhaustive]
pub struct Target {
    /// `sbx_` and 32 hexadecimal digits. It is the sandbox's id, unless a copy of its store has renamed it.
    pub id: String,
    /// The kind's defaults, for a sandbox that has no record.
    pub settings: Settings,
    /// Whether it has no files yet.
    pub fresh: bool,
    /// What the last start returned. If that identifies one boot, `sleep` must not end any other.
    pub driver_data: Option<String>,
    /// Rises with each process that takes the sandbox over, so that a driver can recognise a later owner's work.
    pub lease: u64,
    /// Distinguishes this store from its copies, which have the same [`Context::label`]. It fits in any label.
    pub location: String,
    /// For a start with a `dir`: what to mount, in order.
    pub dir_mounts: Vec<DirMount>,
    /// For a start with a `dir`: paths that commands must not create. Pass each to the guest with `--reserve`.
    pub reserved_paths: Vec<PathBuf>,
    /// Reports how a slow start is going.
    pub on_progress: Arc<dyn Fn(Progress) + Send + Sync>,
}

impl Target {
    /// An existing sandbox of which nothing else is known.
    pub fn new(id: &str, settings: Settings) -> Self {
        Self {
            id: id.to_owned(),
            settings,
            fresh: false,
            driver_data: None,
            lease: u64::MAX,
            location: String::new(),
            dir_mounts: Vec::new(),
            reserved_paths: Vec::new(),
            on_progress: Arc::new(drop),
        }
    }

    /// A new sandbox without a record, for a check in [`Driver::diagnose`](crate::Driver::diagnose).
    pub fn probe(settings: Settings) -> Self {
        let id = format!("sbx_{}", uuid::Uuid::now_v7().simple());
        Self { fresh: true, lease: 0, ..Self::new(&id, settings) }
    }

    /// Converts the error of a start that may have created something. From a first start, [`Error::Unavailable`]
    /// tells Outboard that there is nothing to clean up.
    pub fn after_partial_start(&self, error: Error) -> Error {
        match error {
            Error::Unavailable(why) if self.fresh => Error::StartFailed(why),
            error => error,
        }
    }
}

/// A mount in or around a sandbox's `dir`. `from` is a real path on the host.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the fields are described with their variants")]
pub enum DirMount {
    /// Shows `from` at `to`.
    Bind { from: PathBuf, to: PathBuf, writable: bool },
    /// Mounts `from` over its own place `to` in an earlier `Bind`, so that it cannot be renamed or removed.
    Pin { from: PathBuf, to: PathBuf, writable: bool },
    /// Covers this file or folder with an empty one.
    Hide(PathBuf),
}

/// How far a slow start has come.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// What is being done, such as `pulling python:3.13-slim`.
    pub activity: String,
    /// Set for a download.
    pub bytes: Option<ByteCount>,
}

/// How far a download has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ByteCount {
    /// The bytes so far.
    pub done: u64,
    /// The bytes in all. It can grow, as more parts begin.
    pub total: u64,
}

impl Progress {
    /// A step with no measure.
    pub fn new(activity: impl Into<String>) -> Self {
        Self { activity: activity.into(), bytes: None }
    }

    /// A download of which `done` bytes of `total` have come.
    pub fn download(activity: impl Into<String>, done: u64, total: u64) -> Self {
        Self { activity: activity.into(), bytes: Some(ByteCount { done, total }) }
    }
}
