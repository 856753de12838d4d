//! Checks the cluster without making anything there.

use std::time::Duration;

use futures_util::future::try_join_all;
use http::Method;
use outboard_driver::Driver;
use outboard_driver::{Diagnosis, Error, Health, Result, SandboxConfig, Settings, Target};
use serde_json::json;

use super::api::{Api, text};
use super::{CLAIMS, Kubernetes, PODS, isolation, spec};

const TIMEOUT: Duration = Duration::from_secs(60);
/// As in `deploy/kubernetes/rbac.yaml`. The check of the NetworkPolicy tries its own.
const RIGHTS: [(&str, &[&str]); 5] = [
    (PODS, &["create", "get", "list", "delete"]),
    ("pods/exec", &["create", "get"]),
    (CLAIMS, &["create", "get", "delete"]),
    ("configmaps", &["create", "list", "delete"]),
    ("events", &["list"]),
];

pub(super) async fn diagnose(driver: &Kubernetes) -> Vec<Diagnosis> {
    let checked = tokio::time::timeout(TIMEOUT, check(driver)).await.unwrap_or_else(|_| {
        Err(Error::Unavailable("it does not answer; check that it runs, and KUBECONFIG".into()))
    });
    checked.unwrap_or_else(|error| vec![diagnosis_of("Kubernetes cluster", Err(error))])
}

async fn check(driver: &Kubernetes) -> Result<Vec<Diagnosis>> {
    driver.settings.validate()?;
    let api = driver.api(None).await?;
    let version = api.cluster.send(Method::GET, "/version", None).await??;
    let (version, url) = (text(&version, "/gitVersion"), api.cluster.credentials().await?.url);
    let cluster = format!("version {version} at {url}, namespace {}", api.namespace);
    let mut found = vec![Diagnosis::good("Kubernetes cluster", cluster)];
    found.push(diagnosis_of("Kubernetes rights", rights(&api).await));
    if found.iter().all(|diagnosis| diagnosis.health == Health::Good) {
        let policy = "the NetworkPolicy is in order; the cluster's network plugin must enforce it";
        let network = isolation::provide(&api, true).await.map(|()| policy);
        found.push(diagnosis_of("Kubernetes network", network));
        found.push(diagnosis_of("Kubernetes pod", dry_run(driver, &api).await));
    }
    Ok(found)
}

async fn rights(api: &Api<'_>) -> Result<&'static str> {
    let mut reviews = Vec::new();
    for (resource, verbs) in RIGHTS {
        reviews.extend(verbs.iter().map(|verb| missing_right(api, verb, resource)));
    }
    let lacking: Vec<_> = try_join_all(reviews).await?.into_iter().flatten().collect();
    if lacking.is_empty() {
        return Ok("all that sandboxes need");
    }
    Err(Error::Unavailable(format!(
        "may not {}; grant the Role in deploy/kubernetes/rbac.yaml, and check `namespace`",
        lacking.join(", ")
    )))
}

/// Names the right, unless we have it.
async fn missing_right(api: &Api<'_>, verb: &str, what: &str) -> Result<Option<String>> {
    let (resource, subresource) = what.split_once('/').unwrap_or((what, ""));
    let review = json!({ "spec": { "resourceAttributes": {
        "namespace": api.namespace, "verb": verb, "resource": resource, "subresource": subresource,
    }}});
    let path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
    let answer = api.cluster.send(Method::POST, path, Some(&review)).await??;
    Ok((answer["status"]["allowed"] != true).then(|| format!("{verb} {what}")))
}

async fn dry_run(driver: &Kubernetes, api: &Api<'_>) -> Result<&'static str> {
    let image = driver.settings.image.as_deref().unwrap_or("any");
    let settings = Settings::new(&SandboxConfig::kubernetes(image), &driver.profile());
    let target = Target::probe(settings);
    api.post(CLAIMS, true, &spec::claim(driver, &target)).await??;
    api.post(PODS, true, &spec::pod(driver, &target)?).await??;
    Ok("a sandbox's pod and claim would be admitted")
}

fn diagnosis_of(subject: &str, outcome: Result<&str>) -> Diagnosis {
    let message = match outcome {
        Ok(finding) => return Diagnosis::good(subject, finding),
        Err(Error::StartFailed(message)) => message,
        Err(error) => error.to_string(),
    };
    Diagnosis::from_message(subject, &message, "check [kubernetes]")
}
