//! A file in the data folder for each sandbox that has files, with its record as of its last use.
//!
//! It is not in the store, so it shows what a restored or lost store has missed.
//! Nothing depends on its being there.

use std::path::PathBuf;

use outboard_driver::Context;
use tokio::fs;

use crate::{SandboxRecord, record::is_id};

fn path(context: &Context, name: &str) -> PathBuf {
    context.data_dir.join("last-use").join(name)
}

pub(crate) async fn names(context: &Context) -> Vec<String> {
    let mut names = Vec::new();
    let Ok(mut files) = fs::read_dir(path(context, "")).await else { return names };
    while let Ok(Some(file)) = files.next_entry().await {
        names.extend(file.file_name().into_string().ok().filter(|name| is_id(name)));
    }
    names
}

pub(crate) async fn read(context: &Context, name: &str) -> Option<SandboxRecord> {
    serde_json::from_slice(&fs::read(path(context, name)).await.ok()?).ok()
}

/// Call it after the record has been stored, so that the file is never ahead of a store that is whole.
pub(crate) async fn write(context: &Context, record: &SandboxRecord) {
    let mut record = record.clone();
    // These may hold secrets, or a user's text.
    record.config.env.clear();
    record.processes.clear();
    record.seed = serde_json::Value::Null;
    let path = path(context, record.name());
    let draft = path.with_extension("new");
    let writing = async {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(path.with_file_name("")).await?;
        fs::write(&draft, serde_json::to_vec(&record)?).await?;
        fs::rename(&draft, &path).await
    };
    if let Err(error) = writing.await {
        tracing::debug!(sandbox = record.id, %error, "could not record the last use");
    }
}

pub(crate) async fn remove(context: &Context, name: &str) {
    let path = path(context, name);
    for path in [path.with_extension("new"), path] {
        let _ = fs::remove_file(path).await;
    }
}
