//! The steps that turn a fresh process into a sandbox's PID 1.

pub(crate) mod calls;
pub(crate) mod filter;
mod identity;
pub(crate) mod reserved;
mod root;
mod sys;
mod trees;

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::exit;

use rustix::fs::Mode;
use rustix::process::{Pid, Resource, Rlimit, Signal};

use super::Stage::{Cgroup, Namespaces, Process};
use super::{Failure, Plan, Stage};
use crate::serve::{Boot, Storage};
use trees::Trees;

/// Makes the sandbox that the backend describes (see [`Plan`]) and returns as its PID 1, ready to
/// serve. The calling process exits, as both do on failure.
///
/// Call this first in `main`: it needs the process to have one thread and to own no descriptor.
pub fn enter() -> (UnixListener, Boot) {
    let Ok((listener, mut backend)) = take_descriptors() else { exit(1) };
    let outcome = read_plan(&mut backend).and_then(|plan| {
        let trees = launch(&plan)?;
        confine(&plan, trees).map(|storage| (plan, storage))
    });
    let is_sent = postcard::to_stdvec(&outcome.as_ref().map(drop))
        .is_ok_and(|answer| backend.write_all(&answer).is_ok());
    // A backend that died meanwhile may not know of this sandbox, so it must exit.
    let (true, Ok((plan, storage))) = (is_sent, outcome) else { exit(1) };

    let Plan { workspace, home, env, reserved, rlimits, .. } = plan;
    let (storage, memory_bytes) = (Some(storage), rlimits.data_bytes);
    (listener, Boot { workspace, home, env, reserved, storage, memory_bytes, ..Boot::default() })
}

fn take_descriptors() -> io::Result<(UnixListener, UnixStream)> {
    // The backend may have inherited descriptors that stay open across exec.
    sys::close_all_but_stdio()?;
    let listener = io::stdin().as_fd().try_clone_to_owned()?;
    let backend = io::stdout().as_fd().try_clone_to_owned()?;
    let null = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    rustix::stdio::dup2_stderr(&null)?;
    Ok((listener.into(), backend.into()))
}

fn read_plan(backend: &mut UnixStream) -> Result<Plan, Failure> {
    let mut bytes = Vec::new();
    backend.read_to_end(&mut bytes).step(Process, "read the plan")?;
    postcard::from_bytes(&bytes).step(Process, "decode the plan")
}

/// The part outside the namespaces. Returns only in the child, or with an error.
fn launch(plan: &Plan) -> Result<Option<Trees>, Failure> {
    // Commands must not inherit, say, the ignored SIGHUP of a backend under `nohup`.
    sys::reset_signals();
    rustix::process::umask(Mode::from_raw_mode(0o022));
    let lock = File::open(&plan.lock).step(Process, "open the lock file")?;
    // While this is held the recorded pid is not stale. Unlike a POSIX lock, it is not lost when
    // the guest is asked to read the same file through /proc/self/fd.
    lock.lock().step(Process, "take the lock")?;
    std::mem::forget(lock);

    // Only the host's root can change who seems to own a folder, and only from out here.
    let trees = identity::may_mount().then(|| Trees::open(plan, true)).transpose()?;

    // A thread that moves itself takes no global lock; moving a process waits for RCU.
    for folder in &plan.cgroups.v1 {
        fs::write(folder.join("tasks"), "0").step(Cgroup, format_args!("join {folder:?}"))?;
    }
    let cgroup = plan.cgroups.v2.as_ref().map(File::open).transpose();
    let cgroup = cgroup.step(Cgroup, "open the sandbox's cgroup")?;

    let (mut mapped, mut tell_mapped) = io::pipe().step(Process, "make a pipe")?;
    let namespaces = libc::CLONE_NEWUSER
        | libc::CLONE_NEWNS
        | libc::CLONE_NEWPID
        | libc::CLONE_NEWNET
        | libc::CLONE_NEWIPC
        | libc::CLONE_NEWUTS;
    let child = sys::fork(namespaces, cgroup.as_ref()).step(Namespaces, "make namespaces")?;
    if let Some(child) = child {
        identity::map(child, &plan.identity).inspect_err(|_| end(child))?;
        fs::write(&plan.pid_file, child.to_string()).step(Process, "record PID 1's number")?;
        tell_mapped.write_all(&[1]).step(Process, "let PID 1 go on")?;
        exit(0);
    }
    drop(tell_mapped);
    if mapped.read_exact(&mut [0]).is_err() {
        exit(1);
    }
    Ok(trees)
}

/// The part inside the namespaces, as PID 1.
fn confine(plan: &Plan, trees: Option<Trees>) -> Result<Storage, Failure> {
    // Only now that we are in our cgroup does it become the root of what commands see.
    sys::unshare_cgroups().step(Namespaces, "make a cgroup namespace")?;
    rustix::system::sethostname(b"sandbox").step(Namespaces, "set the host name")?;
    sys::bring_up_loopback().step(Namespaces, "bring up the loopback interface")?;

    // Opened before the change of user, who may be unable to reach them.
    let trees = trees.map_or_else(|| Trees::open(plan, false), Ok)?;
    identity::switch_user(&plan.identity)?;
    let overlays = root::build(plan, trees)?;
    let storage = Storage::new(&plan.own_folders, overlays, &plan.workspace)
        .step(Process, "open the sandbox's own folders")?;
    std::env::set_current_dir(&plan.workspace).step(Process, "enter the workspace")?;

    // Set in here, the process limit counts this sandbox's processes and not all of the user's.
    lower_limit(Resource::Nproc, plan.rlimits.processes)?;
    lower_limit(Resource::Data, plan.rlimits.data_bytes)?;
    // A crash must not litter the workspace.
    lower_limit(Resource::Core, Some(0))?;
    rustix::thread::set_name(c"outboard-guest").step(Process, "name the process")?;

    identity::drop_privileges()?;
    filter::install().map(|()| storage)
}

fn lower_limit(resource: Resource, limit: Option<u64>) -> Result<(), Failure> {
    let Some(limit) = limit else { return Ok(()) };
    let limit = Some(limit.min(rustix::process::getrlimit(resource).maximum.unwrap_or(u64::MAX)));
    rustix::process::setrlimit(resource, Rlimit { current: limit, maximum: limit })
        .step(Process, format_args!("set the {resource:?} limit"))
}

/// Kills a child of ours and reaps it.
fn end(child: Pid) {
    let _ = rustix::process::kill_process(child, Signal::KILL);
    let _ = rustix::process::waitpid(Some(child), rustix::process::WaitOptions::empty());
}

/// Names the step that a result came from.
trait Step<T> {
    fn step(self, stage: Stage, step: impl Display) -> Result<T, Failure>;
}

impl<T, E: Display> Step<T> for Result<T, E> {
    fn step(self, stage: Stage, step: impl Display) -> Result<T, Failure> {
        self.map_err(|cause| Failure { stage, step: step.to_string(), cause: cause.to_string() })
    }
}
