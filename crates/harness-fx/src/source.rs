//! The user's module, loaded at its first use and then shared by all sessions.

use std::io;
use std::path::{Path, PathBuf};

use outboard_api::{Error, ErrorCode};
use tokio::sync::{OnceCell, mpsc};

use crate::wasm::{Abilities, HostCall, Job, Limits, Module};

const MAX_BYTES: u64 = 64 << 20;

const HOW_TO_GET: &str = "set OUTBOARD_FX_MODULE to the path of fx-core.wasm, which is in fx's npm \
                          package `libfx` and can be built from github.com/vercel-labs/fx";

pub struct Source {
    path: Option<PathBuf>,
    /// A failure is not kept, so that a corrected file is found.
    module: OnceCell<Module>,
}

impl Source {
    pub fn new(path: Option<PathBuf>) -> Self {
        let path = path.map(|path| std::path::absolute(&path).unwrap_or(path));
        Self { path, module: OnceCell::new() }
    }

    pub(crate) async fn module(&self) -> Result<&Module, Error> {
        let path = self.path.clone().ok_or_else(|| missing("the fx harness has no module"))?;
        let load = || async {
            tokio::task::spawn_blocking(move || load(&path)).await.map_err(|_| Error::closed())?
        };
        self.module.get_or_try_init(load).await
    }

    /// Whether it takes our system prompt and tools. Known once it has been loaded.
    pub(crate) fn takes_instructions(&self) -> bool {
        self.module.get().is_some_and(|module| module.abilities.tools)
    }

    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    pub async fn abilities(&self) -> Result<Abilities, Error> {
        Ok(self.module().await?.abilities)
    }

    /// Runs it up to its first request to a model.
    pub async fn probe(&self) -> Result<(), Error> {
        let (context_window, max_output) = (200_000, 8192);
        let job = Job { prompt: "Hello".into(), context_window, max_output, ..Job::default() };
        let (sender, mut host_calls) = mpsc::channel(1);
        let run = self.module().await?.run(job, sender);
        let asks = async {
            while let Some(HostCall::Steering { answer, .. }) = host_calls.recv().await {
                let _ = answer.send(None);
            }
        };
        tokio::select! {
            biased;
            ended = run => Err(match ended {
                Ok(outcome) => gave_up(&outcome.last_output),
                Err(failed) => faulty(&failed.cause),
            }),
            () = asks => Ok(()),
        }
    }
}

fn load(path: &Path) -> Result<Module, Error> {
    let read = || match std::fs::metadata(path)? {
        found if !found.is_file() => Err(io::Error::other("it is not a file")),
        found if found.len() > MAX_BYTES => Err(io::Error::other("it is over 64 MiB")),
        _ => std::fs::read(path),
    };
    let bytes = read().map_err(|cause| {
        missing(&format!("cannot read the fx module {}: {cause}", path.display()))
    })?;
    Module::load(&bytes, Limits::default())
        .map_err(|cause| failed(format!("the fx module {} {cause}; {HOW_TO_GET}", path.display())))
}

fn missing(cause: &str) -> Error {
    Error::from_code(ErrorCode::HarnessMissing, format!("{cause}; {HOW_TO_GET}"))
}

pub(crate) fn gave_up(last_output: &str) -> Error {
    faulty(&format!("stopped without the model's answer ({last_output})"))
}

pub(crate) fn faulty(cause: &dyn std::fmt::Display) -> Error {
    failed(format!("the fx module {cause}; try again, or use another module or `harness`"))
}

fn failed(message: String) -> Error {
    Error::from_code(ErrorCode::HarnessFailed, message)
}
