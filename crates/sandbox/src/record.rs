use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Deserializer, Serialize, de};

use crate::{Kind, ProcessInfo, Result, SandboxConfig, SandboxInfo, State, location::Location};

/// The version of a record, and of what its driver has created for it: folders, volumes, labels and `driver_data`.
///
/// A new field with a default needs no new number. Raise it for what an older release would misread or destroy.
const FORMAT: u32 = 2;

/// All that is stored about a sandbox. Its JSON holds the values of `env`, so never show it: show [`Self::info`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SandboxRecord {
    /// First, so that a later release's record is refused for this and not for what follows.
    #[serde(default, deserialize_with = "readable_format")]
    format: u32,
    pub(crate) id: String,
    pub(crate) config: SandboxConfig,
    pub(crate) state: State,
    pub(crate) created_at: Timestamp,
    /// When it last woke or went to sleep.
    pub(crate) changed_at: Timestamp,
    #[serde(default)]
    pub(crate) seed: serde_json::Value,
    #[serde(default)]
    pub(crate) lifetime: Lifetime,
    #[serde(default)]
    pub(crate) disk: Disk,
    /// What the driver's last start returned.
    #[serde(default, rename = "instance")]
    pub(crate) driver_data: Option<String>,
    pub(crate) boot: Option<String>,
    /// The last boot that was ready, until the observer has been told what was lost when it ended.
    pub(crate) unreported_boot: Option<String>,
    /// The id of its writable root file system.
    pub(crate) root: Option<String>,
    /// The root file system has been replaced by a new one, on which `setup` has yet to run.
    #[serde(default)]
    pub(crate) root_is_new: bool,
    /// Ports in the sandbox, and the host ports that lead to them.
    #[serde(default)]
    pub(crate) ports: BTreeMap<u16, u16>,
    #[serde(default)]
    pub(crate) processes: Vec<ProcessRecord>,
    /// The labels that processes were spawned with. A guest that names any other is ignored.
    #[serde(default)]
    pub(crate) owners: BTreeSet<String>,
    /// Its disk was lost, and no caller has got that error yet.
    #[serde(default, rename = "untold_loss")]
    pub(crate) unreported_loss: bool,
    /// Its disk has been lost at some time, so its files are not all that was ever written.
    #[serde(default)]
    pub(crate) was_lost: bool,
    /// It has not been used since it replaced a deleted one.
    #[serde(default, rename = "renewed")]
    pub(crate) is_replacement: bool,
    /// The location of the store that last owned it.
    pub(crate) location: Option<Location>,
    /// The id that its driver uses, if that is not its own.
    pub(crate) name: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Lifetime {
    #[default]
    Kept,
    /// Deleted with its last handle, or by whoever finds that its owner has died.
    Temporary,
    /// Deletion has begun, and whoever finds it finishes it.
    Deleting,
}

/// How far the disk has come; each stage is stored when it has been reached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Disk {
    #[default]
    Absent,
    Created,
    Provisioned,
    Ready,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ProcessRecord {
    #[serde(flatten)]
    pub info: ProcessInfo,
    pub owner: Option<String>,
    pub keeps_awake: bool,
    /// It has ended, and the observer has not accepted that event yet.
    pub unreported: bool,
    /// The end of its output, which outlives the boot, and how much it wrote in all.
    #[serde(default)]
    pub tail: String,
    #[serde(default)]
    pub total: u64,
}

impl SandboxRecord {
    /// The record of a sandbox that does not exist yet, with a new id. Its config must be [checked](crate::Sandboxes::checked).
    pub fn new(config: SandboxConfig) -> Self {
        let now = Timestamp::now();
        Self {
            format: FORMAT,
            id: new_id(),
            config,
            state: State::None,
            created_at: now,
            changed_at: now,
            seed: serde_json::Value::Null,
            lifetime: Lifetime::Kept,
            disk: Disk::Absent,
            driver_data: None,
            boot: None,
            unreported_boot: None,
            root: None,
            root_is_new: false,
            ports: BTreeMap::new(),
            processes: Vec::new(),
            owners: BTreeSet::new(),
            unreported_loss: false,
            was_lost: false,
            is_replacement: false,
            location: None,
            name: None,
        }
    }

    /// Sets what the provisioner is given.
    #[must_use]
    pub fn with_seed(mut self, seed: serde_json::Value) -> Self {
        self.seed = seed;
        self
    }

    /// A replacement for a deleted sandbox's record, for a session that needs the id to keep working.
    ///
    /// It has no disk, is `lost` if this one had a disk, and does not expire until it has been used.
    #[must_use]
    pub fn replacement(self) -> Self {
        let unreported_loss = self.unreported_loss || self.disk == Disk::Ready;
        let state = if unreported_loss { State::Lost } else { State::None };
        let was_lost = self.was_lost || unreported_loss;
        let Self { id, created_at, seed, config, location, name, .. } = self;
        let same = Self { id, created_at, seed, location, name, ..Self::new(config) };
        Self { state, unreported_loss, was_lost, is_replacement: true, ..same }
    }

    /// The record of a sandbox that is to be deleted by the next process that can, and is gone for all else.
    #[must_use]
    pub fn marked_for_deletion(mut self) -> Self {
        self.config.env.clear();
        Self { lifetime: Lifetime::Deleting, ..self }
    }

    /// Gives it a new name with its driver, so that what exists under the old one is left alone.
    pub fn rename(&mut self) {
        (self.format, self.name, self.driver_data) = (FORMAT, Some(new_id()), None);
    }

    pub(crate) fn kind(&self) -> Kind {
        self.config.kind.unwrap_or_default()
    }

    /// The id that its driver uses.
    pub(crate) fn name(&self) -> &str {
        self.name.as_deref().unwrap_or(&self.id)
    }

    /// Whether it has never been started, or has lost or given up its files.
    pub(crate) fn has_no_files(&self) -> bool {
        self.disk == Disk::Absent && !self.state.is_running()
    }

    /// Makes `changed_at` later, whatever the clock says, since it also orders the versions of a record.
    pub(crate) fn touch(&mut self, now: Timestamp) {
        let next = self.changed_at.checked_add(SignedDuration::from_nanos(1));
        self.changed_at = next.map_or(now, |next| next.max(now));
    }

    /// Takes all that a later version of this record says about the disk and the boot.
    pub(crate) fn take_state_of(&mut self, later: &Self) {
        (self.state, self.changed_at) = (later.state, later.changed_at);
        (self.lifetime, self.disk) = (later.lifetime, later.disk);
        (self.driver_data, self.root) = (later.driver_data.clone(), later.root.clone());
        (self.unreported_loss, self.is_replacement) = (false, false);
    }

    /// Ids sort by time of creation.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Its state when it was stored.
    pub fn state(&self) -> State {
        self.state
    }

    /// Its settings, with the values of `env`.
    pub fn config(&self) -> &SandboxConfig {
        &self.config
    }

    /// What the provisioner is given; null if there is nothing to provision.
    pub fn seed(&self) -> &serde_json::Value {
        &self.seed
    }

    /// Whether recovery has work to do for it.
    pub fn is_active(&self) -> bool {
        self.state.is_running()
            || self.lifetime != Lifetime::Kept
            || self.processes.iter().any(|process| process.unreported)
    }

    pub(crate) fn is_working(&self) -> bool {
        self.processes.iter().any(|process| process.info.running && process.keeps_awake)
    }

    /// When it is due for deletion. Never while it is running.
    pub fn expires_at(&self) -> Option<Timestamp> {
        if self.lifetime == Lifetime::Deleting {
            return Some(self.changed_at);
        }
        let may_expire = !self.state.is_running() && !self.is_replacement;
        let unused = self.config.delete_after_seconds.filter(|_| may_expire)?;
        self.changed_at.checked_add(SignedDuration::from_secs(unused.into())).ok()
    }

    /// What may be shown about it.
    pub fn info(&self) -> SandboxInfo {
        SandboxInfo::new(
            self.id.clone(),
            self.kind(),
            self.state,
            self.config.workspace().to_owned(),
            system_time(self.created_at),
            self.expires_at().map(system_time),
            self.config.redacted(),
        )
    }
}

impl ProcessRecord {
    pub(crate) fn new(info: ProcessInfo, owner: Option<String>, keeps_awake: bool) -> Self {
        Self { info, owner, keeps_awake, unreported: false, tail: String::new(), total: 0 }
    }

    pub(crate) fn end(&mut self, exit_code: Option<i32>) {
        (self.info.running, self.info.exit_code, self.unreported) = (false, exit_code, true);
    }
}

pub(crate) fn new_id() -> String {
    format!("sbx_{}", uuid::Uuid::now_v7().simple())
}

/// Ids become file names, and they may come from anyone.
pub(crate) fn is_id(id: &str) -> bool {
    id.strip_prefix("sbx_")
        .is_some_and(|hex| hex.len() == 32 && hex.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

fn readable_format<'de, D: Deserializer<'de>>(from: D) -> Result<u32, D::Error> {
    let later = "it was written by a later release of Outboard; upgrade this one";
    let format = u32::deserialize(from)?;
    if format <= FORMAT { Ok(format) } else { Err(de::Error::custom(later)) }
}

/// Unix can represent every timestamp.
pub(crate) fn system_time(time: Timestamp) -> std::time::SystemTime {
    time.try_into().unwrap_or(std::time::UNIX_EPOCH)
}
