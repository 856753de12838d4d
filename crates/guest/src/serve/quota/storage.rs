//! Where a sandbox can write.

use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;
use std::{fs, io};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, StatVfsMountFlags, Statx, StatxFlags};
use rustix::io::Errno;

pub(in crate::serve) const TMPFS: rustix::fs::FsWord = 0x0102_1994;

/// The least that a file or a folder counts for, which makes the cap one on inodes too.
pub(super) const FILE_BYTES: i64 = 4096;

/// The folders that count against `disk_mb`.
pub struct Storage {
    /// Each is counted up to the mounts within it. The first is on the disk that they share with the host.
    pub(super) folders: Vec<Folder>,
    /// The mounts through which those are written.
    mounts: Vec<u64>,
    /// `/tmp` and the like, with their mounts.
    in_memory: Vec<(OwnedFd, u64)>,
    device: (u32, u32),
    /// What lies in the folders but was not written by the sandbox.
    pub(super) exempt_bytes: i64,
}

pub(super) struct Folder {
    pub handle: OwnedFd,
    /// Files that have not changed since this second belong to the image.
    pub since: i64,
}

/// What a write uses up.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Location {
    /// The cap and the disk.
    Own,
    /// Only the cap.
    Memory,
    /// Only the disk: a `dir` that lies on it.
    Host,
}

impl Storage {
    /// `own` starts with the home folder. An overlay is given as its path and its upper folder.
    pub(crate) fn new(
        own: &[PathBuf],
        overlays: Vec<(PathBuf, OwnedFd)>,
        workspace: &Path,
    ) -> io::Result<Self> {
        let home = stat(own.first().ok_or(io::ErrorKind::InvalidInput)?)?;
        let mut storage = Self {
            folders: Vec::new(),
            mounts: Vec::new(),
            in_memory: Vec::new(),
            device: (home.stx_dev_major, home.stx_dev_minor),
            exempt_bytes: 0,
        };
        for path in own {
            storage.add(path, i64::MIN)?;
        }
        for (path, handle) in overlays {
            storage.mounts.push(mount_of(&stat(path)?));
            storage.folders.push(Folder { handle, since: i64::MIN });
        }
        let workspace = stat(workspace).ok().as_ref().map(mount_of);
        for path in ["/tmp", "/var/tmp", "/dev/shm"] {
            let Some(handle) = open_if_writable(path.as_ref())? else { continue };
            let mount = mount_of(&stat_open(&handle)?);
            if rustix::fs::fstatfs(&handle)?.f_type == TMPFS && Some(mount) != workspace {
                storage.in_memory.push((handle, mount));
            }
        }
        Ok(storage)
    }

    /// A Docker container's volumes, of which `own` holds this program, and its root if that is writable.
    pub(crate) fn of_container(own: &Path, workspace: &Path) -> io::Result<Self> {
        // The workspace's volume is mounted here too. Where it is not, the workspace is a `dir`.
        let alias = own.join("workspace");
        let mut volumes = vec![own.to_owned()];
        for line in fs::read_to_string("/proc/self/mountinfo")?.lines() {
            let mut fields = line.split(' ').skip(3);
            let Some((source, path)) = fields.next().zip(fields.next()) else { continue };
            let path = PathBuf::from(path.replace("\\040", " "));
            // The second kind is a `VOLUME` of the image.
            let is_other = source.ends_with("/_data") && path != own && path != workspace;
            if path == alias || is_other && path != Path::new("/workspace") {
                volumes.push(path);
            }
        }
        let has_workspace = volumes.contains(&alias);
        let mut storage = Self::new(&volumes, Vec::new(), workspace)?;
        if has_workspace {
            storage.mounts.push(mount_of(&stat(workspace)?));
        }
        let now = UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs() as i64);
        let made = ["/.dockerenv", "/run/.containerenv"].into_iter().find_map(|it| stat(it).ok());
        storage.add("/".as_ref(), made.map_or(now, |it| it.stx_ctime.tv_sec))?;
        storage.exempt_bytes = stat("/proc/self/exe").map_or(0, |program| bytes_of(&program));
        Ok(storage)
    }

    fn add(&mut self, path: &Path, since: i64) -> io::Result<()> {
        let Some(handle) = open_if_writable(path)? else { return Ok(()) };
        let mount = mount_of(&stat_open(&handle)?);
        if !self.mounts.contains(&mount) {
            self.mounts.push(mount);
            self.folders.push(Folder { handle, since });
        }
        Ok(())
    }

    /// `None` for a file that is somewhere else.
    pub(super) fn location_of(&self, file: &Statx) -> Option<Location> {
        let mount = mount_of(file);
        if self.mounts.contains(&mount) {
            Some(Location::Own)
        } else if self.in_memory.iter().any(|(_, it)| *it == mount) {
            Some(Location::Memory)
        } else {
            (self.device == (file.stx_dev_major, file.stx_dev_minor)).then_some(Location::Host)
        }
    }

    /// What `/tmp` and the like hold.
    pub(in crate::serve) fn bytes_in_memory(&self) -> i64 {
        let found = self.in_memory.iter().filter_map(|(it, _)| rustix::fs::fstatvfs(it).ok());
        let used = |it: rustix::fs::StatVfs| {
            let bytes = it.f_blocks.saturating_sub(it.f_bfree) * it.f_frsize;
            (bytes as i64).max(it.f_files.saturating_sub(it.f_ffree) as i64 * FILE_BYTES)
        };
        found.map(used).sum()
    }
}

fn open_if_writable(path: &Path) -> io::Result<Option<OwnedFd>> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let handle = match rustix::fs::open(path, flags, Mode::empty()) {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS) => return Ok(None),
        opened => opened?,
    };
    let is_read_only = rustix::fs::fstatvfs(&handle)?.f_flag.contains(StatVfsMountFlags::RDONLY);
    Ok((!is_read_only).then_some(handle))
}

pub(super) const WANTED: StatxFlags =
    StatxFlags::BASIC_STATS.union(StatxFlags::BTIME).union(StatxFlags::MNT_ID);

pub(in crate::serve) fn stat(path: impl AsRef<Path>) -> rustix::io::Result<Statx> {
    rustix::fs::statx(CWD, path.as_ref(), AtFlags::empty(), WANTED)
}

pub(super) fn stat_open(file: impl AsFd) -> rustix::io::Result<Statx> {
    rustix::fs::statx(file, "", AtFlags::EMPTY_PATH, WANTED)
}

/// Before Linux 5.8 only the device tells mounts apart.
pub(super) fn mount_of(file: &Statx) -> u64 {
    match file.stx_mask & StatxFlags::MNT_ID.bits() {
        0 => rustix::fs::makedev(file.stx_dev_major, file.stx_dev_minor),
        _ => file.stx_mnt_id,
    }
}

/// What it takes on the disk, which for a sparse file is less than its size.
pub(in crate::serve) fn bytes_of(file: &Statx) -> i64 {
    file.stx_blocks as i64 * 512
}
