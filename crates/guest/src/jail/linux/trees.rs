//! Opens the host's paths as detached mounts, before `pivot_root` hides them.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::CWD;
use rustix::mount::{MountAttrFlags, OpenTreeFlags};

use super::{Step, identity, sys};
use crate::jail::Stage::{Mounts, Ownership};
use crate::jail::{Access, Failure, MountKind, Plan, Source};

/// Detached copies of the mounts that a plan names, in its order, with their final restrictions.
pub(super) struct Trees(std::vec::IntoIter<OwnedFd>);

impl Trees {
    /// `privileged` says that we are outside the user namespace, with the right to mount.
    pub(super) fn open(plan: &Plan, privileged: bool) -> Result<Self, Failure> {
        let mut opener =
            Opener { user: plan.identity.host, privileged, idmap_namespaces: HashMap::new() };
        let mut trees = Vec::new();
        for (_, kind) in &plan.places {
            match kind {
                MountKind::Host(source, access) => trees.push(opener.open(source, *access)?),
                MountKind::Cache { source, changes, .. } => {
                    trees.push(opener.open(source, Access::Read)?);
                    trees.push(opener.open(changes, Access::Write)?);
                }
                _ => {}
            }
        }
        Ok(Self(trees.into_iter()))
    }

    pub(super) fn take(&mut self) -> io::Result<OwnedFd> {
        self.0.next().ok_or_else(|| io::Error::other("its source was not opened"))
    }
}

/// No setuid programs and no devices, which holds for every mount but those in `/dev`.
pub(super) const NOSUID_NODEV: MountAttrFlags =
    MountAttrFlags::MOUNT_ATTR_NOSUID.union(MountAttrFlags::MOUNT_ATTR_NODEV);
pub(super) const READ_ONLY: MountAttrFlags = NOSUID_NODEV.union(MountAttrFlags::MOUNT_ATTR_RDONLY);
pub(super) const COPY: OpenTreeFlags = OpenTreeFlags::OPEN_TREE_CLONE
    .union(OpenTreeFlags::OPEN_TREE_CLOEXEC)
    .union(OpenTreeFlags::AT_RECURSIVE);

struct Opener {
    user: Option<(u32, u32)>,
    privileged: bool,
    idmap_namespaces: HashMap<(u32, u32), File>,
}

impl Opener {
    fn open(&mut self, source: &Source, access: Access) -> Result<OwnedFd, Failure> {
        let path = &source.path;
        let tree = rustix::mount::open_tree(CWD, path, COPY)
            .step(Mounts, format_args!("open {path:?}"))?;
        let restrictions = match access {
            Access::Read => READ_ONLY,
            Access::Write => NOSUID_NODEV,
            Access::Device => READ_ONLY.difference(MountAttrFlags::MOUNT_ATTR_NODEV),
        };
        sys::restrict_tree(&tree, restrictions).step(Mounts, format_args!("restrict {path:?}"))?;

        if let Some(user) = self.user.filter(|_| source.as_owner) {
            let mapped = self.idmap(&tree, user);
            // What is only read is usually readable by everyone.
            if access == Access::Write {
                mapped.step(Ownership, format_args!("stand in for the owner of {path:?}"))?;
            }
        }
        Ok(tree)
    }

    fn idmap(&mut self, tree: &OwnedFd, user: (u32, u32)) -> io::Result<()> {
        let stat = rustix::fs::fstat(tree)?;
        let owner = (stat.st_uid, stat.st_gid);
        if owner == user {
            return Ok(());
        }
        if !self.privileged {
            return Err(io::Error::other("Outboard is root but lacks CAP_SYS_ADMIN"));
        }
        let idmap_namespace = match self.idmap_namespaces.entry(owner) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(identity::idmap_namespace(owner, user)?),
        };
        sys::idmap_tree(tree, idmap_namespace)
    }
}
