//! A process as envd runs it: it outlives its stream, its output is lost while nobody listens, one stalled listener
//! stalls all, and its end is told only once both output pipes have closed.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    io,
    os::unix::process::ExitStatusExt,
    process::{ExitStatus, Stdio},
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use base64::prelude::*;
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader},
    process::ChildStdin,
    sync::mpsc,
    time::sleep,
};

use super::machine::{Machine, User};

const CHUNK_BYTES: usize = 32 * 1024;
const STATUS_KEPT: Duration = Duration::from_secs(30);

pub(super) struct Process {
    pub(super) pid: u32,
    pub(super) tag: Option<String>,
    pub(super) config: Config,
    stdin: tokio::sync::Mutex<Option<ChildStdin>>,
    listeners: Mutex<Vec<mpsc::Sender<Value>>>,
    ended: OnceLock<(Instant, Value)>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Start {
    process: Config,
    tag: Option<String>,
    stdin: Option<bool>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Config {
    cmd: String,
    #[serde(default)]
    args: Vec<String>,
    #[serde(default)]
    envs: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cwd: Option<String>,
}

impl Process {
    /// Starts a process and returns its events. It is killed at `deadline`, whether or not anyone listens.
    pub(super) async fn start(
        machine: Arc<Machine>,
        user: User,
        request: Start,
        deadline: Option<Duration>,
    ) -> io::Result<mpsc::Receiver<Value>> {
        let config = request.process;
        let cwd = config.cwd.as_deref().unwrap_or(user.home());
        let mut command = machine.script(user, r#"cd "$1" && shift && echo $$ && exec "$@""#);
        command.arg(cwd).arg(&config.cmd).args(&config.args).envs(&config.envs);
        if request.stdin != Some(false) {
            command.stdin(Stdio::piped());
        }
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let mut stdout = BufReader::new(child.stdout.take().expect("stdout is piped"));
        let stderr = child.stderr.take().expect("stderr is piped");
        let mut pid = String::new();
        stdout.read_line(&mut pid).await?;
        let pid = pid
            .trim()
            .parse()
            .map_err(|_| io::Error::other(format!("cwd '{cwd}' does not exist")))?;
        let process = Arc::new(Self {
            pid,
            tag: request.tag,
            config,
            stdin: tokio::sync::Mutex::new(child.stdin.take()),
            listeners: Mutex::default(),
            ended: OnceLock::new(),
        });
        let events = process.listen();
        machine.add_process(process.clone());
        tokio::spawn(async move {
            let run = async {
                let launcher = child.id().and_then(|pid| Pid::from_raw(pid.cast_signed()));
                let exit = async {
                    tokio::join!(process.pump("stdout", stdout), process.pump("stderr", stderr));
                    child.wait().await.expect("it is our child")
                };
                let status = tokio::select! {
                    status = exit => status,
                    never = keep_thawed(&machine, launcher.expect("it has not been waited for")) => match never {},
                };
                process.finish(status).await;
            };
            tokio::pin!(run);
            tokio::select! {
                () = &mut run => {}
                () = sleep(deadline.unwrap_or_default()), if deadline.is_some() => {
                    tokio::join!(machine.signal("KILL", pid.into()), run);
                }
            }
        });
        Ok(events)
    }

    /// Events from now on. Nothing is replayed but the end.
    pub(super) fn listen(&self) -> mpsc::Receiver<Value> {
        let (sender, receiver) = mpsc::channel(2);
        let mut listeners = self.listeners.lock();
        sender.try_send(json!({"start": {"pid": self.pid}})).expect("the channel is new");
        match self.ended.get() {
            Some((_, end)) => sender.try_send(end.clone()).expect("the channel holds two"),
            None => listeners.push(sender),
        }
        receiver
    }

    pub(super) async fn write(&self, bytes: &[u8]) -> io::Result<()> {
        let mut stdin = self.stdin.lock().await;
        stdin
            .as_mut()
            .ok_or_else(|| io::Error::other("stdin not enabled or closed"))?
            .write_all(bytes)
            .await
    }

    pub(super) async fn close_stdin(&self) {
        self.stdin.lock().await.take();
    }

    pub(super) fn is_running(&self) -> bool {
        self.ended.get().is_none()
    }

    pub(super) fn is_forgotten(&self) -> bool {
        self.ended.get().is_some_and(|(at, _)| at.elapsed() > STATUS_KEPT)
    }

    async fn pump(&self, name: &str, mut pipe: impl AsyncRead + Unpin) {
        let mut chunk = vec![0; CHUNK_BYTES];
        while let Ok(length @ 1..) = pipe.read(&mut chunk).await {
            let listeners = self.listeners.lock().clone();
            tell(listeners, json!({"data": {name: BASE64_STANDARD.encode(&chunk[..length])}}))
                .await;
        }
    }

    async fn finish(&self, status: ExitStatus) {
        // Protobuf's JSON leaves out zero and false.
        let end = json!({"end": match status.code() {
            Some(0) => json!({"exited": true, "status": "exit status 0"}),
            Some(code) => json!({"exited": true, "exitCode": code, "status": format!("exit status {code}")}),
            None => json!({"exitCode": -1, "status": format!("signal: {}", status.signal().unwrap_or(0))}),
        }});
        let listeners = {
            let mut listeners = self.listeners.lock();
            self.ended.get_or_init(|| (Instant::now(), end.clone()));
            std::mem::take(&mut *listeners)
        };
        tell(listeners, end).await;
    }
}

/// `nsenter` stops itself when a pause stops its child, and nothing inside the sandbox can wake it.
async fn keep_thawed(machine: &Machine, launcher: Pid) -> Infallible {
    loop {
        sleep(Duration::from_millis(200)).await;
        if !machine.is_paused() {
            // It may have exited.
            let _ = kill_process(launcher, Signal::CONT);
        }
    }
}

async fn tell(listeners: Vec<mpsc::Sender<Value>>, event: Value) {
    for listener in listeners {
        // A listener that has gone misses it.
        let _ = listener.send(event.clone()).await;
    }
}
