use outboard_testkit::{Answer, Reply, Steps};
use serde_json::{Value, json};

use super::test_server::TestServer;

#[tokio::test(flavor = "multi_thread")]
async fn a_session_answers_its_first_message_without_a_sandbox() {
    let server = TestServer::new(Answer::text("Hello.")).await;
    let made = server.post("/v1/sessions", json!({"message": "Hi there"})).await.json(201);
    assert_eq!((&made["title"], &made["sandbox"]["state"]), (&json!("Hi there"), &json!("none")));
    let session = format!("/v1/sessions/{}", made["id"].as_str().unwrap());
    assert_eq!(server.ended(&session, 1).await, "done");
    server.event(&session, json!({"type": "agent.message", "text": "Hello."})).await;
    let now = server.get(&session).await.json(200);
    assert_eq!((&now["status"], &now["sandbox"]["state"]), (&json!("idle"), &json!("none")));
    assert!(now["usage"]["output_tokens"].as_u64().unwrap() > 0);
    server.post(&format!("{session}/resume"), json!({})).await.json(202);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_named_agent_is_a_start_and_its_secrets_are_never_shown() {
    let server = TestServer::plain().await;
    let body =
        json!({"agent": "reviewer", "effort": "low", "sandbox": {"env": {"B": "hidden-too"}}});
    let session = server.session(body).await;
    let agent = server.get(&format!("{session}/agent")).await.json(200);
    assert_eq!((&agent["instructions"], &agent["effort"]), (&json!("Review."), &json!("low")));
    assert_eq!(server.get("/v1/agents").await.list()[0]["name"], "reviewer");
    let sandbox = server.sandbox_of(&session).await;
    let views = [
        &format!("{session}/agent"),
        &format!("{session}/events"),
        &sandbox,
        "/v1/agents",
        "/v1/sandboxes",
    ];
    for path in views {
        assert!(!server.get(path).await.json(200).to_string().contains("hidden-"), "{path}");
    }
    assert_eq!(server.sh(&sandbox, "echo $KEY $B").await, "hidden-value hidden-too\n");
    server.post("/v1/sessions", json!({"agent": "reveiwer"})).await.refused(422, "`reviewer`?");
}

#[tokio::test(flavor = "multi_thread")]
async fn lists_are_filtered_and_paged() {
    let script = Steps::new().on("delegate", [Answer::call("subagent", json!({"task": "look"}))]);
    let server = TestServer::new(script).await;
    for (title, team) in [("a", "x y"), ("b", "z"), ("c", "x y")] {
        server.session(json!({"title": title, "metadata": {"team": team}})).await;
    }
    let parent = server.session(json!({"title": "d", "message": "delegate"})).await;
    server.ended(&parent, 1).await;
    let titles = async |query: &str| -> Vec<Value> {
        let list = server.get(&format!("/v1/sessions?{query}")).await.list();
        list.iter().map(|session| session["title"].clone()).collect()
    };
    assert_eq!(titles("roots_only=true").await, ["d", "c", "b", "a"]);
    assert_eq!(titles("metadata.team=x+y&status=idle").await, ["c", "a"]);
    assert_eq!(titles("metadata=team%3Dx+y").await, ["c", "a"]);
    assert_eq!(titles(&parent.replace("/v1/sessions/", "parent=")).await, ["look"]);
    assert!(titles("status=running").await.is_empty());
    let next = server.get("/v1/sessions?roots_only=true&limit=3").await.json(200)["next"].take();
    assert_eq!(titles(&format!("roots_only=true&after={}", next.as_str().unwrap())).await, ["a"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_patch_changes_only_what_it_mentions() {
    let server = TestServer::plain().await;
    let session = server.session(json!({"title": "old", "metadata": {"a": "1", "b": "2"}})).await;
    let patch = async |body: Value| Reply::to(server.request("PATCH", &session).json(&body)).await;
    let changed = patch(json!({"metadata": {"a": null, "c": "3"}})).await.json(200);
    assert_eq!(
        (&changed["title"], &changed["metadata"]),
        (&json!("old"), &json!({"b": "2", "c": "3"}))
    );

    let settings = json!({
        "title": "new",
        "limits": {"steps_per_turn": 3},
        "approval": {"exec": "ask"},
        "sandbox": {"env": {"MODE": "late"}},
    });
    assert_eq!(patch(settings).await.json(200)["title"], "new");
    let agent = server.get(&format!("{session}/agent")).await.json(200);
    assert_eq!(
        (&agent["limits"]["steps_per_turn"], &agent["approval"]["exec"]),
        (&json!(3), &json!("ask"))
    );
    assert_eq!(server.sh(&server.sandbox_of(&session).await, "echo $MODE").await, "late\n");
    patch(json!({"model": "a/b"})).await.refused(422, "unknown field `model`");
    patch(json!({"repo": {"token": "t"}})).await.refused(422, "no `repo`");
}

#[tokio::test(flavor = "multi_thread")]
async fn null_removes_a_limit_and_leaves_the_other() {
    let server = TestServer::plain().await;
    let both = json!({"steps_per_turn": 3, "usd_per_session": 1.5});
    for (change, left) in [
        (json!({"usd_per_session": null}), json!({"steps_per_turn": 3})),
        (
            json!({"usd_per_session": null, "retry_seconds": 0}),
            json!({"steps_per_turn": 3, "retry_seconds": 0}),
        ),
        (json!({"retry_seconds": null}), both.clone()),
        (json!({"steps_per_turn": null}), json!({"usd_per_session": 1.5})),
        (json!({"steps_per_turn": 4, "usd_per_session": null}), json!({"steps_per_turn": 4})),
        (json!({}), both.clone()),
        (json!({"seconds_per_turn": null}), both.clone()),
        (
            json!({"seconds_per_turn": 9, "usd_per_session": null}),
            json!({"steps_per_turn": 3, "seconds_per_turn": 9}),
        ),
    ] {
        let session = server.session(json!({"limits": both})).await;
        Reply::to(server.request("PATCH", &session).json(&json!({"limits": change})))
            .await
            .json(200);
        assert_eq!(server.get(&format!("{session}/agent")).await.json(200)["limits"], left);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn deleting_a_session_takes_its_sandbox_and_ends_its_streams() {
    let server = TestServer::plain().await;
    let session = server.session(json!({})).await;
    let sandbox = server.sandbox_of(&session).await;
    server.sh(&sandbox, "true").await;
    let mut stream = server.stream(&format!("{session}/events"), None).await;
    assert_eq!(server.delete(&session).await.status, 204);
    while stream.next().await.is_some() {}
    server.get(&session).await.refused(404, "no session");
    server.get(&sandbox).await.refused(404, "no sandbox");
    server.delete(&session).await.refused(404, "no session");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_catalogs_are_paged_like_any_list() {
    let server = TestServer::plain().await;
    for (path, key) in [("/v1/models", "id"), ("/v1/tools", "name")] {
        let all = server.get(path).await.list();
        let first = server.get(&format!("{path}?limit=2")).await.json(200);
        assert_eq!(first["next"], all[1][key]);
        let rest = server.get(&format!("{path}?after={}", first["next"].as_str().unwrap())).await;
        assert_eq!((rest.list(), &rest.json(200)["next"]), (all[2..].to_vec(), &Value::Null));
    }
    assert_eq!(
        server.get("/v1/tools").await.list()[0]["input_schema"]["required"],
        json!(["command"])
    );
}
