//! Calls to the API server, with retries across its restarts.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::{Method, Request, header};
use kube::Client;
use outboard_driver::remote::{escape, one_line, root_cause};
use outboard_driver::{Context, Error, Result};
use serde_json::{Value, json};
use tokio::{sync::Mutex, time::Instant};

use super::credentials::Credentials;

const CALL_TIMEOUT: Duration = Duration::from_secs(30);
/// How long an API server that has answered before is waited for.
const LONGEST_OUTAGE: Duration = Duration::from_secs(90);
/// An API server that has just started refuses every request until it has read its accounts and roles.
const WARM_UP: Duration = Duration::from_secs(10);
const ONLY_METADATA: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

pub(super) struct Cluster {
    context: Arc<Context>,
    credentials: Mutex<Option<Credentials>>,
    has_answered: AtomicBool,
    last_outage: parking_lot::Mutex<Option<Instant>>,
}

/// One namespace of a cluster.
#[derive(Clone)]
pub(super) struct Api<'a> {
    pub cluster: &'a Cluster,
    pub namespace: String,
}

/// The outer error is a failure to reach the API server.
pub(super) type Answer<T = Value> = Result<Result<T, Refusal>>;

/// What the API server says when it will not do something.
pub(super) struct Refusal {
    pub code: u16,
    pub message: String,
}

impl Cluster {
    pub(super) fn new(context: Arc<Context>) -> Self {
        let (credentials, has_answered, last_outage) = Default::default();
        Self { context, credentials, has_answered, last_outage }
    }

    pub(super) async fn credentials(&self) -> Result<Credentials> {
        let mut known = self.credentials.lock().await;
        if let Some(credentials) = &*known {
            return Ok(credentials.clone());
        }
        let context = self.context.clone();
        let found = tokio::task::spawn_blocking(move || Credentials::find(&context)).await;
        let found = found.map_err(|cause| Error::Unavailable(cause.to_string()))??;
        Ok(known.insert(found).clone())
    }

    /// Fails if the server cannot be reached or rejects the credentials. The request may be sent more than once.
    pub(super) async fn call<T, F: Future<Output = kube::Result<T>>>(
        &self,
        request: Request<Vec<u8>>,
        send: impl Fn(Client, Request<Vec<u8>>) -> F,
    ) -> Answer<T> {
        let (began, mut has_renewed) = (Instant::now(), false);
        loop {
            let Credentials { client, url, .. } = self.credentials().await?;
            let is_warming_up = self.last_outage.lock().is_some_and(|at| at.elapsed() < WARM_UP);
            let cause = match tokio::time::timeout(CALL_TIMEOUT, send(client, request.clone()))
                .await
            {
                Ok(Ok(answer)) => {
                    self.has_answered.store(true, Ordering::Relaxed);
                    return Ok(Ok(answer));
                }
                Ok(Err(kube::Error::Api(status))) => match status.code {
                    401 | 403 if is_warming_up && began.elapsed() < LONGEST_OUTAGE => {
                        tokio::time::sleep(Duration::from_millis(500)).await;
                        continue;
                    }
                    // The kubeconfig or its plugin may have newer credentials.
                    401 if !has_renewed => {
                        (*self.credentials.lock().await, has_renewed) = (None, true);
                        continue;
                    }
                    401 => {
                        return Err(Error::Unavailable(format!(
                            "Kubernetes at {url} does not accept the credentials; renew those in KUBECONFIG"
                        )));
                    }
                    429 | 502..=504 => one_line(&status.message),
                    500 if status.message.contains("etcd") => one_line(&status.message),
                    code => return Ok(Err(Refusal { code, message: one_line(&status.message) })),
                },
                Ok(Err(error)) => root_cause(&error),
                Err(_) => format!("no answer within {CALL_TIMEOUT:?}"),
            };
            if !self.has_answered.load(Ordering::Relaxed) || began.elapsed() > LONGEST_OUTAGE {
                return Err(Error::Unavailable(format!(
                    "cannot reach Kubernetes at {url}: {cause}; check that it runs, and KUBECONFIG"
                )));
            }
            *self.last_outage.lock() = Some(Instant::now());
            tokio::time::sleep(pause(began)).await;
        }
    }

    pub(super) async fn send(&self, method: Method, path: &str, body: Option<&Value>) -> Answer {
        let is_search = path.contains("?labelSelector=");
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(header::CONTENT_TYPE, "application/json")
            .header(header::ACCEPT, if is_search { ONLY_METADATA } else { "application/json" })
            .body(body.map(|body| body.to_string().into_bytes()).unwrap_or_default())
            .map_err(|why| Error::Invalid(format!("cannot ask Kubernetes for {path}: {why}")))?;
        self.call(request, |client, request| async move { client.request(request).await }).await
    }
}

impl Api<'_> {
    /// The path of a resource such as `pods`, followed by `rest`.
    pub(super) fn path(&self, resource: &str, rest: &str) -> String {
        let group = if resource == "networkpolicies" { "apis/networking.k8s.io" } else { "api" };
        format!("/{group}/v1/namespaces/{}/{resource}{rest}", escape(&self.namespace))
    }

    pub(super) async fn get(&self, resource: &str, name: &str) -> Result<Option<Value>> {
        let path = self.path(resource, &format!("/{}", escape(name)));
        match self.cluster.send(Method::GET, &path, None).await? {
            Err(Refusal { code: 404, .. }) => Ok(None),
            answer => Ok(Some(answer?)),
        }
    }

    /// `by` is `label`, which gives only metadata, or `field`.
    pub(super) async fn list(&self, resource: &str, by: &str, query: &str) -> Result<Vec<Value>> {
        let path = self.path(resource, &format!("?{by}Selector={}", escape(query)));
        Ok(items(&self.cluster.send(Method::GET, &path, None).await??, "/items").to_vec())
    }

    /// `None` if the name is taken.
    pub(super) async fn create(&self, resource: &str, object: &Value) -> Result<Option<Value>> {
        match self.post(resource, false, object).await? {
            Err(Refusal { code: 409, .. }) => Ok(None),
            answer => Ok(Some(answer?)),
        }
    }

    /// Begins to delete this very object, and spares a later one of the same name.
    pub(super) async fn delete(&self, resource: &str, object: &Value, at_once: bool) -> Result<()> {
        let path = self.path(resource, &format!("/{}", escape(text(object, "/metadata/name"))));
        let options = json!({
            "preconditions": { "uid": uid(object) },
            "gracePeriodSeconds": at_once.then_some(0),
        });
        match self.cluster.send(Method::DELETE, &path, Some(&options)).await? {
            Ok(_) | Err(Refusal { code: 404 | 409, .. }) => Ok(()),
            Err(refusal) => Err(refusal.into()),
        }
    }

    pub(super) async fn post(&self, resource: &str, is_dry_run: bool, object: &Value) -> Answer {
        let more = if is_dry_run { "&dryRun=All" } else { "" };
        // Otherwise a misspelt field of the template would be dropped.
        let path = self.path(resource, &format!("?fieldValidation=Strict{more}"));
        self.cluster.send(Method::POST, &path, Some(object)).await
    }
}

impl Refusal {
    /// Whether RBAC refused it. The API server tells that from other causes of a 403 only in its message.
    pub(super) fn lacks_right(&self) -> bool {
        self.code == 403 && self.message.contains(" cannot ") && self.message.contains("User ")
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        let Refusal { code, message } = &refusal;
        let says = |words| message.contains(words);
        let (is_ours, advice) = match code {
            _ if refusal.lacks_right() => {
                (false, "grant the Role in deploy/kubernetes/rbac.yaml, and check `namespace`")
            }
            403 if says("quota") => (false, "raise the quota, or delete some sandboxes"),
            403 if says("PodSecurity") => {
                (true, "keep the sandbox `hardened`, or lower the namespace's Pod Security level")
            }
            403 if says("RuntimeClass") => (true, "check `runtime_class_name`"),
            404 => (false, "create the namespace, or set `namespace` under [kubernetes]"),
            400 | 403 | 422 => (true, "check `pod_template` and the sandbox's settings"),
            _ => (false, "check the cluster"),
        };
        let message = format!("Kubernetes refused: {message}; {advice}");
        if is_ours { Self::StartFailed(message) } else { Self::Unavailable(message) }
    }
}

/// The pause before the next look at something that has been waited for since `began`.
pub(super) fn pause(began: Instant) -> Duration {
    (began.elapsed() / 16).clamp(Duration::from_millis(100), Duration::from_secs(2))
}

/// The text at a JSON pointer, or nothing.
pub(super) fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

pub(super) fn items<'a>(object: &'a Value, pointer: &str) -> &'a [Value] {
    object.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

pub(super) fn uid(object: &Value) -> &str {
    text(object, "/metadata/uid")
}

pub(super) fn is_being_deleted(object: &Value) -> bool {
    !text(object, "/metadata/deletionTimestamp").is_empty()
}

/// How long ago the time at a JSON pointer was, or zero.
pub(super) fn time_since(object: &Value, pointer: &str) -> Duration {
    let then = text(object, pointer).parse().ok();
    let age = then.and_then(|then| jiff::Timestamp::now().duration_since(then).try_into().ok());
    age.unwrap_or_default()
}
