//! Makes this release's archives.

use std::fs;
use std::path::Path;

use outboard::sandbox::{SandboxConfig, Sandboxes};
use outboard_server::Server;
use outboard_testkit::{Client, psql};
use serde_json::{Value, json};

use super::story::{self, Story};
use super::{DUMP, EXPECTED, Exchange, Installation, RELEASES, Store, remove_everything};
use crate::serve::{Served, succeed};

/// Idempotency keys are forgotten after a week, so the archives' are dated to the year 2200.
const KEEP_KEYS: &str = "receipts SET at = 7258118400000000";

#[tokio::test(flavor = "multi_thread")]
#[ignore = "it adds files to the repository; for a new format, run `cargo xtask fixture`"]
async fn this_releases_stores_are_kept_as_root() {
    assert!(rustix::process::geteuid().is_root(), "only root's sandboxes have owners of their own");
    for store in [Store::Sqlite, Store::Postgres] {
        let folder = tempfile::tempdir().unwrap();
        let draft = folder.path().join("draft.tar.gz");
        let format = write(store, &draft).await;
        let name = format!("{}-format{format}{}", env!("CARGO_PKG_VERSION"), store.suffix());
        let kept = Path::new(RELEASES).join(&name);
        assert!(!kept.exists(), "{name} exists and is never rewritten; raise the version first");
        assert!(store.opens(&draft).await);
        fs::copy(draft, kept).unwrap();
    }
}

/// Returns the store's format.
async fn write(store: Store, archive: &Path) -> u32 {
    let installation = Installation::new(store, story::script()).await;
    installation.env.config(story::CONFIG);
    let server = Served::start(&installation.env).await;
    let mut expected = Story::tell(&server, &installation.env).await;
    expected.at_rest = all_that_is_shown(&server).await;
    server.terminate().await;
    assert_has_every_event(&expected.at_rest);

    let sandboxes = Sandboxes::new(installation.standalone());
    let standalone = sandboxes.create(SandboxConfig::local()).await.unwrap();
    expected.standalone = standalone.id().to_owned();
    standalone.write_file("id", expected.standalone.clone()).await.unwrap();
    standalone.sleep().await.unwrap();

    expected.format = installation.format();
    installation.env.write(EXPECTED, serde_json::to_vec_pretty(&expected).unwrap());
    let mut tar = installation.tar();
    // As after a restart of the machine, whose cgroups these markers name.
    tar.arg("--exclude=sandboxes/local/awake/*").arg("-czf").arg(archive);
    tar.args([EXPECTED, "data", "home/.config"]);
    if let Some((database, mut dump)) =
        installation.database.as_ref().zip(installation.client("pg_dump"))
    {
        psql(database.url(), &format!("UPDATE outboard.{KEEP_KEYS}"));
        let flags =
            ["--schema=outboard", "--no-owner", "--no-privileges", "--no-toast-compression"];
        let dump = succeed(dump.args(flags)).await;
        // Only the newest psql knows these.
        let is_plain =
            |line: &&str| !line.starts_with(r"\restrict") && !line.starts_with(r"\unrestrict");
        installation
            .env
            .write(DUMP, dump.split_inclusive('\n').filter(is_plain).collect::<String>());
        tar.arg(DUMP);
    } else {
        installation.sqlite().execute_batch(&format!("UPDATE {KEEP_KEYS}; VACUUM")).unwrap();
        assert_has_every_record(&installation);
    }
    succeed(&mut tar).await;
    remove_everything(Served::start(&installation.env).await).await;

    let contents = succeed(installation.tar().arg("-xOzf").arg(archive)).await;
    let repository = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap();
    for path in
        [installation.env.data_dir().parent().unwrap(), repository, Path::new("/sys/fs/cgroup")]
    {
        let path = path.to_str().unwrap();
        let dumped: String = path.bytes().map(|byte| format!("{byte:02x}")).collect();
        assert!(
            !contents.contains(path) && !contents.contains(&dumped),
            "the archive names {path}"
        );
    }
    expected.format
}

async fn all_that_is_shown(server: &Client) -> Vec<Exchange> {
    let mut shown = Vec::new();
    let mut get = async |path: String, lasting: &[&str]| {
        let mut exchange = Exchange { path, ..Exchange::default() };
        exchange.answer = exchange.send(server).await;
        let whole = exchange.answer.clone();
        if !lasting.is_empty() {
            for item in exchange.answer["data"].as_array_mut().unwrap() {
                item.as_object_mut().unwrap().retain(|name, _| lasting.contains(&name.as_str()));
            }
        }
        shown.push(exchange);
        whole
    };
    let items = |list: Value| list["data"].as_array().unwrap().clone();

    // An open turn goes on as soon as a server starts, so lists keep only what that cannot change.
    let sandboxes = get("/v1/sandboxes".into(), &["id", "kind", "config", "created_at"]).await;
    for sandbox in items(sandboxes).iter().filter(|it| it["state"] != "awake") {
        get(format!("/v1/sandboxes/{}", sandbox["id"].as_str().unwrap()), &[]).await;
    }
    get("/v1/sessions?metadata.team=blue".into(), &["id"]).await;
    get("/v1/sessions?status=waiting".into(), &["id"]).await;
    let lasting = ["id", "title", "metadata", "parent", "model", "created_at"];
    for session in items(get("/v1/sessions".into(), &lasting).await) {
        let path = format!("/v1/sessions/{}", session["id"].as_str().unwrap());
        if session["status"] != "running" {
            get(path.clone(), &[]).await;
        }
        get(format!("{path}/agent"), &[]).await;
        let end = session["last_seq"].as_u64().unwrap() + 1;
        for event in items(get(format!("{path}/events?before={end}"), &[]).await) {
            for attachment in event["attachments"].as_array().into_iter().flatten() {
                get(format!("{path}/attachments/{}", attachment["id"].as_str().unwrap()), &[])
                    .await;
            }
        }
    }
    shown
}

fn assert_has_every_event(shown: &[Exchange]) {
    let shown = serde_json::to_string(shown).unwrap();
    let document: Value = serde_json::from_str(Server::openapi()).unwrap();
    let mapping = &document["components"]["schemas"]["Event"]["discriminator"]["mapping"];
    for name in mapping.as_object().unwrap().keys() {
        assert!(
            shown.contains(&format!(r#""type":"{name}""#)),
            "add a scene with the event {name}"
        );
    }
}

fn assert_has_every_record(installation: &Installation) {
    let all = "SELECT group_concat(body) FROM entries";
    let journals: String = installation.sqlite().query_row(all, [], |row| row.get(0)).unwrap();
    // Serde's complaint about an unknown variant names all the others.
    for complaint in [
        serde_json::from_value::<outboard_engine::Entry>(json!("?")).unwrap_err(),
        serde_json::from_value::<outboard_engine::Observation>(json!("?")).unwrap_err(),
    ] {
        let complaint = complaint.to_string();
        let names: Vec<_> = complaint.split('`').skip(3).step_by(2).collect();
        assert!(names.len() > 5, "{complaint}");
        for name in names {
            let forms = [format!(r#"{{"{name}":"#), format!(r#""entry":"{name}""#)];
            assert!(
                forms.iter().any(|it| journals.contains(it)),
                "add a scene with the record {name}"
            );
        }
    }
}
