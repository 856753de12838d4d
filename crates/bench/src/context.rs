//! What the benchmarks share: the model, and the programs to measure.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

pub(crate) const MODEL: &str = "anthropic/claude-sonnet-5-6";

pub(crate) struct Bench {
    pub url: String,
    pub client: reqwest::Client,
    this: PathBuf,
    binary: PathBuf,
    _model: Child,
}

#[derive(Clone, Copy)]
pub(crate) enum Subject {
    Outboard,
    Pi,
}

impl Bench {
    pub(crate) async fn start() -> Result<Self> {
        let this = std::env::current_exe()?;
        let (model, url) =
            start(Command::new(&this).arg("model").env("TOKIO_WORKER_THREADS", "1")).await?;
        let binary = supplied("OUTBOARD_BENCH_BINARY")?.into();
        Ok(Self { url, client: client()?, this, binary, _model: model })
    }

    /// Beside the build, since the usual temporary folder may be in memory, where syncing is free.
    pub(crate) fn folder(&self) -> Result<TempDir> {
        Ok(tempfile::tempdir_in(self.this.parent().context("the program has no folder")?)?)
    }

    /// The release binary, with a clean environment that points at the stand-in.
    pub(crate) fn outboard(&self, data: &Path) -> Command {
        let mut command = Command::new(&self.binary);
        command.env_clear().envs(model_variables(&self.url));
        command.env("HOME", data).env("OUTBOARD_DATA_DIR", data);
        command.env("OUTBOARD_MODEL", MODEL).env("OUTBOARD_LOG", "warn").stdin(Stdio::null());
        command
    }

    /// A fresh process that runs one scenario in `folder`.
    pub(crate) fn worker(
        &self,
        subject: Subject,
        folder: &Path,
        mut options: Value,
    ) -> Result<Command> {
        (options["url"], options["folder"]) =
            (self.url.clone().into(), folder.to_string_lossy().into());
        let mut command;
        if let Subject::Pi = subject {
            command = Command::new(supplied("OUTBOARD_BENCH_NODE")?);
            let script = format!("{}/worker.mjs", supplied("OUTBOARD_BENCH_PI")?);
            command.args(["--no-warnings", "--expose-gc", &script]);
        } else {
            command = Command::new(&self.this);
            command.arg("worker");
        }
        command.arg(options.to_string()).env_clear().env("HOME", folder);
        Ok(command)
    }

    /// The figures of one scenario, run in a new folder.
    pub(crate) async fn figures(&self, subject: Subject, options: Value) -> Result<Value> {
        let folder = self.folder()?;
        let mut worker = self.worker(subject, folder.path(), options)?;
        Ok(serde_json::from_slice(&output(&mut worker).await?)?)
    }

    pub(crate) async fn seen(&self) -> Result<(u64, f64)> {
        crate::model::seen(&self.client, &self.url).await
    }

    /// Waits until the model has had `count` requests, and returns when the last came.
    pub(crate) async fn wait_for_request(&self, count: u64) -> Result<f64> {
        loop {
            match self.seen().await? {
                (requests, last) if requests >= count => return Ok(last),
                _ => tokio::time::sleep(Duration::from_millis(20)).await,
            }
        }
    }
}

pub(crate) fn model_variables(url: &str) -> [(&'static str, &str); 2] {
    [("ANTHROPIC_BASE_URL", url), ("ANTHROPIC_API_KEY", "dummy")]
}

pub(crate) fn client() -> Result<reqwest::Client> {
    Ok(reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?)
}

pub(crate) fn supplied(variable: &str) -> Result<String> {
    std::env::var(variable)
        .with_context(|| format!("{variable} is not set; run `cargo xtask bench`"))
}

/// Starts a program that ends with its handle, and waits for its first line.
pub(crate) async fn start(command: &mut Command) -> Result<(Child, String)> {
    let mut child = command.stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    let mut line = String::new();
    BufReader::new(child.stdout.as_mut().context("no stdout")?).read_line(&mut line).await?;
    ensure!(!line.is_empty(), "{:?} ended at once", command.as_std().get_program());
    Ok((child, line.trim().to_owned()))
}

pub(crate) async fn output(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.kill_on_drop(true).output().await?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{:?} failed: {stderr}", command.as_std().get_program());
    Ok(output.stdout)
}

pub(crate) fn number(figures: &Value, name: &str) -> Result<f64> {
    figures[name].as_f64().with_context(|| format!("no {name} in {figures}"))
}
