//! Copies one file in or out, in constant memory, and whole or not at all.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};

use clap::Args;
use outboard_client::ErrorKind;
use serde_json::json;
use tokio::fs::{self, File};
use tokio::io::AsyncRead;

use super::note;
use super::output::{copy, copy_to_stdout};
use crate::backend::Backend;
use crate::failure::Failure;
use crate::terminal;

const STDIO: &str = "-";

#[derive(Args)]
pub(super) struct Put {
    id: String,
    /// A file of yours, or - for stdin
    from: PathBuf,
    /// Its path in the sandbox; end a folder with / [default: its name, in the workspace]
    to: Option<String>,
}

#[derive(Args)]
pub(super) struct Get {
    id: String,
    /// A file in the sandbox
    from: String,
    /// A file or folder of yours, or - for stdout
    #[arg(default_value = STDIO)]
    to: PathBuf,
}

impl Put {
    pub(super) async fn run(self, backend: &Backend, json: bool) -> Result<(), Failure> {
        let path = self.target()?;
        let (content, is_executable) = self.open().await?;
        let sandbox = backend.find_sandbox(&self.id).await?;
        let bytes = sandbox.upload(&path, content).await?.bytes;
        if is_executable {
            let output = sandbox.exec_args(["chmod", "--", "+x", &path]).await;
            output.iter().flat_map(|output| &output.notes).for_each(|text| note(text));
            if !output.is_ok_and(|output| output.exit_code == 0) {
                return Err(Failure::failed(
                    "the file was copied, but `chmod` did not make it executable",
                ));
            }
        }
        report(&path, bytes, json)
    }

    fn target(&self) -> Result<String, Failure> {
        let folder = match self.to.as_deref() {
            None | Some(".") => "",
            Some(folder) if folder.ends_with('/') => folder,
            Some(path) => return Ok(path.to_owned()),
        };
        let name = self.from.file_name().and_then(|name| name.to_str());
        let name = name.filter(|_| self.from != Path::new(STDIO)).ok_or_else(|| {
            Failure::usage("give the file a name in the sandbox: outboard sandbox put ID FROM TO")
        })?;
        Ok(format!("{folder}{name}"))
    }

    /// The content, and whether it is executable.
    async fn open(&self) -> Result<(Box<dyn AsyncRead + Send + Unpin>, bool), Failure> {
        let from = &self.from;
        if from == Path::new(STDIO) {
            return Ok((Box::new(tokio::io::stdin()), false));
        }
        let unreadable = |cause| Failure::usage(format!("cannot read {from:?}: {cause}"));
        let file = File::open(from).await.map_err(unreadable)?;
        let metadata = file.metadata().await.map_err(unreadable)?;
        if metadata.is_dir() {
            let advice = "use --mount, or: tar -c FOLDER | outboard sandbox exec ID -- tar -x";
            return Err(Failure::usage(format!("{from:?} is a folder; {advice}")));
        }
        let is_executable = metadata.is_file() && metadata.permissions().mode() & 0o100 != 0;
        Ok((Box::new(file), is_executable))
    }
}

impl Get {
    pub(super) async fn run(self, backend: &Backend, json: bool) -> Result<(), Failure> {
        let Self { id, from, mut to } = self;
        let is_stdout = to == Path::new(STDIO) || to == Path::new("/dev/stdout");
        if is_stdout && json {
            return Err(Failure::usage("stdout cannot hold both the file and --json; name a file"));
        }
        // A sandbox may have put the link there, but the user may also need it. A path that ends in `/` is not a link.
        if !is_stdout && to.is_symlink() && to.is_dir() {
            return Err(Failure::usage(format!(
                "{to:?} is a link to a folder; end it with / to copy into that folder"
            )));
        }
        let content = backend.find_sandbox(&id).await?.open_file(&from).await;
        // As with `cat`, a file that is not there is a failure, and not a mistake in the command.
        let content = content.map_err(|error| match error.kind() {
            ErrorKind::NotFound => Failure::failed(error),
            _ => error.into(),
        })?;
        if is_stdout {
            return copy_to_stdout(content, &format!("cannot copy {from:?}")).await;
        }
        if to.is_dir() {
            to.extend(Path::new(&from).file_name());
        }
        let saved = save(content, &to).await;
        let failed = |cause| Failure::failed(format!("cannot copy {from:?} to {to:?}: {cause}"));
        let bytes = saved.map_err(failed)?;
        report(&to.to_string_lossy(), bytes, json)
    }
}

/// A link at `path` is replaced and not followed, since a sandbox with a `dir` may have put it there.
async fn save(content: impl AsyncRead + Unpin, path: &Path) -> io::Result<u64> {
    let old = fs::symlink_metadata(path).await.ok();
    let is_stream = |kind: std::fs::FileType| {
        kind.is_fifo() || kind.is_char_device() || (kind.is_symlink() && path.starts_with("/dev"))
    };
    if old.as_ref().is_some_and(|old| is_stream(old.file_type())) {
        return copy(content, &mut File::create(path).await?).await;
    }
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    let mut temporary = tempfile::Builder::new();
    temporary.prefix(".outboard-").permissions(Permissions::from_mode(0o666));
    let (file, temporary) = temporary.tempfile_in(folder.unwrap_or(Path::new(".")))?.into_parts();
    if let Some(old) = old.filter(|old| old.is_file()) {
        file.set_permissions(Permissions::from_mode(old.permissions().mode() & 0o777))?;
    }
    let bytes = copy(content, &mut File::from_std(file)).await?;
    temporary.persist(path)?;
    Ok(bytes)
}

fn report(path: &str, bytes: u64, json: bool) -> Result<(), Failure> {
    let text = format!("Wrote {bytes} bytes to {path}");
    terminal::show(json, &json!({"path": path, "bytes": bytes}), &text)
}
