//! Makes sure that the daemon has the image, and that the guest can run in it.

use std::collections::BTreeMap;

use outboard_driver::{Error, Progress, Result, Settings, remote::escape};
use serde_json::Value;

use super::api::{Api, Body};
use super::archive::{self, Item};

const DOCKERFILE: &str = include_str!("Dockerfile");
const BROWSER_DOCKERFILE: &str = include_str!("browser.Dockerfile");

pub(super) type OnProgress<'a> = &'a (dyn Fn(Progress) + Send + Sync);

pub(super) struct Image {
    pub name: String,
    /// The user that it names, or nothing for root.
    pub user: String,
}

pub(super) fn default_name() -> String {
    name_of(DOCKERFILE)
}

/// The Dockerfiles of the default image, each of which builds on the one before.
fn default_dockerfiles(with_browser: bool) -> Vec<String> {
    let on_base =
        || BROWSER_DOCKERFILE.replace("BASE=outboard-base", &format!("BASE={}", default_name()));
    [DOCKERFILE.to_owned()].into_iter().chain(with_browser.then(on_base)).collect()
}

/// Named after its Dockerfile, so that a new version of Outboard builds its own only if that changed.
fn name_of(dockerfile: &str) -> String {
    let fnv = |hash: u32, byte: u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    format!("outboard-sandbox:{:08x}", dockerfile.bytes().fold(0x811c_9dc5, fnv))
}

/// Pulls the named image, or builds the default one, if the daemon lacks it.
pub(super) async fn provide(
    api: &Api,
    settings: &Settings,
    architecture: &str,
    report: OnProgress<'_>,
) -> Result<Image> {
    let (named, dockerfiles) = (settings.image.as_deref(), default_dockerfiles(settings.browser));
    let name = named.map_or_else(|| name_of(&dockerfiles[dockerfiles.len() - 1]), str::to_owned);
    let mut found = inspect(api, &name).await?;
    if found.is_none() {
        if named.is_some() {
            pull(api, &name, architecture, report).await?;
        } else {
            for dockerfile in &dockerfiles {
                build(api, &name_of(dockerfile), dockerfile, report).await?;
            }
        }
        found = inspect(api, &name).await?;
    }
    let found =
        found.ok_or_else(|| Error::StartFailed(format!("the image {name} was removed at once")))?;
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let platform = format!("{}/{}", text(&found["Os"]), text(&found["Architecture"]));
    if platform != format!("linux/{architecture}") {
        return Err(Error::StartFailed(format!(
            "the image {name} is for {platform}; set `image` to one for linux/{architecture}, or run \
             `docker pull --platform linux/{architecture} {name}`"
        )));
    }
    Ok(Image { name, user: text(&found["Config"]["User"]) })
}

pub(super) async fn inspect(api: &Api, name: &str) -> Result<Option<Value>> {
    // The daemon tidies paths, so such a name would ask about something else.
    if name.split('/').any(|part| matches!(part, "" | "." | "..")) {
        return Err(bad_name(name));
    }
    let reply = api.get(&format!("/images/{}/json", escape(name))).await?;
    match reply.status.as_u16() {
        404 => Ok(None),
        400 => Err(bad_name(name)),
        _ => Ok(Some(reply.done("look up the image")?.json())),
    }
}

fn bad_name(name: &str) -> Error {
    Error::Invalid(format!(
        "`image` must be a name in lower case like python:3.13-slim, not {name:?}"
    ))
}

async fn pull(api: &Api, name: &str, architecture: &str, report: OnProgress<'_>) -> Result<()> {
    // Given no tag, the daemon would pull every tag.
    let is_tagged = name.rsplit('/').next().is_some_and(|last| last.contains(':'));
    let tag = if is_tagged { "" } else { "&tag=latest" };
    let path =
        format!("/images/create?fromImage={}{tag}&platform=linux%2F{architecture}", escape(name));
    let activity = format!("pulling {name}");
    report(Progress::new(&activity));

    let mut layers = Layers::default();
    let pulled = api.follow(&path, Body::None, |line| {
        if let Some((done, total)) = layers.count(line) {
            report(Progress::download(&activity, done, total));
        }
    });
    pulled.await?.map_err(|reason| {
        let fix = if reason.contains("no matching manifest") || reason.contains("platform") {
            format!("set `image` to one for linux/{architecture}")
        } else if reason.contains("toomanyrequests") || reason.contains("rate limit") {
            format!("the registry's quota is used up, so wait, or run `docker login` and `docker pull {name}`")
        } else {
            format!("check the name in `image`; for a private one, run `docker pull {name}` first")
        };
        Error::StartFailed(format!("the image {name} could not be pulled ({reason}); {fix}"))
    })
}

/// How much of each layer of a pull has come, and its size.
#[derive(Default)]
struct Layers(BTreeMap<String, (u64, u64)>);

impl Layers {
    /// The bytes done and in all, summed over the layers, if the daemon's line is about one's download.
    fn count(&mut self, line: &Value) -> Option<(u64, u64)> {
        let amount = |field: &str| line["progressDetail"][field].as_u64().unwrap_or(0);
        let layer = self.0.entry(line["id"].as_str()?.to_owned()).or_default();
        *layer = match line["status"].as_str()? {
            "Downloading" => (amount("current"), amount("total").max(amount("current"))),
            // A busy daemon leaves lines out, so any later stage means that all has come.
            "Download complete" | "Extracting" | "Pull complete" => {
                let size = layer.1.max(amount("total"));
                (size, size)
            }
            _ => return None,
        };
        Some(self.0.values().fold((0u64, 0u64), |sum, layer| {
            (sum.0.saturating_add(layer.0), sum.1.saturating_add(layer.1))
        }))
    }
}

async fn build(api: &Api, name: &str, dockerfile: &str, report: OnProgress<'_>) -> Result<()> {
    // Sandboxes that start together would each build it.
    static BUILDING: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    let activity = format!("building the default image {name}, once");
    report(Progress::new(&activity));
    let _building = BUILDING.lock().await;
    if inspect(api, name).await?.is_some() {
        return Ok(());
    }
    let context = Body::Tar(archive::pack(&[Item::File("Dockerfile", dockerfile.as_bytes())]));
    let mut last_log_lines = String::new();
    let path = format!("/build?t={}&forcerm=1", escape(name));
    let built = api.follow(&path, context, |line| {
        let text = line["stream"].as_str().unwrap_or_default().trim();
        if let Some(step) = text.strip_prefix("Step ").and_then(|step| step.split(' ').next()) {
            report(Progress::new(format!("{activity} (step {step})")));
        } else if !(text.is_empty() || text.starts_with("Removing") || text.starts_with("--->")) {
            last_log_lines = text.replace(char::is_control, " ");
        }
    });
    built.await?.map_err(|reason| {
        Error::StartFailed(format!(
            "the default image could not be built ({reason}. {last_log_lines:.300}); it needs Docker Hub \
             and Debian's packages, so give the daemon a network, or set `image`"
        ))
    })
}

#[cfg(test)]
mod tests {
    use hyper::Method;
    use outboard_testkit::supplied;
    use serde_json::json;

    use super::{super::endpoint::Endpoint, *};

    #[test]
    fn the_image_with_a_browser_is_built_on_the_default_one() {
        let [base, browser] = &default_dockerfiles(true)[..] else { panic!("two dockerfiles") };
        assert!(browser.contains(&format!("\nARG BASE={}\nFROM ${{BASE}}\n", name_of(base))));
        assert_eq!(default_dockerfiles(false), [DOCKERFILE]);
    }

    #[test]
    fn a_pull_ends_whole_whichever_lines_the_daemon_leaves_out() {
        let mut layers = Layers::default();
        for (id, status, current, total, expected) in [
            ("a", "Pulling fs layer", 0, 0, None),
            ("a", "Downloading", 1, 10, Some((1, 10))),
            ("b", "Downloading", 20, 200, Some((21, 210))),
            ("a", "Download complete", 0, 0, Some((30, 210))),
            ("b", "Pull complete", 0, 0, Some((210, 210))),
            ("c", "Extracting", 5, 3000, Some((3210, 3210))),
        ] {
            let detail = json!({ "current": current, "total": total });
            let line = json!({ "id": id, "status": status, "progressDetail": detail });
            assert_eq!(layers.count(&line), expected, "{line}");
        }
    }

    #[tokio::test]
    async fn a_dockerfile_is_built_once_and_a_failed_build_says_why() {
        let host =
            |name: &str| (name == "DOCKER_HOST").then(|| supplied("OUTBOARD_TEST_DOCKER_HOST"));
        let api = Api::open(Endpoint::find(host).unwrap()).await.unwrap();
        let from = format!("FROM {}\n", supplied("OUTBOARD_TEST_DOCKER_IMAGE"));
        let name = format!("outboard-test-build:{}", uuid::Uuid::new_v4().simple());
        let steps = parking_lot::Mutex::new(Vec::new());
        let report = |progress: Progress| steps.lock().push(progress.activity);

        let failing = format!("{from}RUN echo $((6 * 7)) packages missing; exit 9");
        let error = build(&api, &name, &failing, &report).await.unwrap_err().to_string();
        assert!(error.contains("42 packages missing") && error.contains("set `image`"), "{error}");

        build(&api, &name, &format!("{from}USER 1234"), &report).await.unwrap();
        assert!(steps.lock().last().unwrap().ends_with("(step 2/2)"));
        build(&api, &name, &failing, &report).await.unwrap();
        assert_eq!(inspect(&api, &name).await.unwrap().unwrap()["Config"]["User"], "1234");
        api.call(Method::DELETE, &format!("/images/{name}"), Body::None).await.unwrap();
    }
}
