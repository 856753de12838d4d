//! A provider's key, and the command that prints a short-lived one.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use outboard_api::ErrorCode;
use outboard_models::{self as models, Failure, FailureKind, ProviderConfig};
use outboard_sandbox::unstable::RotatingSecret;
use rustix::process::{Pid, Signal, kill_process_group};
use secrecy::{ExposeSecret, SecretString};
use tokio::io::AsyncReadExt;
use tokio::process::Command;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout};

const DEFAULT_TTL_SECONDS: u32 = 300;
const TIMEOUT: Duration = Duration::from_secs(30);
/// A command that has failed is not run again sooner than this, however many requests wait.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);
const MAX_KEY_BYTES: usize = 16 << 10;

pub(crate) struct Key(SecretString);

pub(crate) struct KeyCommand {
    provider: String,
    command: models::KeyCommand,
    dir: PathBuf,
    ttl: Duration,
    /// The keys that it has printed, so that they are masked.
    pub printed: RotatingSecret,
    /// Held while the command runs, so that one run serves all who wait.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Until the provider refuses it. Its age is by the wall clock, which also counts while a laptop sleeps.
    key: Option<(Arc<Key>, SystemTime)>,
    failure: Option<(Failure, Instant)>,
    has_worked: bool,
}

impl Key {
    pub(crate) fn new(key: String) -> Arc<Self> {
        Arc::new(Self(key.into()))
    }

    pub(crate) fn expose(&self) -> &str {
        self.0.expose_secret()
    }

    pub(crate) fn is_sendable(&self) -> bool {
        !self.expose().contains(char::is_control)
    }
}

impl KeyCommand {
    pub(crate) fn of(provider: &str, config: &ProviderConfig) -> Option<Self> {
        let seconds = config.key_ttl_seconds.map_or(DEFAULT_TTL_SECONDS, NonZeroU32::get);
        Some(Self {
            provider: provider.into(),
            command: config.key_command.clone()?,
            // Not the working folder, where an agent may have written a program of the same name.
            dir: config.key_command_dir.clone().unwrap_or_else(|| "/".into()),
            ttl: Duration::from_secs(seconds.into()),
            printed: RotatingSecret::default(),
            state: Mutex::default(),
        })
    }

    /// The latest key, unless it is too old or is the one that was `refused`: then the command runs.
    pub(crate) async fn key(&self, refused: Option<&Arc<Key>>) -> Result<Arc<Key>, Failure> {
        let mut state = self.state.lock().await;
        state.key.take_if(|(key, _)| refused.is_some_and(|refused| Arc::ptr_eq(key, refused)));
        if let Some((key, printed)) = &state.key
            && printed.elapsed().is_ok_and(|age| age < self.ttl)
        {
            return Ok(key.clone());
        }
        let failure = match &state.failure {
            Some((failure, at)) if at.elapsed() < PAUSE_AFTER_FAILURE => failure.clone(),
            _ => match self.run().await {
                Ok(key) => {
                    self.printed.set(key.expose());
                    let fresh = Some((key.clone(), SystemTime::now()));
                    *state = State { key: fresh, failure: None, has_worked: true };
                    return Ok(key);
                }
                Err(problem) => {
                    let failure = self.failure(&problem, state.has_worked);
                    if let Some((_, printed)) = &mut state.key {
                        tracing::warn!(error = %failure, "using the previous key until it is refused");
                        *printed = SystemTime::now();
                    }
                    state.failure = Some((failure.clone(), Instant::now()));
                    failure
                }
            },
        };
        state.key.as_ref().map(|(key, _)| key.clone()).ok_or(failure)
    }

    /// Neither the command nor what it printed is quoted: errors are stored, and either may hold a key.
    fn failure(&self, problem: &str, has_worked: bool) -> Failure {
        let setting = format!("`key_command` of [providers.{}]", self.provider);
        let message = format!("{setting} {problem}; run it yourself to see why");
        // One that has worked before probably lacks the network for a moment.
        let kind = match has_worked {
            true => FailureKind::Transient { retry_after_ms: None },
            false => FailureKind::Fatal,
        };
        Failure { kind, code: ErrorCode::KeyCommandFailed.into(), message }
    }

    async fn run(&self) -> Result<Arc<Key>, String> {
        let output = timeout(TIMEOUT, self.output()).await;
        let output = output.map_err(|_| format!("did not end in {} s", TIMEOUT.as_secs()))??;
        let text = String::from_utf8_lossy(&output);
        match text.trim_start_matches('\u{feff}').trim() {
            "" => Err("printed no key".into()),
            key if key.bytes().all(|byte| byte.is_ascii_graphic()) => Ok(Key::new(key.into())),
            _ => Err("printed something other than a key, which is one word on one line".into()),
        }
    }

    async fn output(&self) -> Result<Vec<u8>, String> {
        let words = match &self.command {
            models::KeyCommand::Shell(line) => vec!["/bin/sh", "-c", line.as_str()],
            models::KeyCommand::Words(words) => words.iter().map(String::as_str).collect(),
        };
        let (program, arguments) = words.split_first().ok_or("is empty")?;
        let mut command = Command::new(program);
        command.args(arguments).current_dir(&self.dir).process_group(0);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn().map_err(|cause| format!("could not start ({cause})"))?;
        let mut group = ProcessGroup(child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)));
        let mut stdout = child.stdout.take().ok_or("has no output")?.take(MAX_KEY_BYTES as u64 + 1);
        let mut output = Vec::new();
        tokio::select! {
            _ = stdout.read_to_end(&mut output) => {}
            // It may have left a daemon, such as a keyring's agent, that keeps the pipe open.
            () = async { drop(child.wait().await); sleep(Duration::from_millis(200)).await } => {}
        }
        if output.len() > MAX_KEY_BYTES {
            return Err(format!("printed over {} KiB", MAX_KEY_BYTES >> 10));
        }
        let status = child.wait().await.map_err(|cause| format!("was lost ({cause})"))?;
        group.0 = None;
        match status.code() {
            Some(0) => Ok(output),
            Some(127) => Err("names a program that is not on PATH (exit code 127)".into()),
            _ => Err(format!("failed ({status})")),
        }
    }
}

/// Ends a command that is given up on, with all that it has started.
struct ProcessGroup(Option<Pid>);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            // They may all have ended already.
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn command(line: &str, dir: &tempfile::TempDir) -> KeyCommand {
        let config = ProviderConfig {
            key_command: Some(models::KeyCommand::Shell(line.into())),
            key_command_dir: Some(dir.path().into()),
            ..ProviderConfig::default()
        };
        KeyCommand::of("mine", &config).unwrap()
    }

    #[tokio::test]
    async fn an_old_key_is_renewed_and_is_kept_while_the_command_fails() {
        let dir = tempfile::tempdir().unwrap();
        let line = "test ! -e broken && echo >>runs && echo key-$(wc -l <runs | tr -d ' ')";
        let command = KeyCommand { ttl: Duration::ZERO, ..command(line, &dir) };
        assert_eq!(command.key(None).await.unwrap().expose(), "key-1");
        assert_eq!(command.key(None).await.unwrap().expose(), "key-2");

        std::fs::write(dir.path().join("broken"), "").unwrap();
        let kept = command.key(None).await.unwrap();
        assert_eq!(kept.expose(), "key-2");
        let failure = command.key(Some(&kept)).await.err().unwrap();
        assert!(matches!(failure.kind, FailureKind::Transient { .. }), "{failure:?}");
    }

    #[tokio::test]
    async fn a_command_that_is_given_up_on_ends_with_its_children() {
        let dir = tempfile::tempdir().unwrap();
        let pipe = dir.path().join("pipe");
        assert!(Command::new("mkfifo").arg(&pipe).status().await.unwrap().success());
        let command = command("sleep 600 >pipe & wait", &dir);
        let mut held = tokio::select! {
            _ = command.key(None) => panic!("it ended"),
            opened = tokio::fs::File::open(&pipe) => opened.unwrap(),
        };
        let closed = timeout(Duration::from_secs(60), held.read_to_end(&mut Vec::new())).await;
        assert_eq!(closed.unwrap().unwrap(), 0);
    }
}
