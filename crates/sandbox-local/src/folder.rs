//! What a sandbox has on the host, and finding and ending its guest by that.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io,
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::{
            fs::{DirBuilderExt, MetadataExt},
            net::{UnixListener, UnixStream},
        },
    },
    path::{Path, PathBuf},
};

use rustix::{
    event::{PollFd, PollFlags, Timespec},
    fs::Mode,
    io::Errno,
    process::{self, Pid, PidfdFlags, Signal, WaitId, WaitIdOptions},
};
use serde::{Deserialize, Serialize};

use super::{Doing, cgroups, if_present, remove::remove_tree};
use crate::{Error, Result, drivers::Site};

/// A sandbox's folder. Commands can write only to folders within it, which the backend never reads.
pub(super) struct Folder {
    pub path: PathBuf,
    /// A folder that exists from before a boot until all that it took is given back.
    marker: PathBuf,
}

/// What a boot takes, as its marker records it.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Taken {
    pub label: String,
    pub location: Option<String>,
    /// The inode of the sandbox's folder. In a copy of the data folder it is another, and nothing was taken.
    pub folder: Option<u64>,
    /// The namespace in which the recorded pid means something.
    pub pid_namespace: PathBuf,
    pub cgroups: Vec<PathBuf>,
}

/// The folder that holds all local sandboxes of a site.
pub(super) fn base(site: &Site) -> PathBuf {
    site.data_dir.join("sandboxes/local")
}

/// The sandboxes that have a marker with this site's label.
pub(super) fn awake(site: &Site) -> Result<Vec<String>> {
    let markers = if_present(fs::read_dir(base(site).join("awake"))).doing("list sandboxes")?;
    let is_ours = |marker: &fs::DirEntry| Taken::read(&marker.path()).label == site.label;
    let markers = markers.into_iter().flatten().flatten().filter(is_ours);
    Ok(markers.filter_map(|marker| marker.file_name().into_string().ok()).collect())
}

impl Taken {
    /// A marker that a crash cut short was written before anything was taken.
    fn read(marker: &Path) -> Self {
        serde_json::from_slice(&fs::read(marker.join("taken")).unwrap_or_default())
            .unwrap_or_default()
    }
}

pub(super) fn pid_namespace() -> PathBuf {
    fs::read_link("/proc/self/ns/pid").unwrap_or_default()
}

impl Folder {
    pub(super) fn of(site: &Site, id: &str) -> Self {
        let base = base(site);
        Self { path: base.join(id), marker: base.join("awake").join(id) }
    }

    /// Makes a folder within this one for the sandbox's user, unless it is there.
    pub(super) fn provide(&self, name: &str, owner: Option<(u32, u32)>) -> Result<PathBuf> {
        let path = self.path.join(name);
        let provided = match path.metadata() {
            Ok(found) if found.mode() & 0o700 == 0o700 => Ok(()),
            // A command closed it, and no command could start to open it again.
            Ok(_) => open_up(&path),
            Err(_) => make_private(&path).and_then(|()| open_up(&path)).and_then(|()| {
                std::os::unix::fs::chown(&path, owner.map(|ids| ids.0), owner.map(|ids| ids.1))
            }),
        };
        provided.doing(format_args!("make {}", path.display()))?;
        Ok(path)
    }

    pub(super) fn mark(&self, taken: &Taken) -> Result<()> {
        make_private(&self.marker)
            .and_then(|()| fs::write(self.marker.join("taken"), serde_json::to_vec(taken)?))
            .and_then(|()| fs::write(self.lock(), ""))
            .doing(format_args!("write to {}", self.marker.display()))
    }

    /// What the last boot took, unless that has been given back.
    pub(super) fn taken(&self) -> Option<Taken> {
        self.marker.exists().then(|| Taken::read(&self.marker))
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
        .doing(format_args!("make a socket in {}", self.path.display()))
    }

    pub(super) fn connect(&self) -> Result<Option<UnixStream>> {
        match self.at_socket(|socket| UnixStream::connect(socket)) {
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => Ok(None),
            result => if_present(result).doing("connect to the sandbox"),
        }
    }

    /// A socket's path may have about 100 bytes, so it is reached through a descriptor.
    fn at_socket<T>(&self, act: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
        let folder = File::open(&self.path)?;
        act(format!("/proc/self/fd/{}/socket", folder.as_raw_fd()).as_ref())
    }

    /// Ends every process of the sandbox, and gives back what its boot took.
    pub(super) fn stop(&self) -> Result<()> {
        let Some(taken) = self.taken() else { return Ok(()) };
        if let Some(guest) = self.guest(&taken).doing("find the sandbox's first process")? {
            kill(&guest)?;
        }
        let is_copy = taken.folder.zip(self.inode()).is_some_and(|(then, now)| then != now);
        for cgroup in taken.cgroups.iter().filter(|_| !is_copy) {
            cgroups::remove(cgroup).doing(format_args!("remove {}", cgroup.display()))?;
        }
        // Its owner may notice the end, and be removing this too.
        if_present(fs::remove_dir_all(&self.marker)).map(drop).doing("mark the sandbox as asleep")
    }

    /// A pidfd of PID 1, if it lives.
    fn guest(&self, taken: &Taken) -> io::Result<Option<OwnedFd>> {
        let Some(lock) = if_present(File::open(self.lock()))? else { return Ok(None) };
        let is_alive = || matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock));
        if !is_alive() {
            return Ok(None);
        }
        if taken.pid_namespace != pid_namespace() {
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
        remove_tree(&self.path).doing(format_args!("remove {}", self.path.display()))
    }
}

/// Whatever the umask, and without a setgid bit from above, which seccomp would trip on.
fn open_up(folder: &Path) -> io::Result<()> {
    Ok(rustix::fs::chmod(folder, Mode::from_raw_mode(0o755))?)
}

fn make_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// The kernel ends all other processes of the namespace before it reports PID 1 as dead.
fn kill(guest: &OwnedFd) -> Result<()> {
    match process::pidfd_send_signal(guest, Signal::KILL) {
        Err(Errno::SRCH) => return Ok(()),
        sent => sent.doing("stop the sandbox")?,
    }
    let patience = Timespec { tv_sec: 60, tv_nsec: 0 };
    let wait = || rustix::event::poll(&mut [PollFd::new(guest, PollFlags::IN)], Some(&patience));
    if rustix::io::retry_on_intr(wait).doing("wait for the sandbox to stop")? == 0 {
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
