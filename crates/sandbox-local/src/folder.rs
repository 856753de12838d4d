//! A sandbox's folder on the host, through which its guest is found and stopped.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use outboard_driver::{Context, Error, Inspection, Listed, Result};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::Mode;
use rustix::io::Errno;
use rustix::process::{self, Pid, PidfdFlags, Signal, WaitId, WaitIdOptions};
use serde::{Deserialize, Serialize};

use super::{OrFail, cgroups, if_present, remove::remove_tree};

/// A sandbox's folder. Commands can write only to folders within it, which the backend never reads.
pub(super) struct Folder {
    pub path: PathBuf,
    /// A folder that exists from before a boot until its resources have been released.
    marker: PathBuf,
}

/// The resources of a boot, as its marker records them.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct BootRecord {
    pub label: String,
    pub location: Option<String>,
    /// The inode of the sandbox's folder. In a copy of the data folder it differs, and the cgroups are not ours.
    pub folder: Option<u64>,
    /// The namespace in which the recorded pid means something.
    pub pid_namespace: PathBuf,
    pub cgroups: Vec<PathBuf>,
}

/// The folder that holds all local sandboxes of a store.
fn base(context: &Context) -> PathBuf {
    context.data_dir.join("sandboxes/local")
}

/// Every sandbox in the data folder.
pub(super) fn list(context: &Context) -> Result<Vec<Listed>> {
    let listed = |id: String| {
        let boot = Folder::of(context, &id).boot();
        let (is_running, location) = (boot.is_some(), boot.and_then(|it| it.location));
        Listed { id, is_running, location, ..Listed::default() }
    };
    Ok(names_in(base(context))?.map(listed).collect())
}

fn names_in(folder: PathBuf) -> Result<impl Iterator<Item = String>> {
    let entries = if_present(fs::read_dir(folder)).or_fail("list sandboxes")?;
    Ok(entries.into_iter().flatten().flatten().flat_map(|it| it.file_name().into_string()))
}

/// The sandboxes that have a marker with this store's label.
pub(super) fn awake(context: &Context) -> Result<Vec<String>> {
    let is_ours =
        |id: &String| Folder::of(context, id).boot().is_some_and(|it| it.label == context.label);
    Ok(names_in(base(context).join("awake"))?.filter(is_ours).collect())
}

pub(super) fn pid_namespace() -> PathBuf {
    fs::read_link("/proc/self/ns/pid").unwrap_or_default()
}

impl Folder {
    pub(super) fn of(context: &Context, id: &str) -> Self {
        let base = base(context);
        Self { path: base.join(id), marker: base.join("awake").join(id) }
    }

    /// Makes a folder within this one for the sandbox's user, unless it is there.
    pub(super) fn provide(&self, name: &str, owner: Option<(u32, u32)>) -> Result<PathBuf> {
        let path = self.path.join(name);
        let provided = match path.metadata() {
            Ok(found) if found.mode() & 0o700 == 0o700 => Ok(()),
            // A command closed it, and no command could start to open it again.
            Ok(_) => make_accessible(&path),
            Err(_) => make_private(&path).and_then(|()| make_accessible(&path)).and_then(|()| {
                std::os::unix::fs::chown(&path, owner.map(|ids| ids.0), owner.map(|ids| ids.1))
            }),
        };
        provided.or_fail(format_args!("make {}", path.display()))?;
        Ok(path)
    }

    pub(super) fn mark(&self, boot: &BootRecord) -> Result<()> {
        make_private(&self.marker)
            .and_then(|()| fs::write(self.marker.join("taken"), serde_json::to_vec(boot)?))
            .and_then(|()| fs::write(self.lock(), ""))
            .or_fail(format_args!("write to {}", self.marker.display()))
    }

    /// The record of the last boot, unless it has been cleaned up.
    pub(super) fn boot(&self) -> Option<BootRecord> {
        // A marker that a crash left incomplete was written before any resource was allocated.
        let json = fs::read(self.marker.join("taken")).unwrap_or_default();
        self.marker.exists().then(|| serde_json::from_slice(&json).unwrap_or_default())
    }

    pub(super) fn inspect(&self) -> Result<Option<Inspection>> {
        if !self.path.try_exists().or_fail("look for the sandbox's files")? {
            return Ok(None);
        }
        Ok(Some(Inspection { is_running: self.connect()?.is_some(), ..Inspection::default() }))
    }

    /// A sandbox that had a `dir` has only a home folder, and would count as lost.
    pub(super) fn create_workspace(&self) -> Result<()> {
        let Ok(home) = self.path.join("home").metadata() else { return Ok(()) };
        self.provide("workspace", Some((home.uid(), home.gid()))).map(drop)
    }

    pub(super) fn inode(&self) -> Option<u64> {
        self.path.metadata().ok().map(|folder| folder.ino())
    }

    pub(super) fn lock(&self) -> PathBuf {
        self.marker.join("lock")
    }

    pub(super) fn pid_file(&self) -> PathBuf {
        self.marker.join("pid")
    }

    /// The socket lies where no command can swap it for a link to one of the host's.
    pub(super) fn listen(&self) -> Result<UnixListener> {
        self.at_socket(|socket| {
            if_present(fs::remove_file(socket))?;
            UnixListener::bind(socket)
        })
        .or_fail(format_args!("make a socket in {}", self.path.display()))
    }

    pub(super) fn connect(&self) -> Result<Option<UnixStream>> {
        match self.at_socket(|socket| UnixStream::connect(socket)) {
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => Ok(None),
            result => if_present(result).or_fail("connect to the sandbox"),
        }
    }

    /// A socket's path may have about 100 bytes, so it is reached through a descriptor.
    fn at_socket<T>(&self, act: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
        let folder = File::open(&self.path)?;
        act(format!("/proc/self/fd/{}/socket", folder.as_raw_fd()).as_ref())
    }

    /// Ends every process of the sandbox, and releases its boot's resources.
    pub(super) fn stop(&self) -> Result<()> {
        let Some(boot) = self.boot() else { return Ok(()) };
        if let Some(guest) = self.guest(&boot).or_fail("find the sandbox's first process")? {
            kill(&guest)?;
        }
        let is_copy = boot.folder.zip(self.inode()).is_some_and(|(then, now)| then != now);
        for cgroup in boot.cgroups.iter().filter(|_| !is_copy) {
            cgroups::remove(cgroup).or_fail(format_args!("remove {}", cgroup.display()))?;
        }
        // Its owner may notice the end, and be removing this too.
        if_present(fs::remove_dir_all(&self.marker)).map(drop).or_fail("mark the sandbox as asleep")
    }

    /// A pidfd of PID 1, if it lives.
    fn guest(&self, boot: &BootRecord) -> io::Result<Option<OwnedFd>> {
        let Some(lock) = if_present(File::open(self.lock()))? else { return Ok(None) };
        let is_alive = || matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock));
        if !is_alive() {
            return Ok(None);
        }
        if boot.pid_namespace != pid_namespace() {
            return Err(io::Error::other("it was started from another container; stop it there"));
        }
        let pid = fs::read_to_string(self.pid_file())?.parse().ok().filter(|pid| *pid > 0);
        let pid = pid.and_then(Pid::from_raw).ok_or(io::ErrorKind::InvalidData)?;
        match process::pidfd_open(pid, PidfdFlags::empty()) {
            Err(Errno::SRCH) => Ok(None),
            // If the lock is still held, the number has not passed to another process meanwhile.
            guest => Ok(is_alive().then_some(guest?)),
        }
    }

    pub(super) fn destroy(&self) -> Result<()> {
        self.stop()?;
        remove_tree(&self.path).or_fail(format_args!("remove {}", self.path.display()))
    }
}

/// Whatever the umask, and without a setgid bit from above, which seccomp would trip on.
fn make_accessible(folder: &Path) -> io::Result<()> {
    Ok(rustix::fs::chmod(folder, Mode::from_raw_mode(0o755))?)
}

fn make_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// The kernel ends all other processes of the namespace before it reports PID 1 as dead.
fn kill(guest: &OwnedFd) -> Result<()> {
    match process::pidfd_send_signal(guest, Signal::KILL) {
        Err(Errno::SRCH) => return Ok(()),
        sent => sent.or_fail("stop the sandbox")?,
    }
    let timeout = Timespec { tv_sec: 60, tv_nsec: 0 };
    let wait = || rustix::event::poll(&mut [PollFd::new(guest, PollFlags::IN)], Some(&timeout));
    if rustix::io::retry_on_intr(wait).or_fail("wait for the sandbox to stop")? == 0 {
        return Err(Error::Failed(
            "the sandbox's processes were killed but have not ended; a file system that they use \
             may be hanging"
                .into(),
        ));
    }
    // It is our child only where the backend is itself the first process of a container.
    let guest = WaitId::PidFd(guest.as_fd());
    let _ = process::waitid(guest, WaitIdOptions::EXITED | WaitIdOptions::NOHANG);
    Ok(())
}
