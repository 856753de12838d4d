//! A command's input, sent piece by piece while the command runs.

use std::collections::HashMap;
use std::future::ready;
use std::io;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use outboard::{Error, ErrorKind};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::io::AsyncRead;
use tokio::sync::mpsc::{self, Receiver, Sender};
use tokio_util::io::StreamReader;

use crate::app::{Shared, State};
use crate::error::{ApiError, Result};
use crate::reply::{ACCEPTED, Accepted};
use crate::request::{Id, Item, Json};

/// The inputs of running commands, by sandbox and `stdin_id`. An empty piece is the end of one.
#[derive(Default)]
pub(crate) struct Inputs(Mutex<HashMap<(String, String), Sender<Bytes>>>);

/// The next piece of a command's input.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct StdinPiece {
    /// Its bytes, in base64.
    data: Option<String>,
    /// Whether this is the end of the input.
    close: Option<bool>,
}

/// Takes its input off the list when the command no longer reads it.
struct Registered {
    app: Shared,
    key: (String, String),
    pieces: Receiver<Bytes>,
}

/// What is posted under this id, from now until the reader is dropped.
pub(super) fn open(
    app: &Shared,
    sandbox: &str,
    id: String,
) -> Result<impl AsyncRead + Send + Unpin + use<>> {
    let (key, (sender, pieces)) = ((sandbox.to_owned(), id), mpsc::channel(1));
    let mut inputs = app.inputs.0.lock();
    if inputs.contains_key(&key) {
        let message = "another command has this `stdin_id`; use a UUID";
        return Err(Error::new(ErrorKind::Conflict, "busy", message).into());
    }
    inputs.insert(key.clone(), sender);
    let registered = Registered { app: app.clone(), key, pieces };
    let pieces = stream::unfold(registered, |mut registered| async move {
        Some((registered.pieces.recv().await?, registered))
    });
    let pieces = pieces.take_while(|piece| ready(!piece.is_empty()));
    Ok(StreamReader::new(pieces.map(io::Result::Ok).boxed()))
}

/// Answers once the command has room for the piece, so that a slow command slows its sender.
pub(super) async fn send(
    app: State,
    Id(sandbox): Id,
    Item(id): Item,
    Json(StdinPiece { data, close }): Json<StdinPiece>,
) -> Result<Accepted> {
    let bytes = decode(&data.unwrap_or_default())?;
    let unknown = || ApiError::not_found("no running command of this sandbox has that `stdin_id`");
    let input = app.inputs.0.lock().get(&(sandbox, id)).cloned().ok_or_else(unknown)?;
    let piece = (!bytes.is_empty()).then(|| Bytes::from(bytes));
    for piece in piece.into_iter().chain((close == Some(true)).then(Bytes::new)) {
        input.send(piece).await.map_err(|_| unknown())?;
    }
    Ok(ACCEPTED)
}

pub(super) fn decode(data: &str) -> Result<Vec<u8>> {
    let bytes = BASE64_STANDARD.decode(data);
    bytes.map_err(|cause| ApiError::invalid(format!("`data` is not base64: {cause}")))
}

impl Drop for Registered {
    fn drop(&mut self) {
        self.app.inputs.0.lock().remove(&self.key);
    }
}
