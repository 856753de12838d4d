//! The Git LFS batch API and its basic transfers, over the objects in a repository's `.git/lfs`.

use std::io;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::Repository;
use crate::listener::{Request, Response, whole};

const MEDIA_TYPE: &str = "application/vnd.git-lfs+json";

/// Answers a request for `path`, which follows `info/lfs/`. The addresses that it gives start with `transfers`.
pub(crate) fn answer(
    repository: &Repository,
    path: &str,
    request: &Request,
    transfers: &str,
) -> io::Result<Response> {
    let head = hyper::Response::builder().header("content-type", MEDIA_TYPE);
    let header =
        |name| request.headers().get(name).and_then(|it| it.to_str().ok()).unwrap_or_default();
    let body: Value = serde_json::from_slice(request.body()).unwrap_or_default();
    let object = path.strip_prefix("objects/").and_then(|oid| object_file(repository, oid));
    match (request.method().as_str(), path, object) {
        ("POST", ..)
            if !header("accept").starts_with(MEDIA_TYPE)
                || !header("content-type").starts_with(MEDIA_TYPE) =>
        {
            whole(head.status(406), r#"{"message":"Not acceptable"}"#)
        }
        ("POST", "objects/batch", _) => {
            let objects = body["objects"].as_array().into_iter().flatten();
            let objects: Vec<_> = objects
                .map(|it| describe(repository, it, body["operation"] == "upload", transfers))
                .collect();
            whole(head, json!({"transfer": "basic", "objects": objects}).to_string())
        }
        ("POST", "verify", _) if has(repository, &body) => whole(head, ""),
        ("GET", _, Some(file)) if file.exists() => {
            whole(hyper::Response::builder(), std::fs::read(file)?)
        }
        // Like S3, it takes no chunked upload.
        ("PUT", ..) if header("content-length").is_empty() => whole(head.status(411), ""),
        ("PUT", _, Some(file)) => {
            std::fs::create_dir_all(file.parent().expect("an object is in a folder"))?;
            std::fs::write(file, request.body())?;
            whole(head, "")
        }
        _ => whole(head.status(404), r#"{"message":"Not found"}"#),
    }
}

fn describe(repository: &Repository, object: &Value, is_upload: bool, transfers: &str) -> Value {
    let mut answer = json!({"oid": object["oid"], "size": object["size"]});
    let place = json!({"href": format!("{transfers}/objects/{}", object["oid"].as_str().unwrap_or_default())});
    match (is_upload, has(repository, object)) {
        (false, true) => answer["actions"] = json!({"download": place}),
        (false, false) => {
            answer["error"] = json!({"code": 404, "message": "Object does not exist"})
        }
        (true, false) => {
            answer["actions"] =
                json!({"upload": place, "verify": {"href": format!("{transfers}/verify")}})
        }
        (true, true) => {}
    }
    answer
}

fn has(repository: &Repository, object: &Value) -> bool {
    let file = object["oid"].as_str().and_then(|oid| object_file(repository, oid));
    file.and_then(|file| file.metadata().ok()).is_some_and(|found| object["size"] == found.len())
}

fn object_file(repository: &Repository, oid: &str) -> Option<PathBuf> {
    (oid.len() == 64 && oid.bytes().all(|byte| byte.is_ascii_hexdigit())).then(|| {
        repository.path().join(format!(".git/lfs/objects/{}/{}/{oid}", &oid[..2], &oid[2..4]))
    })
}
