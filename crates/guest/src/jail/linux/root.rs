//! Puts the sandbox's file system together.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Component, Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{
    self, FsMountFlags, FsOpenFlags, MountAttrFlags, MountFlags, MountPropagationFlags,
    MoveMountFlags, OpenTreeFlags, UnmountFlags,
};

use super::trees::{COPY, NOSUID_NODEV, READ_ONLY, Trees};
use super::{Step, sys};
use crate::jail::Stage::{Confinement, Mounts, Namespaces};
use crate::jail::{Failure, MountKind, Plan};

/// Parts of `/proc` that describe the host or its secrets.
const PROC_HIDDEN: &[&str] = &[
    "acpi",
    "asound",
    "cmdline",
    "kallsyms",
    "kcore",
    "key-users",
    "keys",
    "latency_stats",
    "sched_debug",
    "scsi",
    "timer_list",
];
/// Parts of `/proc` that change the kernel's settings.
const PROC_READ_ONLY: &[&str] = &["bus", "fs", "irq", "sys", "sysrq-trigger"];

/// The path of each cache, and the folder that takes its changes.
type Overlays = Vec<(PathBuf, OwnedFd)>;

pub(super) fn build(plan: &Plan, mut trees: Trees) -> Result<Overlays, Failure> {
    // Otherwise the host's later mounts would show up in here.
    mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
        .step(Namespaces, "make mounts private")?;
    // The kernel allows a new /proc only while a whole one is still visible.
    let proc = new_mount("proc", &[], NOSUID_NODEV | MountAttrFlags::MOUNT_ATTR_NOEXEC)
        .step(Namespaces, "mount /proc")?;

    // Any folder will do as the new root's mount point, as all sources are open already.
    let root =
        new_mount("tmpfs", &[("mode", "755")], NOSUID_NODEV).step(Mounts, "make the root")?;
    attach(&root, Path::new("/dev")).step(Mounts, "attach the root")?;
    rustix::process::fchdir(&root).step(Mounts, "enter the root")?;
    rustix::process::pivot_root(".", ".").step(Mounts, "change the root")?;
    // From here on no path leads to the host, whatever links the workspace holds.
    mount::unmount(".", UnmountFlags::DETACH).step(Mounts, "detach the host's root")?;
    rustix::process::chdir("/").step(Mounts, "enter the new root")?;

    attach(&proc, Path::new("/proc")).step(Mounts, "attach /proc")?;
    // A nested user namespace could give a file in `dir` capabilities that hold on the host.
    fs::write("/proc/sys/user/max_user_namespaces", "0")
        .step(Confinement, "forbid nested user namespaces")?;
    // The network is the sandbox's own, so port 80 needs no guarding.
    fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0")
        .step(Mounts, "open the low ports")?;

    let mut overlays = Vec::new();
    for (path, entry) in &plan.places {
        mount_one(path, entry, &mut trees, &mut overlays)
            .step(Mounts, format_args!("set up {path:?}"))?;
    }

    let proc = Path::new("/proc");
    for name in PROC_HIDDEN {
        hide(&proc.join(name)).step(Mounts, format_args!("cover /proc/{name}"))?;
    }
    for name in PROC_READ_ONLY {
        pin(&proc.join(name), READ_ONLY).step(Mounts, format_args!("freeze /proc/{name}"))?;
    }
    let flags = MountFlags::BIND | MountFlags::RDONLY | MountFlags::NOSUID | MountFlags::NODEV;
    mount::mount_remount("/", flags, "").step(Mounts, "make the root read-only")?;
    Ok(overlays)
}

fn mount_one(
    path: &Path,
    entry: &MountKind,
    trees: &mut Trees,
    overlays: &mut Overlays,
) -> io::Result<()> {
    match entry {
        MountKind::Folder => make_folders(path).map(drop),
        MountKind::File(text) => {
            let (folder, name) = make_parent(path)?;
            // An earlier boot may have left anything there, such as a FIFO.
            let _ = rustix::fs::unlinkat(&folder, name, AtFlags::empty());
            File::from(create_file(&folder, name)?).write_all(text.as_bytes())
        }
        MountKind::Link(target) => {
            let (folder, name) = make_parent(path)?;
            Ok(rustix::fs::symlinkat(target, folder, name)?)
        }
        MountKind::Host(..) => attach(&trees.take()?, path),
        MountKind::Cache { is_needed, .. } => {
            let (source, changes) = (trees.take()?, trees.take()?);
            let upper = open_step(&changes, "upper".as_ref(), OFlags::DIRECTORY)?;
            overlays.push((path.to_owned(), upper));
            cache(&source, &changes, path, *is_needed)
        }
        MountKind::Memory(megabytes) => {
            let size = megabytes.map_or("50%".to_owned(), |size| format!("{size}m"));
            attach(&new_mount("tmpfs", &[("mode", "1777"), ("size", &size)], NOSUID_NODEV)?, path)
        }
        MountKind::Terminals => {
            let options = [("mode", "620"), ("ptmxmode", "666"), ("max", "256")];
            attach(&new_mount("devpts", &options, MountAttrFlags::MOUNT_ATTR_NOSUID)?, path)
        }
        MountKind::Cgroup => attach(&new_mount("cgroup2", &[], READ_ONLY)?, path),
        MountKind::Hidden => hide(path),
        MountKind::Pin => pin(path, NOSUID_NODEV),
        MountKind::PinReadOnly => pin(path, READ_ONLY),
    }
}

fn cache(source: &OwnedFd, changes: &OwnedFd, path: &Path, is_needed: bool) -> io::Result<()> {
    // Older kernels take only attached mounts as layers. The overlay then hides these two.
    attach(changes, path)?;
    rustix::process::fchdir(changes)?;
    attach(source, &path.join("lower"))?;
    // `volatile` spares the sandbox's end a sync of the host's whole file system.
    let options = c"lowerdir=lower,upperdir=upper,workdir=work,userxattr,volatile";
    let flags = MountFlags::NOSUID | MountFlags::NODEV;
    if mount::mount("overlay", path, "overlay", flags, options).is_err() {
        mount::mount_bind(if is_needed { "lower" } else { "upper" }, path)?;
    }
    Ok(())
}

fn hide(path: &Path) -> io::Result<()> {
    let target = match find(path) {
        Ok(Some(target)) => target,
        // Hidden paths lie in read-only folders, so what is out of reach now stays so.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Ok(()),
        other => return other.map(drop),
    };
    let blank = if kind(&target)? == FileType::Directory {
        new_mount("tmpfs", &[("mode", "555")], READ_ONLY)?
    } else {
        mount::open_tree(CWD, "/dev/null", COPY)?
    };
    move_onto(&blank, &target)
}

/// Mounts what is at `path` onto itself.
fn pin(path: &Path, flags: MountAttrFlags) -> io::Result<()> {
    let Some(target) = find(path)? else { return Ok(()) };
    let copy = mount::open_tree(&target, "", COPY | OpenTreeFlags::AT_EMPTY_PATH)?;
    sys::restrict_tree(&copy, flags)?;
    move_onto(&copy, &target)
}

fn new_mount(kind: &str, options: &[(&str, &str)], flags: MountAttrFlags) -> io::Result<OwnedFd> {
    let context = mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    mount::fsconfig_set_string(&context, "source", kind)?;
    for (key, value) in options {
        mount::fsconfig_set_string(&context, *key, *value)?;
    }
    mount::fsconfig_create(&context)?;
    Ok(mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, flags)?)
}

/// Mounts `tree` at `path`, making the mount point if need be.
fn attach(tree: &OwnedFd, path: &Path) -> io::Result<()> {
    if kind(tree)? == FileType::Directory {
        return move_onto(tree, &make_folders(path)?);
    }
    let (folder, name) = make_parent(path)?;
    let target = match open_step(&folder, name, OFlags::empty()) {
        Err(Errno::NOENT) => create_file(&folder, name)?,
        found => found?,
    };
    move_onto(tree, &target)
}

fn move_onto(tree: &OwnedFd, target: &OwnedFd) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(mount::move_mount(tree, "", target, "", flags)?)
}

fn make_parent(path: &Path) -> io::Result<(OwnedFd, &OsStr)> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
    Ok((make_folders(parent)?, name))
}

/// Follows no link: parts of the path may have been writable in an earlier boot, and through
/// `/proc/self/fd` a link could reach a source that is not yet hidden.
fn make_folders(path: &Path) -> io::Result<OwnedFd> {
    let mut folder = open_step(CWD, "/".as_ref(), OFlags::DIRECTORY)?;
    for name in names(path) {
        folder = match open_step(&folder, name, OFlags::DIRECTORY) {
            Err(Errno::NOENT) => {
                rustix::fs::mkdirat(&folder, name, Mode::from_raw_mode(0o755))?;
                open_step(&folder, name, OFlags::DIRECTORY)?
            }
            found => found?,
        };
    }
    Ok(folder)
}

/// What is at `path`, following no link, if anything.
fn find(path: &Path) -> io::Result<Option<OwnedFd>> {
    let mut found = open_step(CWD, "/".as_ref(), OFlags::DIRECTORY)?;
    for name in names(path) {
        found = match open_step(&found, name, OFlags::empty()) {
            Err(Errno::NOENT | Errno::NOTDIR) => return Ok(None),
            next => next?,
        };
    }
    Ok(Some(found))
}

fn names(path: &Path) -> impl Iterator<Item = &OsStr> {
    path.components().filter(|part| *part != Component::RootDir).map(Component::as_os_str)
}

fn open_step(folder: impl AsFd, name: &OsStr, flags: OFlags) -> Result<OwnedFd, Errno> {
    let flags = flags | OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    rustix::fs::openat(folder, name, flags, Mode::empty())
}

fn create_file(folder: &OwnedFd, name: &OsStr) -> Result<OwnedFd, Errno> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    rustix::fs::openat(folder, name, flags, Mode::from_raw_mode(0o644))
}

fn kind(file: &OwnedFd) -> io::Result<FileType> {
    Ok(FileType::from_raw_mode(rustix::fs::fstat(file)?.st_mode))
}
