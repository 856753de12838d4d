//! The stored formats. The files beside this one stand for what users have on disk: add lines, and never change one.

use outboard_engine::{CallId, InboxItem, Record, Status};
use outboard_testkit::Api;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::rig::Rig;

/// Reads each line, and checks that writing it again keeps every field. New fields may appear.
fn read<T: Serialize + DeserializeOwned>(lines: &str) -> Vec<T> {
    let read = |line| {
        let value: T = serde_json::from_str(line).unwrap();
        let (stored, written) = (serde_json::from_str(line).unwrap(), serde_json::to_value(&value).unwrap());
        assert!(keeps(&stored, &written), "{stored}\nbecame\n{written}");
        value
    };
    lines.lines().map(read).collect()
}

fn keeps(stored: &Value, written: &Value) -> bool {
    match (stored, written) {
        (Value::Object(old), Value::Object(new)) => {
            old.iter().all(|(name, old)| new.get(name).is_some_and(|new| keeps(old, new)))
        }
        (Value::Array(old), Value::Array(new)) => {
            old.len() == new.len() && old.iter().zip(new).all(|(old, new)| keeps(old, new))
        }
        _ => stored == written,
    }
}

#[test]
fn a_stored_journal_is_read_and_its_session_goes_on() {
    let mut rig = Rig::new(Api::Messages);
    rig.journal = read::<Record>(include_str!("journal.jsonl"));
    rig.now = rig.journal.last().unwrap().at;
    rig.crash();
    assert_eq!(rig.engine.status(), Status::Idle);
    assert_eq!(rig.fork(rig.journal.len()).engine.usage(), rig.engine.usage());
    rig.say("next");
    assert!(rig.sees().mentions("Use tabs.") && rig.sees().mentions("A summary."));
}

#[test]
fn a_stored_inbox_is_read() {
    assert_eq!(read::<InboxItem>(include_str!("inbox.jsonl")).len(), 8);
}

#[test]
fn call_ids_read_back_and_other_text_does_not() {
    assert_eq!("call_12_0".parse(), Ok(CallId::new(12, 0)));
    assert_eq!(CallId::new(12, 0).to_string(), "call_12_0");
    for text in ["", "call_", "call_12", "call_-1_0", "call_1_2_3", "toolu_1_2", "call_99999999999999999999_0"] {
        assert!(text.parse::<CallId>().is_err(), "{text}");
    }
}

// GENERATOR
#[test]
fn generate() {
    use crate::{notices::*, rig::*};
    use outboard_engine::{Answer as V, Inbound, Input, Observation as O};
    use outboard_testkit::{Answer, Refusal};
    let mut rig = Rig::new(Api::Chat);
    rig.send(Inbound::Compact);
    rig.handle(notice("rules", "Use tabs.", true));
    rig.send(switch("Deploy it.", Api::Messages));
    rig.reply(Answer::status(503));
    rig.wait();
    rig.reply(calls(&["deploy"]));
    let call = rig.answer(V::Approve);
    rig.handle(Input::Observed(O::SandboxState { state: "awake".into() }));
    rig.wake();
    for o in [started("p1"), started("p2"), exited("p1"), O::SubagentStarted { call, child: "ses_1".into() }, O::SubagentFinished { call, child: "ses_1".into() }, O::ModelUsed { model: "a/b".into(), usage: Default::default(), cost: Some(5) }] {
        rig.handle(Input::Observed(o));
    }
    rig.finish_with(outboard_models::ToolResult { images: vec![pixel()], ..outboard_models::ToolResult::text("Deployed.") });
    rig.reply(Answer::refuse(Refusal::new(400, "invalid_request", "Could not process image")));
    rig.send(picture("And this?", pixel()));
    rig.reply(Answer::refuse(Refusal::overflow(Api::Messages, 200_001, 0, 200_000)));
    rig.reply(Answer::empty());
    rig.reply(Answer::text("A summary."));
    rig.send(Inbound::Cancel);
    rig.say("Again.");
    rig.reply(Answer::status(401));
    rig.chat("Thanks.", "Done.");
    let lines: String = rig.journal.iter().map(|r| serde_json::to_string(r).unwrap() + "\n").collect();
    std::fs::write("tests/it/journal.jsonl", lines).unwrap();
    let items = [switch("Hello.", Api::Chat), Inbound::Message { text: "Look.".into(), images: vec![pixel()], when_busy: outboard_engine::WhenBusy::Queue, model: None, effort: Some(outboard_models::Effort::High) }, Inbound::Cancel, Inbound::Compact, Inbound::Answer { call, answer: V::Approve }, Inbound::Answer { call, answer: V::Deny { reason: Some("No.".into()) } }, Inbound::Answer { call, answer: V::Result(outboard_models::ToolResult::error("Failed.")) }, Inbound::Observed(exited("p1"))];
    let lines: String = items.into_iter().map(|b| serde_json::to_string(&rig.store(b)).unwrap() + "\n").collect();
    std::fs::write("tests/it/inbox.jsonl", lines).unwrap();
}
