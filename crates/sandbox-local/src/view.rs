//! Decides what a sandbox sees of the host.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use outboard_driver::{Context, DirMount, Error, Result, Settings, Target, host::HostPath};
use outboard_guest::jail::{Access, MountKind, Source};

use super::folder::Folder;
use super::remove::remove_tree;
use super::system::{self, HOME, WORKSPACE};
use super::{OrFail, browser, toolchains};

/// A sandbox's file system and environment, as they are put together.
pub(super) struct View<'a> {
    pub mounts: Vec<(PathBuf, MountKind)>,
    pub env: Vec<(OsString, OsString)>,
    /// Where its own folders appear, the home folder first.
    pub own_folders: Vec<PathBuf>,
    folder: &'a Folder,
    host_user: Option<(u32, u32)>,
    /// Real paths that are covered wherever they would appear.
    hidden: Vec<PathBuf>,
    /// The real path of the user's home, which is covered if it lies among the host's programs.
    home: Option<PathBuf>,
}

impl<'a> View<'a> {
    /// Also makes the sandbox's own folders.
    pub(super) fn new(
        context: &Context,
        target: &Target,
        folder: &'a Folder,
        host_user: Option<(u32, u32)>,
    ) -> Result<Self> {
        let settings = &target.settings;
        let home = folder.provide("home", host_user)?;
        let mut view = Self {
            mounts: Vec::new(),
            env: Vec::new(),
            own_folders: Vec::new(),
            folder,
            host_user,
            hidden: context.hidden_paths(),
            home: self::home(context).and_then(|home| home.canonicalize().ok()),
        };
        let host_path = context.variable("PATH").unwrap_or_default();
        let host_path: Vec<_> = std::env::split_paths(&host_path).collect();

        system::show(&mut view, settings.memory_mb, &host_path);
        view.show_own(home, HOME.as_ref());
        let mut more_path = Vec::new();
        if settings.toolchains {
            more_path = toolchains::show(&mut view, context, settings.dir.as_deref())?;
        }
        more_path.extend(show_git_lfs(&mut view, context, settings));
        match &settings.dir {
            Some(dir) => view.show_dir(dir, &target.dir_mounts)?,
            None => {
                let workspace = folder.provide("workspace", host_user)?;
                view.show_own(workspace, WORKSPACE.as_ref());
            }
        }

        let mut search_path = vec![Path::new(HOME).join(".local/bin")];
        let on_host = host_path.into_iter().filter(|entry| view.shows(entry));
        for entry in on_host.chain(more_path).chain(system::PATH.iter().map(PathBuf::from)) {
            if !search_path.contains(&entry) {
                search_path.push(entry);
            }
        }
        let search_path = std::env::join_paths(search_path);
        view.set("PATH", search_path.unwrap_or(system::PATH.join(":").into()));
        for (name, value) in [("USER", "sandbox"), ("LOGNAME", "sandbox"), ("LANG", "C.UTF-8")] {
            view.set(name, value);
        }

        browser::show(&mut view, context, settings);
        let mut mounts: Vec<_> = settings.mounts.iter().collect();
        // A folder goes in before what is mounted within it.
        mounts.sort_by_key(|mount| Path::new(&mount.to));
        for mount in mounts {
            let to = Path::new(&mount.to);
            check_target("mounts", to)?;
            view.show(&mount.from, to, Access::Read);
        }
        Ok(view)
    }

    fn show_own(&mut self, from: PathBuf, to: &Path) {
        self.put(to, owned(from, Access::Write));
        self.own_folders.push(to.to_owned());
    }

    fn show_dir(&mut self, dir: &Path, mounts: &[DirMount]) -> Result<()> {
        if dir != Path::new(WORKSPACE) {
            check_target("dir", dir)?;
        }
        for mount in mounts {
            match mount {
                DirMount::Bind { from, to, writable: true } => self.show(from, to, Access::Write),
                DirMount::Bind { from, to, .. } => self.show(from, to, Access::Read),
                DirMount::Pin { to, writable: true, .. } => self.put(to, MountKind::Pin),
                DirMount::Pin { to, .. } => self.put(to, MountKind::PinReadOnly),
                DirMount::Hide(path) => self.put(path, MountKind::Hidden),
            }
        }
        Ok(())
    }

    pub(super) fn put(&mut self, path: impl Into<PathBuf>, kind: MountKind) {
        self.mounts.push((path.into(), kind));
    }

    pub(super) fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.env.push((name.into(), value.into()));
    }

    /// Whether something of the host appears at this path.
    pub(super) fn shows(&self, path: &Path) -> bool {
        let is_host =
            |kind: &MountKind| matches!(kind, MountKind::Host(..) | MountKind::Cache { .. });
        self.mounts.iter().any(|(to, kind)| is_host(kind) && path.starts_with(to))
    }

    /// Whether showing this real path would show the user's whole home.
    pub(super) fn holds_home(&self, real: &Path) -> bool {
        self.home.as_ref().is_some_and(|home| home.starts_with(real))
    }

    /// Shows the real path `from`, as if it were the sandbox's own.
    pub(super) fn show(&mut self, from: &Path, to: &Path, access: Access) {
        self.put(to, owned(from.to_owned(), access));
        self.cover_hidden(from, to);
    }

    /// Shows a part of the system, if the host has it, with the rights of a user who owns nothing.
    pub(super) fn show_public(&mut self, path: &Path) {
        let Ok(real) = path.canonicalize() else { return };
        self.put(path, public(real.clone(), Access::Read));
        self.cover_hidden(&real, path);
        let home = self.home.as_ref().and_then(|home| home.strip_prefix(&real).ok());
        // The homes of system accounts are folders of programs, such as /usr/sbin.
        if let Some(home) = home.filter(|home| home.components().count() > 1) {
            self.put(path.join(home), MountKind::Hidden);
        }
    }

    /// Shows a folder that the sandbox may change without the host's `from`, if any, changing.
    pub(super) fn show_cache(
        &mut self,
        from: Option<&Path>,
        to: &Path,
        is_needed: bool,
    ) -> Result<()> {
        let name = format!("caches/{}", to.to_string_lossy().replace('/', "-"));
        let changes = self.folder.provide(&name, self.host_user)?;
        let upper = self.folder.provide(&format!("{name}/upper"), self.host_user)?;
        let Some(from) = from else {
            self.show_own(upper, to);
            return Ok(());
        };
        // The kernel refuses a work folder that a volatile overlay has used before.
        remove_tree(&changes.join("work")).or_fail("reset a cache")?;
        self.folder.provide(&format!("{name}/work"), self.host_user)?;
        let [source, changes] =
            [from.to_owned(), changes].map(|path| Source { path, as_owner: true });
        self.put(to, MountKind::Cache { source, changes, is_needed });
        self.cover_hidden(from, to);
        Ok(())
    }

    fn cover_hidden(&mut self, from: &Path, to: &Path) {
        let within = self.hidden.iter().filter_map(|hidden| hidden.strip_prefix(from).ok());
        self.mounts.extend(within.map(|part| (to.join(part), MountKind::Hidden)));
    }
}

/// The home folder of the user who runs the backend.
pub(super) fn home(context: &Context) -> Option<PathBuf> {
    context.variable("HOME").map(PathBuf::from).or_else(std::env::home_dir)
}

/// With the rights of a user who owns nothing.
pub(super) fn public(path: PathBuf, access: Access) -> MountKind {
    MountKind::Host(Source { path, as_owner: false }, access)
}

fn owned(path: PathBuf, access: Access) -> MountKind {
    MountKind::Host(Source { path, as_owner: true }, access)
}

/// Refuses a mount that would cover, or reach into, one of the sandbox's own paths.
fn check_target(setting: &str, to: &Path) -> Result<()> {
    let own = [HOME, WORKSPACE, "/usr", "/etc", "/dev/null", "/sys/fs/cgroup"];
    let covers = own.iter().any(|own| Path::new(own).starts_with(to));
    if covers || to.starts_with("/proc") {
        return Err(Error::Invalid(format!(
            "`{setting}` cannot appear at {}, which the sandbox needs for itself; choose another path",
            to.display()
        )));
    }
    Ok(())
}

/// Shows the user's `git-lfs`, and returns a folder for `PATH`, unless the program is among the system's.
fn show_git_lfs(view: &mut View, context: &Context, settings: &Settings) -> Option<PathBuf> {
    let path = context.variable("PATH")?;
    let program = HostPath::new(&path, settings.dir.as_deref()).find("git-lfs")?;
    let is_in_system = system::PATH.iter().any(|folder| program.parent() == Some(folder.as_ref()));
    // A version manager's shim is a link to another program, which would not work alone.
    if is_in_system || !program.ends_with("git-lfs") {
        return None;
    }
    view.show(&program, Path::new("/git-lfs/git-lfs"), Access::Read);
    Some("/git-lfs".into())
}
