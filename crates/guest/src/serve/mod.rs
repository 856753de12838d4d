//! The guest's server: one poll loop and a fixed set of threads, however many commands run.

mod archive;
mod caps;
mod connection;
mod credentials;
mod environment;
mod exec;
mod files;
mod git_config;
mod installs;
mod launch;
mod leftovers;
mod log;
mod loopback;
mod memory;
mod modes;
mod operations;
mod process_tree;
mod processes;
mod quota;
mod replace;
mod runtime;
mod search;
mod signals;
mod spill;
mod tunnel;
mod worker;

use std::cell::{Cell, RefCell};
use std::ffi::OsString;
use std::hash::{BuildHasher, RandomState};
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};
use std::{fs, io};

use futures_lite::FutureExt;
pub use modes::{relay_main, serve_main};
pub use quota::Storage;
use rustix::process::{self, DumpableBehavior, Resource, Rlimit};

use self::connection::Connection;
use self::runtime::{Fd, Notify};
use self::worker::Worker;
use crate::protocol::{Fault, Reply};

/// The last reply to a request.
type Response = Result<Reply, Fault>;

/// The settings with which a guest starts.
#[derive(Default)]
pub struct Boot {
    /// Where commands and relative paths start.
    pub workspace: PathBuf,
    /// Becomes `HOME`.
    pub home: PathBuf,
    /// The folder for temporary files, which is empty at each boot. `/tmp` by default.
    pub scratch: Option<PathBuf>,
    /// The variables that commands start from. Nothing else is inherited.
    pub env: Vec<(OsString, OsString)>,
    /// Paths that commands may not create.
    pub reserved: Vec<PathBuf>,
    /// What counts against `disk_mb`, in the kinds that leave that cap to the guest.
    pub storage: Option<Storage>,
    /// The cap on memory, where no cgroup enforces it.
    pub memory_bytes: Option<u64>,
    /// How long to keep running with no backend, no work and no uncollected result. Ten minutes by default.
    pub linger: Option<Duration>,
}

/// Serves backends that connect to `listener`, until it is time to exit. Call it on the only thread.
pub fn serve(listener: UnixListener, boot: Boot) -> io::Result<()> {
    // A session of our own has no terminal, so no command can wait for a person. Failure means that we lead one already.
    let _ = process::setsid();
    process::set_child_subreaper(Some(process::getpid()))?;
    let Rlimit { current, maximum } = process::getrlimit(Resource::Nofile);
    let current = current.map(|current| current.max(maximum.unwrap_or(u64::MAX).min(16_384)));
    let _ = process::setrlimit(Resource::Nofile, Rlimit { current, maximum });
    keep_descriptors_from_commands()?;
    let _ = fs::create_dir_all(&boot.home);

    let id = format!("{:016x}", RandomState::new().hash_one(std::time::SystemTime::now()));
    let scratch = boot.scratch.unwrap_or_else(|| "/tmp".into());
    let linger = boot.linger.unwrap_or(Duration::from_secs(600));
    let tunnels = tunnel::Tunnels::bind()?;
    let signals = signals::install()?;
    let launcher = launch::Launcher::new();
    let quota = quota::Quota::start(boot.storage, &boot.reserved)?;
    let guest: &Guest = Box::leak(Box::new(Guest {
        environment: environment::Environment::new(boot.env, &boot.workspace, &boot.home),
        launcher,
        quota,
        caps: caps::Counters::open(),
        spills: spill::Spills::new(&boot.home, &id[..6], quota),
        scripts: scratch.join(format!("outboard-{}", &id[..6])),
        leftovers: leftovers::Tracker::new(scratch),
        operations: operations::Operations::default(),
        processes: processes::Processes::default(),
        tunnels,
        file_worker: Worker::start()?,
        search_worker: Worker::start()?,
        archive_worker: Worker::start()?,
        workspace: std::path::absolute(boot.workspace)?,
        home: std::path::absolute(boot.home)?,
        boot: id,
        lease: Cell::new(0),
        backend: RefCell::new(None),
        last_needed: Cell::new(Instant::now()),
        phase: Cell::new(Phase::Serving),
        changes: Notify::default(),
    }));
    // Commands run as our user. This keeps them out of our memory and descriptors.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;

    let listener = Fd::new(listener)?;
    runtime::run(async {
        runtime::spawn(async move {
            loop {
                runtime::spawn(connection::serve(guest, listener.accept().await));
            }
        });
        runtime::spawn(async move {
            loop {
                let _ = signals.read().await;
                guest.launcher.reap();
                guest.leftovers.update(guest);
                if signals::should_terminate() {
                    guest.advance(Phase::Closing);
                }
            }
        });
        if let Some(cap) = boot.memory_bytes.filter(|_| guest.quota.storage.is_some()) {
            runtime::spawn(memory::watch(guest, cap as i64));
        }
        guest.tunnels.open(guest);
        guest.reached(Phase::Closing).or(guest.idle_for(linger)).await;
        guest.close().await;
    })
}

/// Whatever started us may have left descriptors open, and commands must not inherit them.
#[allow(unsafe_code)]
fn keep_descriptors_from_commands() -> io::Result<()> {
    for entry in fs::read_dir("/proc/self/fd")? {
        if let Ok(number @ 3..) = entry?.file_name().to_string_lossy().parse() {
            // SAFETY: this sets a flag, touches no memory, and fails harmlessly if the descriptor is closed.
            unsafe { libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
    }
    Ok(())
}

/// Everything that tasks share. It lives as long as the process.
struct Guest {
    boot: String,
    workspace: PathBuf,
    home: PathBuf,
    environment: environment::Environment,
    launcher: launch::Launcher,
    caps: caps::Counters,
    quota: &'static quota::Quota,
    spills: spill::Spills,
    /// The folder for commands that are too long to be an argument.
    scripts: PathBuf,
    leftovers: leftovers::Tracker,
    operations: operations::Operations,
    processes: processes::Processes,
    tunnels: tunnel::Tunnels,
    /// One thread makes all edits, so two of them never undo each other.
    file_worker: Worker,
    search_worker: Worker,
    archive_worker: Worker,
    lease: Cell<u64>,
    backend: RefCell<Option<Rc<Connection>>>,
    last_needed: Cell<Instant>,
    phase: Cell<Phase>,
    /// Notified when `backend` or `phase` changes.
    changes: Notify,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Phase {
    Serving,
    Closing,
    /// No command is left.
    Closed,
}

impl Guest {
    fn resolve(&self, path: &str) -> PathBuf {
        files::locate(self.workspace.join(path))
    }

    fn advance(&self, phase: Phase) {
        if phase > self.phase.get() {
            self.leftovers.update(self);
            self.phase.set(phase);
            self.changes.notify_all();
        }
    }

    async fn reached(&self, phase: Phase) {
        self.changes.until(|| self.phase.get() >= phase).await;
    }

    async fn idle_for(&self, linger: Duration) {
        loop {
            runtime::sleep((linger / 8).max(Duration::from_millis(10))).await;
            self.leftovers.update(self);
            let has_work = self.operations.any_needed() || self.processes.any_needed();
            if has_work || self.backend.borrow().is_some() {
                self.last_needed.set(Instant::now());
            } else if self.last_needed.get().elapsed() >= linger {
                return;
            }
        }
    }

    async fn close(&self) {
        self.advance(Phase::Closing);
        if self.launcher.reap() {
            process_tree::ProcessSet::All.end().await;
        }
        let _ = fs::remove_dir_all(&self.scripts);
        self.advance(Phase::Closed);
        // Lets the last results be sent. After the connection closes, cut uploads remove their temporary files.
        runtime::run_ready_tasks().await;
        let backend = self.backend.borrow().clone();
        if let Some(backend) = backend {
            backend.finish();
            let disconnected = self.changes.until(|| self.backend.borrow().is_none());
            runtime::with_timeout(Duration::from_millis(500), disconnected).await;
        }
        runtime::run_ready_tasks().await;
    }
}
