//! A guest at the end of a pipe, as a [`Machine`].

use std::{io, sync::Arc};

use async_trait::async_trait;
use futures_util::{StreamExt, stream};
use outboard_guest::protocol::{
    Credentials, Edit, Edited, Entry, Exec, FindCredentials, Found, GitFile, Glob, Grep, Hello,
    Leftovers, Lines, Log, Match, OperationId, Process, ReadLines, ReadLog, Root, Save, Saved,
    Spawn, Welcome, Written,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{
    Error, Network, Result,
    drivers::{Connection, Pipe},
    egress::{Egress, Policy},
    link::{self, Execution, Link, LinkError, LinkOptions, Tunnel},
    machine::{ExecEvent, Feed, Live, Machine, Reader, Source},
};

/// Greets the sandbox as the holder of `lease`.
pub(crate) async fn open(
    connection: Connection,
    lease: u64,
    env: Vec<(String, String)>,
    network: &Network,
    gateway: link::Gateway,
) -> Result<Live> {
    let pipe = match connection {
        Connection::Pipe(pipe) => pipe,
        Connection::Direct(machine) => return machine.set_env(env).await.map(|()| machine),
    };
    let policy = Policy::of(network)?;
    let hello = Hello { lease, env, proxy: *network != Network::Direct };
    let options = LinkOptions {
        hello,
        egress: Egress::new(policy).with_upstream_from_env(),
        gateway: Some(gateway),
    };
    Ok(Arc::new(Linked(Link::connect(pipe, options).await?)))
}

struct Linked(Link);

#[async_trait]
impl Machine for Linked {
    fn welcome(&self) -> &Welcome {
        self.0.welcome()
    }

    async fn set_env(&self, env: Vec<(String, String)>) -> Result<()> {
        Ok(self.0.set_env(env).await?)
    }

    async fn exec(
        &self,
        exec: Exec,
        stdin: Option<Reader>,
        op_id: OperationId,
    ) -> Result<Feed<ExecEvent>> {
        let execution = self.0.exec(exec, Some(op_id)).await?;
        let Some(source) = stdin else { return Ok(events(execution)) };
        let feeding = stream::once(feed(source, execution.stdin()));
        let failures = feeding.filter_map(async |outcome| {
            outcome.err().map(|error| Err(LinkError::Source(error).into()))
        });
        Ok(stream::select(events(execution), failures).boxed())
    }

    async fn interrupt(&self, operation: &str) -> Result<()> {
        Ok(self.0.interrupt(operation).await?)
    }

    async fn is_busy(&self) -> Result<bool> {
        Ok(self.0.is_busy().await?)
    }

    async fn is_active(&self) -> Result<bool> {
        Ok(self.0.is_active().await?)
    }

    fn release(&self, operation: &str) {
        self.0.release(operation);
    }

    async fn read(&self, path: &str, offset: u64, length: Option<u64>) -> Result<(Entry, Reader)> {
        let (entry, content) = self.0.read(path, offset, length).await?;
        Ok((entry, Box::new(content)))
    }

    async fn write(&self, path: &str, content: Source<'_>, op_id: OperationId) -> Result<Written> {
        Ok(self.0.write(path, None, content, Some(op_id)).await?)
    }

    async fn edit(&self, edit: Edit, op_id: OperationId) -> Result<Edited> {
        Ok(self.0.edit(edit, Some(op_id)).await?)
    }

    async fn save(&self, save: Save, op_id: OperationId) -> Result<Saved> {
        Ok(self.0.save(save, Some(op_id)).await?)
    }

    async fn lines(&self, request: ReadLines) -> Result<Lines> {
        Ok(self.0.lines(request).await?)
    }

    async fn stat(&self, path: &str) -> Result<Entry> {
        Ok(self.0.stat(path).await?)
    }

    async fn list(&self, path: &str, limit: u32) -> Result<Found<Entry>> {
        Ok(self.0.list(path, limit).await?)
    }

    async fn grep(&self, request: Grep) -> Result<Found<Match>> {
        Ok(self.0.grep(request).await?)
    }

    async fn glob(&self, request: Glob) -> Result<Found<String>> {
        Ok(self.0.glob(request).await?)
    }

    async fn credentials(&self, request: FindCredentials) -> Result<Credentials> {
        Ok(self.0.credentials(request).await?)
    }

    async fn pack(&self, root: Root, without: Vec<String>) -> Result<Reader> {
        Ok(Box::new(self.0.pack(root, without).await?))
    }

    async fn unpack(&self, root: Root, archive: Reader) -> Result<()> {
        Ok(self.0.unpack(root, archive).await?)
    }

    async fn make_dir(&self, path: &str, _: OperationId) -> Result<()> {
        Ok(self.0.make_dir(path).await?)
    }

    async fn remove(&self, path: &str, recursive: bool, op_id: OperationId) -> Result<()> {
        Ok(self.0.remove(path, recursive, Some(op_id)).await?)
    }

    async fn limit_disk(&self, cap_mb: Option<u32>) -> Result<()> {
        Ok(self.0.limit_disk(cap_mb).await?)
    }

    async fn configure_git(&self, files: Vec<GitFile>) -> Result<()> {
        Ok(self.0.configure_git(files).await?)
    }

    async fn leftovers(&self, boot: &str) -> Result<Leftovers> {
        Ok(self.0.leftovers(boot).await?)
    }

    fn is_closed(&self) -> bool {
        self.0.is_closed()
    }

    async fn closed(&self) {
        self.0.closed().await;
    }

    fn close(&self) {
        self.0.close();
    }

    async fn shutdown(&self) -> Result<()> {
        Ok(self.0.shutdown(self.0.boot()).await?)
    }

    async fn spawn(&self, spawn: Spawn, op_id: OperationId) -> Result<Process> {
        Ok(self.0.spawn(spawn, Some(op_id)).await?)
    }

    async fn processes(&self) -> Result<Vec<Process>> {
        Ok(self.0.processes().await?)
    }

    async fn watch_processes(&self) -> Result<Feed<Vec<Process>>> {
        Ok(items(self.0.watch_processes().await?))
    }

    async fn acknowledge(&self, process: &str) -> Result<()> {
        Ok(self.0.acknowledge(process).await?)
    }

    async fn log(&self, request: ReadLog) -> Result<Log> {
        Ok(self.0.log(request).await?)
    }

    async fn follow(&self, request: ReadLog) -> Result<Feed<Log>> {
        Ok(items(self.0.follow(request).await?))
    }

    async fn trim(&self, process: &str, offset: u64) -> Result<()> {
        Ok(self.0.trim(process, offset).await?)
    }

    async fn input(
        &self,
        process: &str,
        bytes: Vec<u8>,
        close: bool,
        op_id: OperationId,
    ) -> Result<()> {
        Ok(self.0.input(process, bytes, close, Some(op_id)).await?)
    }

    async fn stop(&self, process: &str, op_id: OperationId) -> Result<Process> {
        Ok(self.0.stop(process, Some(op_id)).await?)
    }

    async fn tunnel(&self, port: u16) -> Result<Box<dyn Pipe>> {
        match self.0.tunnel(port).await {
            Err(LinkError::Fault(fault))
                if fault.kind == outboard_guest::protocol::FaultKind::PortClosed =>
            {
                Err(Error::PortClosed(port))
            }
            outcome => Ok(Box::new(outcome?)),
        }
    }
}

/// Only the source can fail: a command is free not to read its input.
async fn feed(mut source: Reader, mut stdin: Tunnel) -> io::Result<()> {
    let mut buffer = vec![0; 64 * 1024];
    loop {
        let count = source.read(&mut buffer).await?;
        if count == 0 || stdin.write_all(&buffer[..count]).await.is_err() {
            return stdin.shutdown().await.or(Ok(()));
        }
    }
}

fn events(execution: Execution) -> Feed<ExecEvent> {
    stream::try_unfold(execution, async |mut execution| {
        Ok(Some((execution.next().await?, execution)))
    })
    .boxed()
}

fn items<T: Send + 'static>(feed: link::Feed<T>) -> Feed<T> {
    stream::try_unfold(feed, async |mut feed| Ok(feed.next().await?.map(|item| (item, feed))))
        .boxed()
}

impl From<LinkError> for Error {
    fn from(error: LinkError) -> Self {
        match error {
            LinkError::Fault(fault) => crate::error::from_guest(fault),
            LinkError::Disconnected(cause) => Self::Disconnected(cause),
            error => Self::Failed(error.to_string()),
        }
    }
}
