//! A command's input, sent piece by piece while the command runs.

use std::collections::HashMap;
use std::future::ready;
use std::io;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use outboard::{Error, ErrorCode};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::io::AsyncRead;
use tokio::sync::mpsc::{self, Sender};
use tokio_util::io::StreamReader;

use crate::app::App;
use crate::error::{Result, invalid, not_found};
use crate::request::{Id, Json, SubId};
use crate::response::{ACCEPTED, Accepted};

/// The inputs of running commands, by sandbox and `stdin_id`. An empty piece is the end of one.
#[derive(Default)]
pub(crate) struct StdinRegistry(Mutex<HashMap<(String, String), Sender<Bytes>>>);

/// The next piece of a command's input.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct StdinPiece {
    /// Its bytes, in base64.
    data: Option<String>,
    /// Whether this is the end of the input.
    close: Option<bool>,
}

/// A reader of what is posted under this id, from now until it is dropped.
pub(super) fn open(app: &App, sandbox: &str, id: String) -> Result<impl AsyncRead + Unpin + use<>> {
    let (key, (sender, mut pieces)) = ((sandbox.to_owned(), id), mpsc::channel(1));
    let mut inputs = app.stdin.0.lock();
    inputs.retain(|_, input| !input.is_closed());
    if inputs.contains_key(&key) {
        let message = "another command has this `stdin_id`; use a UUID";
        return Err(Error::from_code(ErrorCode::Busy, message));
    }
    inputs.insert(key, sender);
    let pieces = stream::poll_fn(move |cx| pieces.poll_recv(cx));
    Ok(StreamReader::new(pieces.take_while(|piece| ready(!piece.is_empty())).map(io::Result::Ok)))
}

/// Responds once the piece is queued for the command, so that a slow command slows its sender.
pub(super) async fn send(
    app: Arc<App>,
    Id(sandbox): Id,
    SubId(id): SubId,
    Json(StdinPiece { data, close }): Json<StdinPiece>,
) -> Result<Accepted> {
    let bytes = decode(&data.unwrap_or_default())?;
    let unknown = || not_found("no running command of this sandbox has that `stdin_id`");
    let input = app.stdin.0.lock().get(&(sandbox, id)).cloned();
    let input = input.filter(|input| !input.is_closed()).ok_or_else(unknown)?;
    let piece = (!bytes.is_empty()).then(|| Bytes::from(bytes));
    for piece in piece.into_iter().chain((close == Some(true)).then(Bytes::new)) {
        input.send(piece).await.map_err(|_| unknown())?;
    }
    Ok(ACCEPTED)
}

pub(super) fn decode(data: &str) -> Result<Vec<u8>> {
    let bytes = BASE64_STANDARD.decode(data);
    bytes.map_err(|cause| invalid(format!("`data` is not base64: {cause}")))
}
