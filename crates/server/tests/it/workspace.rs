use outboard_testkit::{GitServer, Reply, Repository};
use serde_json::json;

use super::test_server::TestServer;

#[tokio::test(flavor = "multi_thread")]
async fn work_comes_out_as_a_patch_and_as_a_branch() {
    let (server, git) = (TestServer::plain().await, GitServer::start(Some("first-secret")));
    let repository = Repository::with_files([("a.txt", "one\n")]);
    let url = git.serve("project", &repository);
    let without_token = server.post("/v1/sessions", json!({"repo": {"url": url}})).await;
    assert!(
        without_token.status / 100 == 4 && without_token.text().contains("token"),
        "{without_token:?}"
    );
    let session = server.session(json!({"repo": {"url": url, "token": "first-secret"}})).await;
    assert!(server.get(&format!("{session}/diff")).await.body.is_empty());
    assert!(!server.get(&format!("{session}/agent")).await.text().contains("secret"));

    server
        .sh(&server.sandbox_of(&session).await, r"echo two >> a.txt; printf '\0\1' > new.bin")
        .await;
    repository.write("work.patch", server.get(&format!("{session}/diff")).await.body);
    repository.git(&["apply", "work.patch"]);
    assert_eq!(std::fs::read(repository.path().join("new.bin")).unwrap(), [0, 1]);

    git.set_token("second-secret");
    Reply::to(server.request("PATCH", &session).json(&json!({"repo": {"token": "second-secret"}})))
        .await
        .json(200);
    let push = format!("{session}/push");
    server.post(&push, json!({"branch": "--force"})).await.refused(422, "branch");
    let pushed = server.post(&push, json!({"branch": "fix", "message": "Add two"})).await.json(200);
    assert_eq!(pushed["commit"], repository.resolve("fix"));
    assert_eq!(repository.show("fix", "a.txt").trim(), "one\ntwo");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_diff_and_a_push_name_what_they_lack() {
    let server = TestServer::plain().await;
    let repository = Repository::with_files([("a.txt", "one\n"), (".gitignore", "dist\n")]);
    let session = server.session(json!({"repo": {"url": repository.path()}})).await;
    let (push, branch) = (format!("{session}/push"), json!({"branch": "fix"}));
    server.post(&push, branch.clone()).await.refused(409, "nothing to push");

    let sandbox = server.sandbox_of(&session).await;
    server.sh(&sandbox, "echo two >> a.txt; touch locked dist; chmod 0 locked").await;
    let patch = server.get(&format!("{session}/diff")).await.text();
    let warning = "The diff leaves out what git cannot read: `locked`.";
    assert!(
        patch.starts_with(&format!("# warning files_left_out: {warning}\ndiff --git")),
        "{patch}"
    );
    assert!(
        server.get(&format!("{session}/diff?warn_ignored=true")).await.text().contains("`dist`")
    );
    repository.write("work.patch", patch).git(&["apply", "work.patch"]);

    let warnings = &server.post(&push, branch).await.json(200)["warnings"];
    assert_eq!([&warnings[0]["code"], &warnings[1]["code"]], ["files_left_out", "ignored_files"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fork_has_the_conversation_and_its_own_files() {
    let server = TestServer::plain().await;
    let session = server.session(json!({"message": "remember this"})).await;
    server.ended(&session, 1).await;
    let sandbox = server.sandbox_of(&session).await;
    server.sh(&sandbox, "echo shared > note").await;
    let fork =
        server.post(&format!("{session}/fork"), json!({"sandbox": {"pids": 99}})).await.json(201);
    let fork = format!("/v1/sessions/{}", fork["id"].as_str().unwrap());
    let copy = server.sandbox_of(&fork).await;
    assert_eq!(server.get(&copy).await.json(200)["config"]["pids"], 99);
    assert_eq!(server.sh(&copy, "echo own >> note; cat note").await, "shared\nown\n");
    assert_eq!(server.sh(&sandbox, "cat note").await, "shared\n");
    server.say(&fork, "go on").await;
    assert!(server.model.wait_for_requests(2).await[1].mentions("remember this"));
    server.post(&format!("{fork}/push"), json!({"branch": "b"})).await.refused(422, "no `repo`");
}
