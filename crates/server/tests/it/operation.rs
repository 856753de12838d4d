//! What an operator sees: the document, the metrics, the token and the way it stops.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;

use outboard_server::{Server, Token};
use outboard_testkit::{Answer, Point, check_snapshot};
use serde_json::{Value, json};

use super::test_server::TestServer;

#[test]
fn the_openapi_document_matches_its_snapshot() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/openapi.json");
    check_snapshot(path, Server::openapi()).unwrap_or_else(|changes| panic!("{changes}"));
}

#[test]
fn no_schema_of_an_answer_forbids_new_fields() {
    let document: Value = serde_json::from_str(Server::openapi()).unwrap();
    let schemas = &document["components"]["schemas"];
    let mut pending = vec![&schemas["ExecEvent"], &schemas["Delta"]];
    for methods in document["paths"].as_object().unwrap().values() {
        pending.extend(methods.as_object().unwrap().values().map(|method| &method["responses"]));
    }
    let mut reached = BTreeSet::new();
    while let Some(part) = pending.pop() {
        for keyword in ["additionalProperties", "unevaluatedProperties"] {
            assert_ne!(part[keyword].as_bool(), Some(false), "{part}");
        }
        if let Some(target) = part["$ref"].as_str()
            && reached.insert(target)
        {
            pending.push(document.pointer(target.trim_start_matches('#')).unwrap());
        }
        pending.extend(part.as_array().into_iter().flatten());
        pending.extend(part.as_object().into_iter().flat_map(|fields| fields.values()));
    }
    assert!(reached.contains("#/components/schemas/Mount"), "{reached:?}");
    assert_eq!(schemas["NewSession"]["additionalProperties"].as_bool(), Some(false));
}

#[test]
fn each_event_type_has_a_named_schema_with_all_of_its_fields() {
    let document: Value = serde_json::from_str(Server::openapi()).unwrap();
    let mapping = &document["components"]["schemas"]["Event"]["discriminator"]["mapping"];
    assert_eq!(mapping["tool.approved"], "#/components/schemas/ToolApprovedEvent");
    let approved = &document["components"]["schemas"]["ToolApprovedEvent"];
    assert_eq!(approved["required"], json!(["seq", "at", "session", "turn", "type", "call"]));
}

#[test]
fn a_token_is_made_once_and_kept_private() {
    let folder = tempfile::tempdir().unwrap();
    let (token, file) = (Token::kept_in(folder.path()).unwrap(), Token::file_in(folder.path()));
    assert!(token.expose().len() > 60 && !format!("{token:?}").contains(token.expose()));
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(Token::kept_in(folder.path()).unwrap().expose(), token.expose());
    std::fs::write(&file, "\u{feff}mine\r\n").unwrap();
    assert_eq!(Token::kept_in(folder.path()).unwrap().expose(), "mine");
    std::fs::write(&file, "\n").unwrap();
    assert!(Token::kept_in(folder.path()).unwrap_err().to_string().contains("delete it"));
}

#[tokio::test(flavor = "multi_thread")]
async fn metrics_count_turns_and_requests_under_labels_that_no_client_chooses() {
    let server = TestServer::plain().await;
    let session = server.session(json!({"message": "hi"})).await;
    server.ended(&session, 1).await;
    server.get("/v1/made-up").await;
    let metrics = server.poll("/metrics", r#"outboard_turns_total{reason="done"} 1"#).await.text();
    for line in [
        "outboard_sessions_created_total 1",
        r#"outboard_http_requests_total{method="POST",route="/v1/sessions",status="201"} 1"#,
        r#"outboard_http_requests_total{method="GET",route="none",status="404"} 1"#,
        r#"outboard_http_request_seconds_bucket{route="/v1/sessions/{id}/events",le="+Inf"} 1"#,
    ] {
        assert!(metrics.lines().any(|given| given == line), "no {line} in {metrics}");
    }
    assert!(!metrics.contains("made-up") && !metrics.contains("ses_"));
}

#[tokio::test(flavor = "multi_thread")]
async fn stopping_ends_streams_cleanly_and_the_next_server_finishes_the_turn() {
    let mut server = TestServer::new(
        Answer::text("At last.").after([Answer::text("Half").stall(Point::Midway)]),
    )
    .await;
    let session = server.session(json!({"message": "hi"})).await;
    let mut stream = server.stream(&format!("{session}/events"), None).await;
    let poll =
        tokio::spawn(server.request("GET", &format!("{session}/events?after=99&wait=300")).send());
    server.poll("/metrics", "outboard_open_streams 2").await;
    server.model.wait_for_requests(1).await;
    server.stop().await;
    while stream.next().await.is_some() {}
    assert_eq!(poll.await.unwrap().unwrap().status(), 200);
    server.start().await;
    server.event(&session, json!({"type": "agent.message", "text": "At last."})).await;
}
