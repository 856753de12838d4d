//! One sandbox: namespaces held open by a first process, and a lifetime.

use std::{
    collections::BTreeMap,
    fs, io,
    os::unix::fs::MetadataExt,
    process::Stdio,
    sync::{Arc, atomic::AtomicBool},
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{Child, Command},
    sync::watch,
    time::sleep,
};
use tokio_util::sync::CancellationToken;

use super::{MachineInfo, process::Process};

const PATH: &str = "/opt/one-user:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// When tests run as root, a sandbox's users are the host's from here on, so that its root is nobody on the host.
const FIRST_HOST_ID: u32 = 700_000;

pub(super) struct Machine {
    pub(super) id: String,
    pub(super) token: String,
    pub(super) request: Value,
    pub(super) started: SystemTime,
    /// When it expires; `None` while it is paused.
    pub(super) end: watch::Sender<Option<SystemTime>>,
    /// Whether envd did not answer when it was paused.
    pub(super) was_unresponsive: AtomicBool,
    /// Pausing and resuming take turns.
    changing: tokio::sync::Mutex<()>,
    destroyed: CancellationToken,
    streams: Mutex<CancellationToken>,
    processes: Mutex<Vec<Arc<Process>>>,
    holder: Mutex<Option<Child>>,
    holder_pid: u32,
    /// Without root on the host there is one id to map, and `root` and `user` are two views of it.
    one_user: bool,
}

#[derive(Clone, Copy)]
pub(super) enum User {
    Root,
    Plain,
}

impl User {
    pub(super) fn named(name: &str) -> Option<Self> {
        match name {
            "root" => Some(Self::Root),
            "user" => Some(Self::Plain),
            _ => None,
        }
    }

    pub(super) fn home(self) -> &'static str {
        match self {
            Self::Root => "/root",
            Self::Plain => "/home/user",
        }
    }
}

impl Machine {
    pub(super) async fn boot(request: Value, lifetime: Duration) -> io::Result<Self> {
        let me = fs::metadata("/proc/self")?;
        let one_user = me.uid() != 0;
        // The second `unshare` starts once the ids are mapped, and so has the capabilities for the other namespaces.
        let wait_then_boot =
            "echo; read -r _; exec unshare -mpniuf --kill-child bash -c \"$0\" boot \"$1\"";
        let mut command = Command::new("unshare");
        command.args(["--user", "sh", "-c", wait_then_boot, include_str!("boot.sh")]);
        command.arg(if one_user { "one-user" } else { "two-users" });
        if !one_user {
            command.uid(FIRST_HOST_ID).gid(FIRST_HOST_ID);
        }
        command
            .env_clear()
            .env("PATH", PATH)
            .current_dir("/")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut holder = command.kill_on_drop(true).spawn()?;
        let holder_pid = holder.id().expect("it has not been waited for");
        let mut lines = BufReader::new(holder.stdout.take().expect("stdout is piped")).lines();
        lines.next_line().await?;
        if one_user {
            fs::write(format!("/proc/{holder_pid}/setgroups"), "deny")?;
        }
        for (file, id) in [("uid_map", me.uid()), ("gid_map", me.gid())] {
            let map =
                if one_user { format!("0 {id} 1") } else { format!("0 {FIRST_HOST_ID} 65536") };
            fs::write(format!("/proc/{holder_pid}/{file}"), map)?;
        }
        holder.stdin.as_mut().expect("stdin is piped").write_all(b"\n").await?;
        if lines.next_line().await?.as_deref() != Some("ready") {
            return Err(io::Error::other(
                "it needs user namespaces, bash, util-linux and iproute2",
            ));
        }
        let random = |length| std::iter::repeat_with(fastrand::lowercase).take(length).collect();
        Ok(Self {
            id: random(20),
            token: random(40),
            request,
            started: SystemTime::now(),
            end: watch::Sender::new(Some(SystemTime::now() + lifetime)),
            was_unresponsive: AtomicBool::new(false),
            changing: tokio::sync::Mutex::default(),
            destroyed: CancellationToken::new(),
            streams: Mutex::default(),
            processes: Mutex::default(),
            holder: Mutex::new(Some(holder)),
            holder_pid,
            one_user,
        })
    }

    pub(super) fn info(&self) -> MachineInfo {
        let (metadata, request) = (self.strings("metadata"), self.request.clone());
        MachineInfo { id: self.id.clone(), paused: self.is_paused(), metadata, request }
    }

    fn strings(&self, field: &str) -> BTreeMap<String, String> {
        serde_json::from_value(self.request[field].clone()).unwrap_or_default()
    }

    /// A shell script that runs inside. Further arguments are its `$1`, `$2` and so on.
    pub(super) fn script(&self, user: User, script: &str) -> Command {
        let mut command = Command::new("nsenter");
        command.args([
            "--target",
            &self.holder_pid.to_string(),
            "--user",
            "--mount",
            "--net",
            "--ipc",
            "--uts",
        ]);
        command.arg(format!("--pid=/proc/{}/ns/pid_for_children", self.holder_pid));
        command.args::<&[&str], _>(match (self.one_user, user) {
            (false, User::Root) => &[],
            (false, User::Plain) => &["--setuid=1000", "--setgid=1000"],
            (true, User::Root) => &["--preserve-credentials"],
            (true, User::Plain) => {
                &["--preserve-credentials", "unshare", "--map-user=1000", "--map-group=1000"]
            }
        });
        command
            .args(["sh", "-c", script, "sh"])
            .env_clear()
            .env("PATH", PATH)
            .env("HOME", user.home());
        command.envs(self.strings("envVars")).stdin(Stdio::null()).kill_on_drop(true);
        command
    }

    /// Signals one process, or all but the first for a `target` of -1.
    pub(super) async fn signal(&self, signal: &str, target: i64) {
        let mut kill = self.script(User::Root, &format!("kill -{signal} {target}"));
        // There may be no such process any more.
        let _ = kill.stderr(Stdio::null()).status().await;
    }

    pub(super) fn takes_raw_uploads(&self) -> bool {
        self.request["templateID"] != "old"
    }

    pub(super) fn is_paused(&self) -> bool {
        self.end.borrow().is_none()
    }

    /// Freezes the processes, or ends them when memory is not kept. False if it was paused already.
    pub(super) async fn pause(&self, keep_memory: bool) -> bool {
        let _turn = self.changing.lock().await;
        if self.end.send_replace(None).is_none() {
            return false;
        }
        self.cut_streams();
        self.signal(if keep_memory { "STOP" } else { "KILL" }, -1).await;
        true
    }

    /// Only ever lengthens the lifetime. True if it was paused.
    pub(super) async fn resume(&self, lifetime: Duration, with_memory: bool) -> bool {
        let _turn = self.changing.lock().await;
        let was_paused = self.is_paused();
        if was_paused {
            self.signal(if with_memory { "CONT" } else { "KILL" }, -1).await;
        }
        self.end.send_modify(|end| *end = (*end).max(Some(SystemTime::now() + lifetime)));
        was_paused
    }

    /// Waits for the lifetime to run out. False once the machine is destroyed.
    pub(super) async fn lifetime_ends(&self) -> bool {
        let mut end = self.end.subscribe();
        loop {
            let left = end
                .borrow_and_update()
                .map(|end| end.duration_since(SystemTime::now()).unwrap_or_default());
            tokio::select! {
                biased;
                () = self.destroyed.cancelled() => return false,
                _ = end.changed() => {}
                () = sleep(left.unwrap_or_default()), if left.is_some() => return true,
            }
        }
    }

    pub(super) fn destroy(&self) {
        self.destroyed.cancel();
        self.cut_streams();
        self.holder.lock().take();
    }

    /// Fires when the streams that are open now are cut.
    pub(super) fn stream_cut(&self) -> CancellationToken {
        self.streams.lock().clone()
    }

    pub(super) fn cut_streams(&self) {
        std::mem::take(&mut *self.streams.lock()).cancel();
    }

    pub(super) fn add_process(&self, process: Arc<Process>) {
        self.processes.lock().push(process);
    }

    /// Those that run, and those whose exit status is still remembered.
    pub(super) fn processes(&self) -> Vec<Arc<Process>> {
        let mut processes = self.processes.lock();
        processes.retain(|process| !process.is_forgotten());
        processes.clone()
    }
}
