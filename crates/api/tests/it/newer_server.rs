use outboard_api::sandbox::SandboxInfo;
use outboard_api::{
    Agent, Error, ErrorCode, ErrorKind, EventKind, McpServerInfo, Update, from_json,
};
use serde_json::{Value, json};

const TIME: &str = "2027-01-15T08:00:00Z";

fn event_kind(mut fields: Value) -> EventKind {
    let common = json!({"seq": 7, "at": TIME, "session": "s", "turn": 1, "added": true});
    fields.as_object_mut().unwrap().extend(common.as_object().unwrap().clone());
    match serde_json::from_value(fields).unwrap() {
        Update::Event(event) => event.kind,
        other => panic!("{other:?}"),
    }
}

#[test]
fn an_unknown_type_of_event_is_read() {
    assert_eq!(event_kind(json!({"type": "not.yet.invented"})), EventKind::Unknown);
}

#[test]
fn an_unknown_code_keeps_its_name() {
    let error = json!({"code": "not_yet_invented", "message": "why", "added": true});
    let kind = event_kind(json!({"type": "turn.ended", "reason": "error", "error": error}));
    let EventKind::TurnEnded { error: Some(problem), .. } = kind else { panic!("{kind:?}") };
    assert_eq!(problem.error_code(), ErrorCode::Unknown);
    let error = Error::new(ErrorKind::Turn, problem.code, problem.message);
    assert_eq!((error.code(), error.error_code()), ("not_yet_invented", ErrorCode::Unknown));
}

#[test]
fn unknown_settings_are_skipped_in_an_answer_and_refused_in_input() {
    let config =
        json!({"pids": 64, "added": 1, "mounts": [{"from": "/a", "to": "/b", "added": 1}]});
    let info = json!({
        "id": "b", "kind": "local", "state": "awake", "workspace": "/", "created_at": TIME, "config": config,
    });
    let info: SandboxInfo = serde_json::from_value(info).unwrap();
    assert_eq!((info.config.pids, info.config.mounts.len()), (Some(64), 1));
    let refusal = from_json::<Agent>(json!({"sandbox": config})).unwrap_err();
    assert!(refusal.to_string().contains("unknown field `added`"), "{refusal}");

    let tool = json!({"name": "t", "description": "", "input_schema": {}, "added": 1});
    let server = json!({"name": "m", "tools": [tool], "warnings": [], "error": null});
    assert_eq!(serde_json::from_value::<McpServerInfo>(server).unwrap().tools[0].name, "t");
}
