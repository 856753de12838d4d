use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use http::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Base64, ProcessInfo, ProcessOutput, Sandbox};
use crate::client::Created;
use crate::request::Request;
use crate::{Result, sse};

/// A background command, which starts when it is awaited. It keeps the sandbox awake until it exits.
#[must_use]
pub struct Spawn {
    sandbox: Sandbox,
    body: Value,
}

/// A handle on a background process. Dropping it leaves the process running.
#[derive(Debug, Clone)]
pub struct Process {
    sandbox: Sandbox,
    id: String,
}

#[derive(Deserialize)]
struct Output<T> {
    output: T,
    offset: u64,
    total: u64,
    running: bool,
    exit_code: Option<i32>,
}

/// Background processes.
impl Sandbox {
    /// A command for a new shell, to run in the background.
    pub fn spawn(&self, command: &str) -> Spawn {
        Spawn { sandbox: self.clone(), body: json!({"command": command}) }
    }

    /// A handle on the process with this id. No request is made.
    pub fn process(&self, id: &str) -> Process {
        Process { sandbox: self.clone(), id: id.to_owned() }
    }

    /// Its running and past processes, oldest first.
    pub async fn processes(&self) -> Result<Vec<ProcessInfo>> {
        self.request(Method::GET, &["processes"]).list().await
    }

    /// The command lines of the first ten programs that commands have left running, which a sleep ends.
    pub async fn daemons(&self) -> Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Daemons {
            commands: Vec<String>,
        }
        Ok(self.request(Method::GET, &["daemons"]).fetch::<Daemons>().await?.commands)
    }
}

impl Spawn {
    /// Starts it in this folder instead of the workspace.
    pub fn cwd(mut self, folder: &str) -> Self {
        self.body["cwd"] = folder.into();
        self
    }

    /// Adds a variable for this process.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.body["env"][name] = value.into();
        self
    }
}

impl IntoFuture for Spawn {
    type Output = Result<Process>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let request = self.sandbox.request(Method::POST, &["processes"]).json(&self.body);
        Box::pin(async move { Ok(self.sandbox.process(&request.fetch::<Created>().await?.id)) })
    }
}

impl Process {
    /// Its id, unique in its sandbox.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Its command, and whether it still runs.
    pub async fn info(&self) -> Result<ProcessInfo> {
        self.sandbox.request(Method::GET, &["processes", &self.id]).fetch().await
    }

    /// Waits until it has exited.
    pub async fn wait(&self) -> Result<ProcessInfo> {
        self.follow(self.tail(0).await?.total).try_for_each(async |_| Ok(())).await?;
        self.info().await
    }

    /// Ends it and its children.
    pub async fn stop(&self) -> Result<ProcessInfo> {
        self.sandbox.request(Method::DELETE, &["processes", &self.id]).fetch().await
    }

    /// Writes to its standard input. It is never retried.
    pub async fn input(&self, bytes: impl AsRef<[u8]>) -> Result<()> {
        match bytes.as_ref() {
            [] => Ok(()),
            bytes => self.sandbox.post_input(&["processes", &self.id, "input"], bytes).await,
        }
    }

    /// Closes its standard input.
    pub async fn close_input(&self) -> Result<()> {
        self.sandbox.post_input(&["processes", &self.id, "input"], &[]).await
    }

    /// Its exact output from this offset, as far as it is kept: the last 1 MiB, and 16 KiB after a sleep.
    pub async fn output(&self, from: u64) -> Result<ProcessOutput> {
        self.output_request(json!({"offset": from, "base64": true})).fetch().await.map(decoded)
    }

    /// The exact end of its output.
    pub async fn tail(&self, max_bytes: u32) -> Result<ProcessOutput> {
        self.output_request(json!({"tail": max_bytes, "base64": true})).fetch().await.map(decoded)
    }

    /// The output that is kept, as text in which known secrets are masked.
    pub async fn masked_output(&self) -> Result<String> {
        Ok(self.output_request(json!({})).fetch::<Output<String>>().await?.output)
    }

    /// Its exact output from this offset as it comes, until it exits. The stream reconnects from where it was.
    pub fn follow(&self, from: u64) -> BoxStream<'static, Result<ProcessOutput>> {
        let parts =
            sse::subscribe_json(self.output_request(json!({"offset": from, "base64": true})));
        let until_exit = stream::try_unfold(Some(parts), async |parts| {
            let Some(mut parts) = parts else { return Ok(None) };
            let Some(part) = parts.try_next().await?.map(decoded) else { return Ok(None) };
            let has_more = part.running || part.next_offset() < part.total;
            Ok(Some((part, has_more.then_some(parts))))
        });
        until_exit.boxed()
    }

    fn output_request(&self, query: Value) -> Request {
        self.sandbox.request(Method::GET, &["processes", &self.id, "output"]).query(query)
    }
}

fn decoded(Output { output, offset, total, running, exit_code }: Output<Base64>) -> ProcessOutput {
    ProcessOutput::new(offset, output.0, total, running, exit_code)
}
