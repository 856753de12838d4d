//! The batch API of an LFS server, and its basic transfers.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use futures_util::future::join_all;
use reqwest::{Client, Method};
use serde::Deserialize;
use serde_json::json;

use super::http::{self, Action, Content, ErrorBody, body_of, start_of};
use super::{Fetched, Operation, Pointer, Store};
use crate::remote::Remote;

/// The addresses in an answer expire, so each batch is transferred before the next is asked for.
pub(crate) const BATCH: usize = 50;
const TRANSFERS_AT_ONCE: usize = 8;

pub(crate) struct Server {
    /// Has the login, if the server is on the repository's own host, and the proxy that applies `network`.
    pub(super) remote: Remote,
    pub(super) batch: Action,
    pub(super) client: Client,
}

/// What the server says about one object.
#[derive(Clone, Deserialize)]
pub(crate) struct BatchObject {
    oid: String,
    authenticated: Option<bool>,
    actions: Option<BTreeMap<String, Action>>,
    error: Option<ErrorBody>,
}

impl BatchObject {
    fn action(&self, name: &str) -> Option<&Action> {
        self.actions.as_ref()?.get(name)
    }

    /// A server that has the object asks for no upload.
    pub(crate) fn wants_upload(&self) -> bool {
        self.action("upload").is_some()
    }
}

impl Server {
    pub(super) fn new(remote: Remote, endpoint: Action) -> Result<Self, String> {
        let href = format!("{}/objects/batch", endpoint.href.trim_end_matches('/'));
        Ok(Self { client: http::client(&remote)?, remote, batch: Action { href, ..endpoint } })
    }

    /// The server is asked about cached objects too, so that a session gets only those that it has access to.
    pub(super) async fn download(&self, pointers: &[Pointer], cache: &Store) -> Fetched {
        let (mut fetched, mut failure) = (Fetched::new(), None);
        for pointers in pointers.chunks(BATCH) {
            let answers = match failure.take() {
                None => self.request_batch(Operation::Download, pointers).await,
                Some(reason) => Err(reason),
            };
            let answers = answers
                .unwrap_or_else(|reason| vec![Err(failure.insert(reason).clone()); pointers.len()]);
            for (pointers, answers) in
                pointers.chunks(TRANSFERS_AT_ONCE).zip(answers.chunks(TRANSFERS_AT_ONCE))
            {
                let mut downloads = Vec::new();
                for (pointer, answer) in pointers.iter().zip(answers) {
                    downloads.push(self.download_one(pointer, answer.clone(), cache));
                }
                fetched.extend(pointers.iter().cloned().zip(join_all(downloads).await));
            }
        }
        fetched
    }

    async fn download_one(
        &self,
        pointer: &Pointer,
        answer: Result<BatchObject, String>,
        cache: &Store,
    ) -> Result<PathBuf, String> {
        let answer = answer?;
        let action = answer.action("download").ok_or("the LFS server does not offer them")?;
        if let Ok(file) = cache.checked(pointer).await {
            return Ok(file);
        }
        let response = self.send(Method::GET, action, answer.authenticated, Content::None).await?;
        cache.add(pointer, body_of(response)).await
    }

    pub(crate) async fn upload(
        &self,
        pointer: &Pointer,
        answer: &BatchObject,
        file: &Path,
    ) -> Result<(), String> {
        if let Some(action) = answer.action("upload") {
            self.send(Method::PUT, action, answer.authenticated, Content::File(file, pointer.size))
                .await?;
        }
        if let Some(action) = answer.action("verify") {
            self.send(Method::POST, action, None, Content::Json(&json!(pointer))).await?;
        }
        Ok(())
    }

    /// The answer for each of at most [`BATCH`] objects, in their order.
    pub(crate) async fn request_batch(
        &self,
        operation: Operation,
        pointers: &[Pointer],
    ) -> Result<Vec<Result<BatchObject, String>>, String> {
        #[derive(Deserialize)]
        struct BatchResponse {
            objects: Vec<BatchObject>,
        }
        let request =
            json!({"operation": operation.name(), "transfers": ["basic"], "objects": pointers});
        let response = self.send(Method::POST, &self.batch, None, Content::Json(&request)).await?;
        let answers: BatchResponse = serde_json::from_slice(&start_of(response).await)
            .map_err(|_| format!("{} did not answer as an LFS server", self.remote.url))?;
        let answer =
            |pointer: &Pointer| match answers.objects.iter().find(|it| it.oid == pointer.oid) {
                Some(BatchObject { error: Some(error), .. }) => {
                    Err(format!("the LFS server says: {}", self.quote(&error.message)))
                }
                Some(answer) => Ok(answer.clone()),
                None => Err("the LFS server did not answer for them".to_owned()),
            };
        Ok(pointers.iter().map(answer).collect())
    }
}
