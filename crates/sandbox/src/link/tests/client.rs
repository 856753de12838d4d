//! A method for each request, to keep the tests short.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt};
use outboard_driver::machine::{FromReply, Machine, Reader, Replies};
use outboard_guest::protocol::*;
use tokio::io::AsyncRead;

use crate::Result;

type OpId = Option<OperationId>;

#[derive(Clone)]
pub(super) struct Client(pub Arc<dyn Machine>);

/// A running command.
pub(super) struct Execution(pub Replies);

impl std::ops::Deref for Client {
    type Target = dyn Machine;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

macro_rules! requests {
    ($($name:ident($($argument:ident: $type:ty),*) -> $reply:ty = $request:expr $(, $op_id:ident)?;)*) => {$(
        pub(super) async fn $name(&self $(, $argument: $type)* $(, $op_id: OpId)?) -> Result<$reply> {
            self.send($request, None $(.or($op_id))?).await
        }
    )*};
}

impl Client {
    requests! {
        set_env(variables: Vec<(String, String)>) -> () = Request::SetEnv(variables);
        interrupt(operation: &str) -> () = Request::Interrupt { operation: operation.into() };
        shutdown(boot: &str) -> () = Request::Shutdown { boot: boot.into() };
        spawn(spawn: Spawn) -> Process = Request::Spawn(spawn), op_id;
        processes() -> Vec<Process> = Request::Processes { watch: false };
        acknowledge(process: &str) -> () = Request::Acknowledge { process: process.into() };
        log(log: ReadLog) -> Log = Request::Log(log);
        trim(process: &str, offset: u64) -> () = Request::Trim { process: process.into(), offset };
        input(id: &str, bytes: Vec<u8>, close: bool) -> () = Request::Input { process: id.into(), bytes, close }, op_id;
        stop(process: &str) -> Process = Request::Stop { process: process.into() }, op_id;
        edit(edit: Edit) -> Edited = Request::Edit(edit), op_id;
        lines(lines: ReadLines) -> Lines = Request::Lines(lines);
        stat(path: &str) -> Entry = Request::Stat { path: path.into() };
        make_dir(path: &str) -> () = Request::MakeDir { path: path.into() };
        remove(path: &str, recursive: bool) -> () = Request::Remove { path: path.into(), recursive }, op_id;
        list(path: &str, limit: u32) -> Found<Entry> = Request::List { path: path.into(), limit };
        grep(grep: Grep) -> Found<Match> = Request::Grep(grep);
        glob(glob: Glob) -> Found<String> = Request::Glob(glob);
    }

    async fn send<T: FromReply>(&self, request: Request, op_id: OpId) -> Result<T> {
        self.content_of(self.call(&request, op_id.as_ref()).await?)
    }

    pub(super) fn boot(&self) -> &str {
        &self.welcome().boot
    }

    pub(super) async fn exec(&self, exec: Exec, op_id: OpId) -> Result<Execution> {
        self.stream(&Request::Exec(exec), op_id.as_ref(), None).await.map(Execution)
    }

    /// Starts a command, and returns it with the writing end of its input.
    pub(super) async fn exec_with_input(&self, exec: Exec) -> (Execution, tokio::io::DuplexStream) {
        let (input, stdin) = tokio::io::duplex(64);
        let request = Request::Exec(Exec { stdin: Stdin::Stream, ..exec });
        (Execution(self.stream(&request, None, Some(Box::new(stdin))).await.unwrap()), input)
    }

    pub(super) async fn watch_processes(&self) -> Result<Replies<Vec<Process>>> {
        self.0.clone().subscribe(&Request::Processes { watch: true }).await
    }

    /// Ends after the process's last output.
    pub(super) async fn follow(&self, log: ReadLog) -> Result<Replies<Log>> {
        let logs = self.0.clone().subscribe(&Request::Log(ReadLog { follow: true, ..log })).await?;
        let next = async |logs: Option<Replies<Log>>| {
            let Some(mut logs) = logs else { return Ok(None) };
            let log = logs.try_next().await?.unwrap();
            let rest = (!log.ended()).then_some(logs);
            Ok(Some((log, rest)))
        };
        Ok(futures_util::stream::try_unfold(Some(logs), next).boxed())
    }

    pub(super) async fn read(
        &self,
        path: &str,
        offset: u64,
        length: Option<u64>,
    ) -> Result<(Entry, Reader)> {
        let mut replies =
            self.stream(&Request::Read { path: path.into(), offset, length }, None, None).await?;
        let entry = self.content_of(replies.try_next().await?.unwrap())?;
        Ok((entry, self.0.clone().download(replies)))
    }

    pub(super) async fn write(
        &self,
        path: &str,
        mode: Option<u32>,
        mut content: impl AsyncRead + Send + Unpin,
        op_id: OpId,
    ) -> Result<Written> {
        let request = Request::Write { path: path.into(), mode };
        self.content_of(self.upload(&request, op_id.as_ref(), &mut content).await?)
    }

    pub(super) async fn pack(&self, root: Root, without: Vec<String>) -> Result<Reader> {
        Ok(self
            .0
            .clone()
            .download(self.stream(&Request::Pack { root, without }, None, None).await?))
    }

    pub(super) async fn unpack(
        &self,
        root: Root,
        mut archive: impl AsyncRead + Send + Unpin,
    ) -> Result<()> {
        self.content_of(self.upload(&Request::Unpack(root), None, &mut archive).await?)
    }
}

impl Execution {
    pub(super) async fn finish(mut self) -> Result<Outcome> {
        loop {
            if let Reply::Exited(outcome) = self.0.try_next().await?.unwrap() {
                return Ok(outcome);
            }
        }
    }
}
