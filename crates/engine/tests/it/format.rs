//! The stored formats. The files beside this one stand for what users have on disk: add lines, and never change one.

use outboard_engine::{CallId, InboxItem, Record, Status};
use outboard_testkit::{Api, keeps};
use serde::{Serialize, de::DeserializeOwned};

use crate::host::TestHost;

/// Reads each line, and checks that writing it again keeps every field. New fields may appear.
fn read<T: Serialize + DeserializeOwned>(lines: &str) -> Vec<T> {
    let read = |line| {
        let value: T = serde_json::from_str(line).unwrap();
        let (stored, written) =
            (serde_json::from_str(line).unwrap(), serde_json::to_value(&value).unwrap());
        assert!(keeps(&stored, &written), "{stored}\nbecame\n{written}");
        value
    };
    lines.lines().map(read).collect()
}

#[test]
fn a_stored_journal_is_read_and_its_session_goes_on() {
    let mut host = TestHost::new(Api::Messages);
    host.journal = read::<Record>(include_str!("journal.jsonl"));
    host.now = host.journal.last().unwrap().at;
    host.crash();
    assert_eq!(host.engine.status(), Status::Idle);
    assert_eq!(host.fork(host.journal.len()).engine.usage(), host.engine.usage());
    host.say("next");
    assert!(host.sees().mentions("Use tabs.") && host.sees().mentions("A summary."));
}

#[test]
fn a_stored_inbox_is_read() {
    assert_eq!(read::<InboxItem>(include_str!("inbox.jsonl")).len(), 8);
}

#[test]
fn call_ids_read_back_and_other_text_does_not() {
    assert_eq!("call_12_0".parse(), Ok(CallId::new(12, 0)));
    assert_eq!(CallId::new(12, 0).to_string(), "call_12_0");
    for text in [
        "",
        "call_",
        "call_12",
        "call_-1_0",
        "call_1_2_3",
        "toolu_1_2",
        "call_99999999999999999999_0",
    ] {
        assert!(text.parse::<CallId>().is_err(), "{text}");
    }
}

#[test]
fn what_was_stored_for_a_guide_is_read() {
    read::<outboard_engine::Entry>(
        r#"{"guided":"began"}
        {"guided":{"asked":{"digest":18446744073709551615}}}
        {"guided":{"aside":{"digest":1,"text":"A summary."}}}
        {"guided":{"saved":{"through":4,"change":[[0,32],"new"]}}}
        {"guided":{"saved":{"through":9,"change":["all"],"whole":true,"forgotten":3}}}"#,
    );
}

#[test]
fn what_was_stored_of_limits_forks_and_mcp_servers_is_read() {
    read::<outboard_engine::Entry>(
        r#"{"timed_out":{"seconds":60}}
        {"tools_changed":{"tools":[{"name":"a__b","description":"","input_schema":{"type":"object"}}]}}
        {"forked":{"own":{"usage":{"input_tokens":1},"cost":2,"unpriced":false}}}
        {"observed":{"subagent_resumed":{"call":"call_3_0"}}}
        {"observed":{"mcp_state":{"server":"a","error":"it is down"}}}
        {"observed":{"model_used":{"model":"a/b","usage":{},"cost":1,"purpose":"interrupted"}}}
        {"observed":{"model_used":{"model":"a/b","usage":{},"cost":1,"prompt":{"conversation":7,"estimate":9}}}}"#,
    );
}
