//! Answers the requests that the guest answers in other kinds.

use std::{io::Cursor, path::Path};

use futures_util::{FutureExt, StreamExt, stream};
use outboard_driver::machine::{Machine, Reader, Replies};
use outboard_driver::{Error, FileProblem, Result, async_trait, machine::fault_error};
use outboard_guest::{protocol::*, text};
use parking_lot::Mutex;
use tokio::{io::AsyncRead, sync::mpsc};

use super::disk::{Disk, HOME, WORKSPACE};
use super::{archive, operations::Operations, search, shell};

type OpId<'a> = Option<&'a OperationId>;

/// A sandbox from one wake to the next sleep.
pub(super) struct Boot {
    welcome: Welcome,
    disk: Disk,
    env: Mutex<Vec<(String, String)>>,
    operations: Operations,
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
        Self { welcome, disk, env: Mutex::default(), operations: Operations::new(boot) }
    }

    pub(super) fn id(&self) -> &str {
        &self.welcome.boot
    }

    /// Stops every operation, and refuses new ones.
    pub(super) fn shut_down(&self) {
        self.operations.ended.cancel();
    }

    fn exec(&self, mut exec: Exec, op_id: OpId, stdin: Option<Reader>) -> Result<Replies> {
        exec.command.env.splice(..0, self.env.lock().iter().cloned());
        let (live, mut output) = mpsc::channel(4);
        let disk = self.disk.clone();
        let exit = self.operations.run(op_id, |stop| {
            Box::pin(async move {
                if let Some(stdin) = stdin {
                    let input = stop.run_until_cancelled(disk.read_to_limit(stdin)).await;
                    exec.stdin = Stdin::Bytes(input.transpose()?.unwrap_or_default());
                }
                shell::run(disk, exec, live, stop).await.map(Reply::Exited)
            })
        })?;
        let output = stream::poll_fn(move |context| output.poll_recv(context));
        Ok(output.map(Ok).chain(exit.into_stream()).boxed())
    }

    /// Runs a script with the path in `$TARGET`.
    async fn run_on(&self, path: &str, script: &str, op_id: OpId<'_>) -> Result<Reply> {
        let target = self.disk.locate(Path::new(WORKSPACE).join(path));
        let env = vec![("TARGET".into(), target.to_string_lossy().into_owned())];
        let exec = Exec::new(Command { env, ..Command::shell(script) });
        let Some(Reply::Exited(outcome)) =
            self.exec(exec, op_id, None)?.next().await.transpose()?
        else {
            return Err(Error::OutcomeUnknown);
        };
        let message = String::from_utf8_lossy(&outcome.stderr.head).trim().to_owned();
        match outcome.exit_code {
            0 => Ok(Reply::Done),
            _ if message.contains("No such file") => {
                Err(Error::file(FileProblem::NotFound, message))
            }
            _ => Err(Error::Invalid(message)),
        }
    }

    /// Changes a file once, unless it is interrupted first.
    async fn change(
        &self,
        op_id: OpId<'_>,
        work: impl Future<Output = Result<Reply>> + Send + 'static,
    ) -> Result<Reply> {
        let reply = self.operations.run(op_id, |stop| {
            let work = stop.run_until_cancelled_owned(work);
            work.map(|it| it.unwrap_or(Err(Error::Interrupted))).boxed()
        });
        reply?.await
    }
}

#[async_trait]
impl Machine for Boot {
    fn welcome(&self) -> &Welcome {
        &self.welcome
    }

    async fn call(&self, request: &Request, op_id: Option<&OperationId>) -> Result<Reply> {
        let disk = &self.disk;
        Ok(match request {
            Request::Edit(it) => self.change(op_id, edit(disk.clone(), it.clone())).await?,
            Request::Save(it) => self.change(op_id, save(disk.clone(), it.clone())).await?,
            Request::MakeDir { path } => self.run_on(path, r#"mkdir -p "$TARGET""#, op_id).await?,
            Request::Remove { path, recursive } => {
                let one = r#"rmdir "$TARGET" 2>/dev/null || rm "$TARGET""#;
                let script = if *recursive { r#"rm -r "$TARGET""# } else { one };
                self.run_on(path, script, op_id).await?
            }
            Request::Lines(request) => {
                let content = disk.read(&request.path).await?;
                let lines = text::lines(Cursor::new(&content), content.len() as u64, request);
                let unreadable = |error| fault_error(Fault::io("read", &request.path, &error));
                Reply::Lines(lines.map_err(unreadable)?)
            }
            Request::Stat { path } => Reply::Entry(disk.stat(path).await?),
            Request::List { path, limit } => {
                let mut items = disk.list(path).await?;
                let truncated = items.len() > *limit as usize;
                items.truncate(*limit as usize);
                Reply::Listing(Found { items, truncated, skipped: Vec::new() })
            }
            Request::Grep(request) => Reply::Matches(search::grep(disk, request.clone()).await?),
            Request::Glob(request) => Reply::Paths(search::glob(disk, request.clone()).await?),
            Request::Credentials(_) => Reply::Credentials(search::credentials(disk).await),
            Request::SetEnv(env) => {
                self.env.lock().clone_from(env);
                Reply::Done
            }
            Request::Interrupt { operation } => {
                self.operations.interrupt(operation);
                Reply::Done
            }
            Request::Shutdown { .. } => {
                self.shut_down();
                Reply::Done
            }
            // There is no git, and nothing runs in the background.
            Request::ConfigureGit(_) => Reply::Done,
            Request::Busy => Reply::Busy(false),
            Request::Leftovers { .. } => Reply::Leftovers(Leftovers::default()),
            Request::Processes { .. } => Reply::Processes(Vec::new()),
            _ => return Err(unsupported()),
        })
    }

    async fn stream(
        &self,
        request: &Request,
        op_id: OpId<'_>,
        stdin: Option<Reader>,
    ) -> Result<Replies> {
        let (entry, content) = match request {
            Request::Exec(exec) => return self.exec(exec.clone(), op_id, stdin),
            Request::Processes { .. } => return Ok(stream::pending().boxed()),
            Request::Read { path, offset, .. } => {
                let mut content = self.disk.read(path).await?;
                content.drain(..(*offset).min(content.len() as u64) as usize);
                (Some(Reply::Entry(self.disk.stat(path).await?)), content)
            }
            Request::Pack { root, .. } => (None, archive::pack(&self.disk, root).await?),
            _ => return Err(unsupported()),
        };
        let chunk = (!content.is_empty()).then_some(Reply::Chunk(content));
        Ok(stream::iter([entry, chunk, Some(Reply::Done)].into_iter().flatten().map(Ok)).boxed())
    }

    async fn upload(
        &self,
        request: &Request,
        op_id: Option<&OperationId>,
        content: &mut (dyn AsyncRead + Send + Unpin),
    ) -> Result<Reply> {
        let (disk, content) = (self.disk.clone(), self.disk.read_to_limit(content).await?);
        match request {
            Request::Write { path, .. } => {
                let path = path.clone();
                let write = async move { disk.write(&path, &content).await.map(Reply::Written) };
                self.change(op_id, write).await
            }
            Request::Unpack(root) => {
                archive::unpack(&disk, root, &content).await.map(|()| Reply::Done)
            }
            _ => Err(unsupported()),
        }
    }

    fn release(&self, operation: &str) {
        self.operations.release(operation);
    }

    fn is_closed(&self) -> bool {
        self.operations.ended.is_cancelled()
    }

    async fn closed(&self) {
        self.operations.ended.cancelled().await;
    }

    fn unexpected_reply(&self) -> Error {
        let message =
            "this operation's id was used for an operation of another kind; give each its own";
        Error::Invalid(message.into())
    }
}

async fn edit(disk: Disk, request: Edit) -> Result<Reply> {
    let _editing = disk.editing().await;
    let before = disk.read(&request.path).await?;
    let (content, edited) = text::edit(&before, &request).map_err(fault_error)?;
    disk.write(&request.path, &content).await.map(|_| Reply::Edited(edited))
}

async fn save(disk: Disk, Save { path, text }: Save) -> Result<Reply> {
    let _editing = disk.editing().await;
    // Whatever keeps it from being read keeps it from being written too, unless it is missing.
    let before = disk.read(&path).await.ok();
    let (content, saved) = text::save(before.as_deref(), &path, &text).map_err(fault_error)?;
    disk.write(&path, &content).await.map(|_| Reply::Saved(saved))
}

/// Outboard checks the kind's abilities first, which gives a better message.
fn unsupported() -> Error {
    Error::Failed("this sandbox has no processes".into())
}
