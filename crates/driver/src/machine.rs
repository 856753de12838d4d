use std::sync::Arc;

use async_trait::async_trait;
use futures_util::{StreamExt, stream::BoxStream};
use outboard_guest::protocol::{
    Channel, Credentials, Edit, Edited, Entry, Exec, FindCredentials, Found, GitFile, Glob, Grep,
    Leftovers, Lines, Log, Match, OperationId, Outcome, Process, ReadLines, ReadLog, Root, Save,
    Saved, Spawn, Welcome, Written,
};
use tokio::io::AsyncRead;

use crate::{Error, Result, drivers::Pipe};

/// The operations of one boot of a sandbox, with the meanings that the guest's protocol gives them.
///
/// [`Error::Disconnected`] means that the pipe broke: connect again, and send the same `OperationId`. The defaults suit a
/// kind that is only an interpreter, with no pipe, processes or ports.
#[async_trait]
pub(crate) trait Machine: Send + Sync + 'static {
    fn welcome(&self) -> &Welcome;

    async fn set_env(&self, env: Vec<(String, String)>) -> Result<()>;

    /// Ends with `Exited` or an error. `stdin` is given for `Stdin::Stream`.
    async fn exec(
        &self,
        exec: Exec,
        stdin: Option<Reader>,
        op_id: OperationId,
    ) -> Result<Feed<ExecEvent>>;

    async fn interrupt(&self, operation: &str) -> Result<()>;

    fn release(&self, operation: &str);

    async fn read(&self, path: &str, offset: u64, length: Option<u64>) -> Result<(Entry, Reader)>;

    async fn write(&self, path: &str, content: Source<'_>, op_id: OperationId) -> Result<Written>;

    async fn edit(&self, edit: Edit, op_id: OperationId) -> Result<Edited>;

    async fn save(&self, save: Save, op_id: OperationId) -> Result<Saved>;

    async fn lines(&self, request: ReadLines) -> Result<Lines>;

    async fn stat(&self, path: &str) -> Result<Entry>;

    async fn list(&self, path: &str, limit: u32) -> Result<Found<Entry>>;

    async fn grep(&self, request: Grep) -> Result<Found<Match>>;

    async fn glob(&self, request: Glob) -> Result<Found<String>>;

    async fn credentials(&self, request: FindCredentials) -> Result<Credentials>;

    /// A tar archive of the folder, with relative names, leaving out the mounts at the names `without`.
    async fn pack(&self, root: Root, without: Vec<String>) -> Result<Reader>;

    async fn unpack(&self, root: Root, archive: Reader) -> Result<()>;

    async fn make_dir(&self, path: &str, op_id: OperationId) -> Result<()>;
    async fn remove(&self, path: &str, recursive: bool, op_id: OperationId) -> Result<()>;

    /// Whether any operation is running.
    async fn is_busy(&self) -> Result<bool> {
        Ok(false)
    }

    async fn limit_disk(&self, _cap_mb: Option<u32>) -> Result<()> {
        Ok(())
    }

    async fn configure_git(&self, _files: Vec<GitFile>) -> Result<()> {
        Ok(())
    }

    async fn leftovers(&self, _boot: &str) -> Result<Leftovers> {
        Ok(Leftovers::default())
    }

    /// Whether any operation or process is running, and so could change a file.
    async fn is_active(&self) -> Result<bool> {
        Ok(true)
    }

    fn is_closed(&self) -> bool {
        false
    }

    async fn closed(&self) {
        std::future::pending().await
    }

    /// Closes the pipe, and leaves the guest running.
    fn close(&self) {}

    /// Ends every process, and then the guest.
    async fn shutdown(&self) -> Result<()> {
        Ok(())
    }

    async fn spawn(&self, _spawn: Spawn, _once: OperationId) -> Result<Process> {
        Err(lacks("processes"))
    }

    async fn processes(&self) -> Result<Vec<Process>> {
        Ok(Vec::new())
    }

    /// The whole list: now, and after each start and exit.
    async fn watch_processes(&self) -> Result<Feed<Vec<Process>>> {
        Ok(futures_util::stream::pending().boxed())
    }

    async fn acknowledge(&self, _process: &str) -> Result<()> {
        Ok(())
    }

    async fn log(&self, _request: ReadLog) -> Result<Log> {
        Err(lacks("processes"))
    }

    async fn follow(&self, _request: ReadLog) -> Result<Feed<Log>> {
        Err(lacks("processes"))
    }

    async fn trim(&self, _process: &str, _offset: u64) -> Result<()> {
        Err(lacks("processes"))
    }

    async fn input(
        &self,
        _process: &str,
        _bytes: Vec<u8>,
        _close: bool,
        _once: OperationId,
    ) -> Result<()> {
        Err(lacks("processes"))
    }

    async fn stop(&self, _process: &str, _once: OperationId) -> Result<Process> {
        Err(lacks("processes"))
    }

    async fn tunnel(&self, _port: u16) -> Result<Box<dyn Pipe>> {
        Err(lacks("ports"))
    }
}

pub(crate) type Live = Arc<dyn Machine>;
pub(crate) type Reader = Box<dyn AsyncRead + Send + Unpin>;
pub(crate) type Source<'a> = &'a mut (dyn AsyncRead + Send + Unpin);
pub(crate) type Feed<T> = BoxStream<'static, Result<T>>;

#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "each is handled at once, never stored")]
pub(crate) enum ExecEvent {
    /// Only if `live` was set. After a rejoin, the kept output comes again first.
    Output(Channel, Vec<u8>),
    /// The last event.
    Exited(Outcome),
}

/// Callers check the kind's abilities first, which gives the better message.
fn lacks(what: &str) -> Error {
    Error::Failed(format!("this sandbox has no {what}"))
}
