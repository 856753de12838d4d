use std::process::Command;

use outboard::sandbox::SandboxConfig;
use outboard::{Repo, SessionUpdate};
use outboard_testkit::{Answer, GitServer, Repository, Steps};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::rig::*;

const TOKEN: &str = "token-4f9a27c1e0";

fn shop() -> Repository {
    Repository::with_files([
        ("AGENTS.md", "Prices are in pence.\n"),
        ("site/AGENTS.md", "Pages are plain HTML.\n"),
        ("site/index.html", "Wellcome\n"),
        ("test.sh", "grep -q Welcome site/index.html && echo tests pass\n"),
    ])
}

#[tokio::test]
async fn a_product_goes_from_a_private_repository_to_a_preview_a_patch_and_a_branch() {
    let (server, original) = (GitServer::start(Some(TOKEN)), shop());
    let url = server.serve("shop", &original);
    let steps = Steps::new()
        .on("units", [Answer::text("Pence.")])
        .on(
            "fix",
            [
                Answer::call(
                    "edit_file",
                    json!({"path": "site/index.html", "old": "Wellcome", "new": "Welcome"}),
                ),
                exec("sh test.sh; cat ~/set-up"),
                Answer::call(
                    "spawn",
                    json!({"command": "python3 -m http.server 8000 -b 127.0.0.1 -d site"}),
                ),
                exec("until (: </dev/tcp/127.0.0.1/8000) 2>/dev/null; do sleep 0.05; done"),
                Answer::call("port_url", json!({"port": 8000})),
                Answer::text("Fixed."),
            ],
        )
        .summary(Answer::text("Goal: fix the page."));
    let rig = Rig::new(steps).await;
    let sandbox = SandboxConfig::new().setup("test -f test.sh && echo set up >> ~/set-up");
    let session = rig.session(agent().repo(Repo::new(&url).token(TOKEN)).sandbox(sandbox)).await;

    session.ask("In which units?").await.unwrap();
    let asked = rig.model.last_request().conversation;
    assert!(asked.mentions("Prices are in pence") && !asked.mentions("plain HTML"));
    assert_eq!(
        (states(&session).await, session.diff().await.unwrap()),
        (Vec::<Value>::new(), Vec::new())
    );

    assert_eq!(session.ask("fix").await.unwrap(), "Fixed.");
    assert!(
        rig.model.last_request().conversation.mentions("plain HTML"),
        "told once the folder is touched"
    );
    let outputs = outputs(&session).await;
    assert_eq!(outputs[1], "tests pass\nset up\n[Exit code 0]");
    let address = outputs[4]
        .split("http://")
        .nth(1)
        .unwrap()
        .split(|c: char| !"0123456789.:".contains(c))
        .next()
        .unwrap();
    let (mut preview, mut page) =
        (tokio::net::TcpStream::connect(address).await.unwrap(), String::new());
    preview.write_all(b"GET / HTTP/1.0\r\n\r\n").await.unwrap();
    preview.read_to_string(&mut page).await.unwrap();
    assert!(page.ends_with("Welcome\n"), "{page}");

    let search = format!(
        "env | grep {TOKEN}; grep -rsa {TOKEN} /workspace ~ /tmp /etc /proc/[0-9]*/environ"
    );
    assert_eq!(&*session.sandbox().await.unwrap().exec(search).await.unwrap().stdout, "");
    assert!(
        !json!([session.agent().await.unwrap(), history(&session).await])
            .to_string()
            .contains(TOKEN)
    );
    assert_eq!(
        rig.outboard.session(agent().repo(Repo::new(&url))).await.unwrap_err().code(),
        "repo_denied"
    );

    server.set_token("newer-token");
    session.push("fix", None).await.unwrap_err();
    session.update(SessionUpdate::default().repo_token("newer-token")).await.unwrap();
    assert_eq!(session.push("fix", Some("Spell it right")).await.unwrap(), original.resolve("fix"));
    assert_eq!(original.show("fix", "site/index.html"), "Welcome\n");

    let patch = rig.data().join("patch");
    std::fs::write(&patch, session.diff().await.unwrap()).unwrap();
    assert!(
        Command::new("git")
            .arg("-C")
            .arg(original.path())
            .arg("apply")
            .arg(patch)
            .status()
            .unwrap()
            .success()
    );
    assert_eq!(
        std::fs::read_to_string(original.path().join("site/index.html")).unwrap(),
        "Welcome\n"
    );

    session.compact().await.unwrap();
    session.ask("units").await.unwrap();
    let asked = rig.model.last_request().conversation;
    assert!(
        ["Goal: fix the page.", "Prices are in pence", "plain HTML"]
            .iter()
            .all(|text| asked.mentions(text))
    );
    rig.finish().await;
}

#[tokio::test]
async fn a_users_folder_gives_its_instructions_and_a_patch_too() {
    let folder = shop();
    let steps = Steps::new()
        .on("units", [Answer::text("Pence.")])
        .on("add", [exec("echo new > new"), Answer::text("ok")]);
    let rig = Rig::new(steps).await;
    let session = rig.session(agent().sandbox(SandboxConfig::new().dir(folder.path()))).await;
    session.ask("units").await.unwrap();
    assert!(rig.model.last_request().conversation.mentions("Prices are in pence"));
    assert_eq!(states(&session).await.len(), 0);
    session.ask("add").await.unwrap();
    let patch = String::from_utf8(session.diff().await.unwrap()).unwrap();
    assert!(patch.starts_with("diff --git a/new b/new") && patch.ends_with("+new\n"), "{patch}");
    rig.finish().await;
}
