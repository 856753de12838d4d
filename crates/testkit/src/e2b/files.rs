//! envd's `/files`. An upload is raw or a form with one file, and is never executable.

use std::{path::PathBuf, process::Stdio, sync::Arc};

use axum::{
    Extension, Json,
    body::Bytes,
    extract::{Query, State, rejection::QueryRejection},
    http::HeaderMap,
    response::{IntoResponse, Response},
};
use serde::Deserialize;
use serde_json::json;
use tokio::io::AsyncWriteExt;

use super::{
    cloud::Cloud,
    control::error,
    envd::text,
    machine::{Machine, User},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Target {
    path: String,
    username: Option<String>,
}

type TargetQuery = Result<Query<Target>, QueryRejection>;

pub(super) async fn upload(
    State(cloud): State<Arc<Cloud>>,
    Extension(machine): Extension<Arc<Machine>>,
    target: TargetQuery,
    headers: HeaderMap,
    content: Bytes,
) -> Result<Response, Response> {
    cloud.count("upload");
    let (user, path) = resolve(target).map_err(|(status, why)| error(status, cloud.refuse(why)))?;
    let content = match text(&headers, "content-type").unwrap_or_default() {
        "application/octet-stream" if machine.takes_raw_uploads() => Some(&content[..]),
        other => other
            .strip_prefix("multipart/form-data; boundary=")
            .and_then(|boundary| file_in_form(&content, boundary)),
    };
    let content =
        content.ok_or_else(|| error(400, cloud.refuse("error parsing multipart form")))?;
    let mut command = machine.script(user, r#"mkdir -p "${1%/*}/" && cat >"$1""#);
    let mut child =
        command.arg(&path).stdin(Stdio::piped()).spawn().map_err(|why| error(500, why))?;
    let written = child.stdin.take().expect("stdin is piped").write_all(content).await;
    if !child.wait().await.is_ok_and(|status| status.success()) || written.is_err() {
        return Err(error(500, "error creating file"));
    }
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    Ok(Json(json!([{"name": name, "path": path, "type": "file"}])).into_response())
}

pub(super) async fn download(
    State(cloud): State<Arc<Cloud>>,
    Extension(machine): Extension<Arc<Machine>>,
    target: TargetQuery,
) -> Result<Vec<u8>, Response> {
    let (user, path) = resolve(target).map_err(|(status, why)| error(status, cloud.refuse(why)))?;
    let output = machine
        .script(user, r#"cat "$1""#)
        .arg(&path)
        .output()
        .await
        .map_err(|why| error(500, why))?;
    if !output.status.success() {
        return Err(error(404, format!("path '{}' does not exist", path.display())));
    }
    Ok(output.stdout)
}

fn file_in_form<'a>(form: &'a [u8], boundary: &str) -> Option<&'a [u8]> {
    let part = form.strip_prefix(format!("--{boundary}\r\n").as_bytes())?;
    let part = part.strip_suffix(format!("\r\n--{boundary}--\r\n").as_bytes())?;
    let (head, content) = part.split_at(part.windows(4).position(|it| it == b"\r\n\r\n")? + 4);
    String::from_utf8_lossy(head).contains(r#"form-data; name="file""#).then_some(content)
}

fn resolve(target: TargetQuery) -> Result<(User, PathBuf), (u16, String)> {
    let Query(target) = target.map_err(|why| (400, why.body_text()))?;
    let name = target.username.as_deref().unwrap_or("user");
    let user = User::named(name).ok_or_else(|| (401, format!("error looking up user '{name}'")))?;
    Ok((user, PathBuf::from(user.home()).join(target.path)))
}
