//! The operations that the guest carries out in other kinds.

use std::{io::Cursor, path::Path};

use async_trait::async_trait;
use futures_util::{StreamExt, stream};
use outboard_guest::{
    protocol::{
        Command, Credentials, Edit, Edited, Entry, Exec, Fault, FindCredentials, Found, Glob, Grep,
        Lines, Match, OperationId, ReadLines, Root, Save, Saved, Stdin, Welcome, Written,
    },
    text,
};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::{
    archive, credentials,
    disk::{Disk, HOME, WORKSPACE},
    ledger::{Done, Ledger},
    search, shell,
};
use crate::{
    Error, FileProblem, Result,
    machine::{ExecEvent, Feed, Machine, Reader, Source},
};

/// One stretch of being awake.
pub(super) struct Boot {
    welcome: Welcome,
    disk: Disk,
    env: Mutex<Vec<(String, String)>>,
    ledger: Ledger,
}

impl Boot {
    pub(super) fn new(disk: Disk) -> Self {
        let boot = uuid::Uuid::new_v4().simple().to_string();
        let welcome = Welcome {
            boot: boot.clone(),
            workspace: WORKSPACE.into(),
            home: HOME.into(),
            shell: Some("/bin/bash".into()),
            gateway_port: 0,
            operations: Vec::new(),
        };
        Self { welcome, disk, env: Mutex::default(), ledger: Ledger::new(boot) }
    }

    /// Does to a path what an interpreter has a command for.
    async fn interpret(&self, script: &str, path: &str, op_id: OperationId) -> Result<()> {
        let target =
            self.disk.locate(Path::new(WORKSPACE).join(path)).to_string_lossy().into_owned();
        let command = Command { env: vec![("TARGET".into(), target)], ..Command::shell(script) };
        let last = self.exec(Exec::new(command), None, op_id).await?.next().await;
        let Some(ExecEvent::Exited(outcome)) = last.transpose()? else {
            return Err(Error::OutcomeUnknown);
        };
        let message = String::from_utf8_lossy(&outcome.stderr.head).trim().to_owned();
        match outcome.exit_code {
            0 => Ok(()),
            _ if message.contains("No such file") => {
                Err(Error::file(FileProblem::NotFound, message))
            }
            _ => Err(Error::Invalid(message)),
        }
    }

    /// Changes a file once, unless it is interrupted first.
    async fn change(
        &self,
        op_id: OperationId,
        work: impl Future<Output = Result<Done>> + Send + 'static,
    ) -> Result<Done> {
        let interrupted = || Err(Error::Interrupted);
        self.ledger
            .run(op_id, |stop| async move {
                stop.run_until_cancelled(work).await.unwrap_or_else(interrupted)
            })?
            .await
    }
}

#[async_trait]
impl Machine for Boot {
    fn welcome(&self) -> &Welcome {
        &self.welcome
    }

    async fn set_env(&self, env: Vec<(String, String)>) -> Result<()> {
        *self.env.lock() = env;
        Ok(())
    }

    async fn exec(
        &self,
        mut exec: Exec,
        stdin: Option<Reader>,
        op_id: OperationId,
    ) -> Result<Feed<ExecEvent>> {
        exec.command.env.splice(..0, self.env.lock().iter().cloned());
        let (live, mut output) = mpsc::channel(4);
        let disk = self.disk.clone();
        let done = self.ledger.run(op_id, |stop| async move {
            if let Some(stdin) = stdin {
                let input = stop.run_until_cancelled(disk.take_in(stdin)).await.transpose()?;
                exec.stdin = Stdin::Bytes(input.unwrap_or_default());
            }
            shell::run(disk, exec, live, stop).await.map(|outcome| Done::Ran(Box::new(outcome)))
        })?;
        let exit = stream::once(async move {
            let Done::Ran(outcome) = done.await? else { return Err(reused()) };
            Ok(ExecEvent::Exited(*outcome))
        });
        Ok(stream::poll_fn(move |context| output.poll_recv(context)).map(Ok).chain(exit).boxed())
    }

    async fn interrupt(&self, operation: &str) -> Result<()> {
        self.ledger.interrupt(operation);
        Ok(())
    }

    fn release(&self, operation: &str) {
        self.ledger.release(operation);
    }

    async fn read(&self, path: &str, offset: u64, length: Option<u64>) -> Result<(Entry, Reader)> {
        let mut content = Cursor::new(self.disk.read(path).await?);
        content.set_position(offset);
        Ok((
            self.disk.stat(path).await?,
            Box::new(tokio::io::AsyncReadExt::take(content, length.unwrap_or(u64::MAX))),
        ))
    }

    async fn write(&self, path: &str, content: Source<'_>, op_id: OperationId) -> Result<Written> {
        let (disk, path) = (self.disk.clone(), path.to_owned());
        let content = disk.take_in(content).await?;
        let write = async move { disk.write(&path, &content).await.map(Done::Wrote) };
        let Done::Wrote(written) = self.change(op_id, write).await? else { return Err(reused()) };
        Ok(written)
    }

    async fn edit(&self, edit: Edit, op_id: OperationId) -> Result<Edited> {
        let disk = self.disk.clone();
        let edit = async move {
            let _turn = disk.editing().await;
            let (content, edited) = text::edit(&disk.read(&edit.path).await?, &edit)
                .map_err(crate::error::from_guest)?;
            disk.write(&edit.path, &content).await.map(|_| Done::Edited(edited))
        };
        let Done::Edited(edited) = self.change(op_id, edit).await? else { return Err(reused()) };
        Ok(edited)
    }

    async fn save(&self, Save { path, text }: Save, op_id: OperationId) -> Result<Saved> {
        let disk = self.disk.clone();
        let save = async move {
            let _turn = disk.editing().await;
            // Whatever keeps it from being read keeps it from being written too, unless it is missing.
            let before = disk.read(&path).await.ok();
            let (content, saved) =
                text::save(before.as_deref(), &path, &text).map_err(crate::error::from_guest)?;
            disk.write(&path, &content).await.map(|_| Done::Saved(saved))
        };
        let Done::Saved(saved) = self.change(op_id, save).await? else { return Err(reused()) };
        Ok(saved)
    }

    async fn lines(&self, request: ReadLines) -> Result<Lines> {
        let content = self.disk.read(&request.path).await?;
        let lines = text::lines(Cursor::new(&content), content.len() as u64, &request);
        lines.map_err(|error| crate::error::from_guest(Fault::io("read", &request.path, &error)))
    }

    async fn stat(&self, path: &str) -> Result<Entry> {
        self.disk.stat(path).await
    }

    async fn list(&self, path: &str, limit: u32) -> Result<Found<Entry>> {
        let mut items = self.disk.list(path).await?;
        let truncated = items.len() > limit as usize;
        items.truncate(limit as usize);
        Ok(Found { items, truncated, skipped: Vec::new() })
    }

    async fn grep(&self, request: Grep) -> Result<Found<Match>> {
        search::grep(&self.disk, request).await
    }

    async fn glob(&self, request: Glob) -> Result<Found<String>> {
        search::glob(&self.disk, request).await
    }

    async fn credentials(&self, _: FindCredentials) -> Result<Credentials> {
        Ok(credentials::find(&self.disk).await)
    }

    async fn pack(&self, root: Root, _without: Vec<String>) -> Result<Reader> {
        Ok(Box::new(Cursor::new(archive::pack(&self.disk, root).await?)))
    }

    async fn unpack(&self, root: Root, content: Reader) -> Result<()> {
        archive::unpack(&self.disk, root, &self.disk.take_in(content).await?).await
    }

    async fn make_dir(&self, path: &str, op_id: OperationId) -> Result<()> {
        self.interpret(r#"mkdir -p "$TARGET""#, path, op_id).await
    }

    async fn remove(&self, path: &str, recursive: bool, op_id: OperationId) -> Result<()> {
        let script = if recursive {
            r#"rm -r "$TARGET""#
        } else {
            r#"rmdir "$TARGET" 2>/dev/null || rm "$TARGET""#
        };
        self.interpret(script, path, op_id).await
    }

    fn is_closed(&self) -> bool {
        self.ledger.ended().is_cancelled()
    }

    async fn closed(&self) {
        self.ledger.ended().cancelled().await;
    }

    async fn shutdown(&self) -> Result<()> {
        self.ledger.end();
        Ok(())
    }
}

fn reused() -> Error {
    Error::Invalid(
        "this operation's id was used for an operation of another kind; give each its own".into(),
    )
}
