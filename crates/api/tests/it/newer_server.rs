use outboard_api::sandbox::{EntryKind, SandboxInfo, State};
use outboard_api::{
    Agent, Effort, EndReason, Error, ErrorCode, ErrorKind, EventKind, McpServerInfo, ModelInfo,
    SessionInfo, Status, Update, Usage, WaitingOn, from_json,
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

#[test]
fn an_unknown_value_of_an_enum_is_read_in_an_answer() {
    let ended = event_kind(json!({"type": "turn.ended", "reason": "added"}));
    assert!(matches!(ended, EventKind::TurnEnded { reason: EndReason::Unknown, .. }));
    let call =
        json!({"type": "tool.waiting", "call": "c", "name": "t", "input": {}, "on": "added"});
    assert!(matches!(event_kind(call), EventKind::ToolWaiting { on: WaitingOn::Unknown, .. }));
    assert_eq!(serde_json::from_value::<EntryKind>(json!("added")).unwrap(), EntryKind::Other);

    let session = json!({
        "id": "s", "status": "added", "metadata": {}, "model": "a/b", "effort": "added",
        "sandbox": {"id": "b", "state": "added"}, "usage": Usage::default(), "total_usage": Usage::default(),
        "turn": 1, "last_turn": {"turn": 1, "reason": "limit"}, "last_seq": 9, "created_at": TIME, "updated_at": TIME,
    });
    let info: SessionInfo = serde_json::from_value(session).unwrap();
    assert_eq!(
        (info.status, info.effort, info.sandbox.state),
        (Status::Unknown, None, State::Unknown)
    );
    assert_eq!(info.last_turn.unwrap().reason, EndReason::Limit);

    let model = json!({
        "id": "a/b", "available": true, "context_window": 9, "max_output": 9, "vision": true,
        "efforts": ["low", "added", "max"],
    });
    let model: ModelInfo = serde_json::from_value(model).unwrap();
    assert_eq!(model.efforts, [Effort::Low, Effort::Max]);

    for network in [json!("added"), json!({"added": ["a"]})] {
        let agent = json!({"harness": "added", "sandbox": {"network": network, "pids": 64}});
        let agent: Agent = outboard_api::unstable::lenient(agent).unwrap();
        assert_eq!(json!(agent), json!({"sandbox": {"pids": 64}}));
    }
}

#[test]
fn an_unknown_value_of_an_enum_is_refused_in_input() {
    for word in ["added", "unknown"] {
        let refusal = from_json::<Status>(json!(word)).unwrap_err().to_string();
        assert!(refusal.ends_with("`idle`, `running`, `waiting`, `failed`"), "{refusal}");
        assert!(from_json::<EndReason>(json!(word)).is_err());
        assert!(from_json::<State>(json!(word)).is_err());
    }
}
