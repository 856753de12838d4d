//! Sandboxes that this process runs.

use async_trait::async_trait;
use outboard::sandbox::unstable::find_secrets_if_awake;
use outboard::sandbox::{
    Kind, ProcessInfo, Progress, Sandbox, SandboxConfig, SandboxInfo, UnknownFilter,
    UnknownSandboxes, Written,
};
use outboard::tools::{CallOptions, ToolOutput, Toolbox};
use outboard::{Error, ErrorKind, Outboard};
use parking_lot::Mutex;
use serde_json::Value;

use super::{Command, Ended, Exec, Handle, KeptOutput, Sandboxes, Sink, Source};
use crate::failure::Failure;
use crate::settings::Settings;
use crate::terminal::{Line, Screen, Style, figures};

pub(super) struct Embedded(Outboard);

pub(in crate::client) struct Opened(pub Sandbox, pub Outboard);

impl Embedded {
    pub(super) async fn open(settings: &Settings) -> Result<Self, Failure> {
        let shown = Mutex::new((Screen::default(), String::new()));
        let show = move |_: &str, progress: Progress| {
            let (screen, last) = &mut *shown.lock();
            if *last != progress.activity {
                last.clone_from(&progress.activity);
                screen.line(&Line::new(Style::DIM, &format!("· {last}")));
            }
            if progress.bytes.is_some() {
                screen.status(&figures::progress(&progress));
            }
        };
        Ok(Self(settings.builder().on_sandbox_progress(show).open().await?))
    }
}

#[async_trait]
impl Sandboxes for Embedded {
    async fn create(&self, config: SandboxConfig) -> Result<SandboxInfo, Error> {
        if config.kind.unwrap_or(self.0.sandboxes().default_kind()) == Kind::Memory {
            let message = "a memory sandbox ends with its process; \
                           use `outboard sandbox run`, or keep it in `outboard serve`";
            return Err(Error::new(ErrorKind::Invalid, "invalid_input", message));
        }
        Ok(self.0.sandboxes().create(config).await?.info().await?)
    }

    async fn temporary(&self, config: SandboxConfig) -> Result<Box<dyn Handle>, Error> {
        let sandboxes = self.0.sandboxes();
        Ok(Box::new(Opened(sandboxes.temporary(sandboxes.checked(config)?), self.0.clone())))
    }

    async fn get(&self, id: &str) -> Result<Box<dyn Handle>, Error> {
        Ok(Box::new(Opened(self.0.sandboxes().get(id).await?, self.0.clone())))
    }

    async fn list(&self) -> Result<Vec<SandboxInfo>, Error> {
        // Or one that has stopped by itself would be listed as awake.
        self.0.sandboxes().sweep().await?;
        Ok(self.0.sandboxes().list(None, u32::MAX as usize).await?)
    }

    async fn unknown(&self, filter: &UnknownFilter) -> Result<UnknownSandboxes, Error> {
        Ok(self.0.sandboxes().unknown(filter).await?)
    }

    async fn adopt(&self, id: &str, filter: &UnknownFilter) -> Result<SandboxInfo, Error> {
        Ok(self.0.sandboxes().adopt(id, filter).await?.info().await?)
    }

    async fn delete_unknown(&self, id: &str, filter: &UnknownFilter) -> Result<(), Error> {
        Ok(self.0.sandboxes().delete_unknown(id, filter).await?)
    }

    async fn delete(&self, id: &str) -> Result<(), Error> {
        self.0.delete_sandbox(id).await
    }

    async fn close(&self) {
        // With no server, nothing else would remove what has expired or what a killed command left.
        if let Err(error) = self.0.sandboxes().sweep().await {
            tracing::warn!(%error, "could not look for leftover sandboxes");
        }
        self.0.close().await;
    }
}

#[async_trait]
impl Handle for Opened {
    fn id(&self) -> &str {
        self.0.id()
    }

    async fn exec(&self, exec: Exec, sinks: Option<(Sink<'_>, Sink<'_>)>) -> Result<Ended, Error> {
        let Exec { command: Command { words, cwd, env }, timeout, stdin } = exec;
        let mut exec = self.0.exec_args(words).no_timeout();
        exec = env.into_iter().fold(exec, |exec, (name, value)| exec.env(name, value));
        if let Some(folder) = cwd {
            exec = exec.cwd(folder);
        }
        if let Some(timeout) = timeout {
            exec = exec.timeout(timeout);
        }
        if let Some(input) = stdin {
            exec = exec.stdin_from(input);
        }
        let is_kept = sinks.is_none();
        if let Some((stdout, stderr)) = sinks {
            exec = exec.stdout_to(stdout).stderr_to(stderr);
        }
        let mut output = exec.await?;
        self.1.add_sandbox_warnings(self.id(), &mut output.notes);
        Ok(Ended {
            stdout: if is_kept { output.stdout.to_string() } else { String::new() },
            stderr: if is_kept { output.stderr.to_string() } else { String::new() },
            exit_code: output.exit_code,
            timed_out: output.timed_out,
            truncated: is_kept && output.truncated(),
            interrupted: output.interrupted,
            elapsed_ms: output.elapsed.as_millis().try_into().unwrap_or(u64::MAX),
            notes: output.notes,
        })
    }

    async fn spawn(&self, command: Command) -> Result<ProcessInfo, Error> {
        let mut spawn = self.0.spawn(command.line());
        spawn = command.env.into_iter().fold(spawn, |spawn, (name, value)| spawn.env(name, value));
        if let Some(folder) = command.cwd {
            spawn = spawn.cwd(folder);
        }
        Ok(spawn.await?.info().await?)
    }

    async fn processes(&self) -> Result<Vec<ProcessInfo>, Error> {
        Ok(self.0.processes().await?)
    }

    async fn daemons(&self) -> Result<Vec<String>, Error> {
        Ok(self.0.daemons().await?)
    }

    async fn process_output(&self, process: &str) -> Result<KeptOutput, Error> {
        let output = self.0.process(process).output(0).await?;
        Ok(KeptOutput { dropped: output.offset, bytes: output.bytes })
    }

    async fn masked_output(&self, process: &str) -> Result<String, Error> {
        let bytes = self.process_output(process).await?.bytes;
        let secrets = find_secrets_if_awake(&self.0).await?;
        Ok(secrets.mask(&String::from_utf8_lossy(&bytes)).into_owned())
    }

    async fn process_input(&self, process: &str, bytes: &[u8]) -> Result<(), Error> {
        let process = self.0.process(process);
        Ok(if bytes.is_empty() { process.close_input().await } else { process.input(bytes).await }?)
    }

    async fn stop_process(&self, process: &str) -> Result<ProcessInfo, Error> {
        Ok(self.0.process(process).stop().await?)
    }

    async fn upload(&self, path: &str, content: Source) -> Result<Written, Error> {
        Ok(self.0.upload(path, content).await?)
    }

    async fn download(&self, path: &str) -> Result<Source, Error> {
        Ok(Box::new(self.0.open_file(path).await?))
    }

    async fn port_url(&self, port: u16) -> Result<String, Error> {
        Ok(self.0.port_url(port).await?)
    }

    async fn call_tool(&self, name: &str, input: Value) -> Result<ToolOutput, Error> {
        Ok(Toolbox::all().call(&self.0, name, input, CallOptions::new()).await)
    }

    async fn update(&self, update: outboard::sandbox::SandboxUpdate) -> Result<SandboxInfo, Error> {
        self.0.update(update).await?;
        Ok(self.0.info().await?)
    }

    async fn sleep(&self) -> Result<SandboxInfo, Error> {
        self.0.sleep().await?;
        Ok(self.0.info().await?)
    }

    async fn delete(&self) -> Result<(), Error> {
        Ok(self.0.delete().await?)
    }

    fn embedded(&self) -> Option<&Sandbox> {
        Some(&self.0)
    }
}
