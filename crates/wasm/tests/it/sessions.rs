use outboard_testkit::{Answer, Api, Point, Steps};
use serde_json::{Value, json};

use crate::host::{Host, agent, merged, orders};

fn refunding() -> Host {
    let mut host = Host::open(Api::Messages, orders());
    host.say("prompt", "Refund it.").step();
    host
}

#[test]
fn a_tool_turn_streams_deltas_and_ends_with_the_answer() {
    for api in Api::ALL {
        let mut host = Host::open(api, orders());
        host.say("prompt", "Where is it?").run();
        let stored = host.events.iter().filter(|event| event["type"] != "delta");
        assert_eq!(
            stored.map(|event| event["type"].as_str().unwrap()).collect::<Vec<_>>().join(" "),
            "session.created turn.started user.message agent.message tool.started tool.finished \
             agent.message turn.ended"
        );
        let answer = host.shown("turn.ended", "text").concat();
        assert!(answer.contains("look_up is done: é🦀"), "{api:?}: {answer}");
        assert!(host.shown("delta", "text").concat().ends_with(&answer));
        assert_eq!(host.last["status"], "idle");
    }
}

#[test]
fn a_crash_between_any_two_effects_changes_no_request() {
    for api in Api::ALL {
        let run = |crash_at| {
            let mut host = Host::open(api, orders());
            host.say("prompt", "Where is it?").say("prompt", "Where now?");
            for step in 0..6 {
                if step == crash_at {
                    host.restore(json!({}));
                }
                assert!(host.step());
            }
            assert_eq!(host.shown("turn.ended", "reason"), ["done", "done"]);
            host.sent
        };
        let unbroken = run(6);
        (0..6).for_each(|crash_at| assert_eq!(run(crash_at), unbroken, "{api:?} at {crash_at}"));
    }
}

#[test]
fn only_a_tool_that_writes_waits_for_the_commit() {
    assert_eq!(refunding().effects[0].0["after_commit"], true);
    let mut host = Host::open(Api::Messages, orders());
    host.say("prompt", "Where is it?").step();
    assert_eq!(host.effects[0].0["after_commit"], false);
}

#[test]
fn a_write_that_was_cut_short_has_an_unknown_outcome_unless_it_is_repeatable() {
    let mut host = refunding();
    assert_eq!(host.restore(json!({}))["effects"][0]["type"], "call_model");
    assert!(host.run().shown("turn.ended", "text")[0].contains("outcome is unknown"));

    let mut host = refunding();
    let call = host.effects[0].0["call"].clone();
    let restored = host.restore(json!({"tools": [{"name": "refund", "repeatable": true}]}));
    let effect = &restored["effects"][0];
    assert_eq!((&effect["call"], &effect["resumed"]), (&call, &json!(true)));
}

#[test]
fn steering_joins_the_turn_and_a_prompt_waits_for_its_own_across_a_crash() {
    let mut host = refunding();
    host.say("prompt", "Later.").say("steer", "Now.").restore(json!({}));
    host.say("prompt", "Last.").run();
    let messages = host.events.iter().filter(|event| event["type"] == "user.message");
    let messages = Value::from_iter(messages.map(|it| json!([it["turn"], it["text"]])));
    assert_eq!(messages, json!([[1, "Refund it."], [1, "Now."], [2, "Later."], [3, "Last."]]));
    assert_eq!(host.restore(json!({}))["status"], "idle");
}

#[test]
fn cancel_aborts_the_request_and_its_late_bytes_are_ignored() {
    let mut host = Host::open(Api::Chat, orders());
    host.say("prompt", "Where is it?");
    let request = &host.effects[0].0["request"].clone();
    let cancelled = host.call("cancel", json!({}));
    assert_eq!(cancelled["effects"], json!([{"type": "abort_model", "request": request}]));
    host.say("prompt", "Refund it.").run();
    assert_eq!(host.shown("turn.ended", "reason"), ["cancelled", "done"]);
    assert_eq!(host.shown("tool.started", "name"), ["refund"]);
}

#[test]
fn a_cancelled_tool_that_never_answers_is_given_up_at_the_deadline() {
    let mut host = refunding();
    let cancelled = host.call("cancel", json!({}));
    assert_eq!(cancelled["effects"][0]["type"], "abort_tool");
    host.now = cancelled["deadline"].as_u64().unwrap();
    assert_eq!(host.call("tick", json!({}))["status"], "idle");
    assert!(host.shown("tool.finished", "output")[0].contains("outcome is unknown"));
}

#[test]
fn a_failed_request_is_sent_again_at_the_deadline_and_no_sooner() {
    let failures = [
        Answer::status(429).header("retry-after", 2),
        Answer::text("Half of it.").cut(Point::Midway),
        Answer::text("Half of it.").stream_error(Point::Midway),
    ];
    let mut host =
        Host::open(Api::Messages, Steps::new().otherwise(Answer::text("Hi.").after(failures)));
    host.say("prompt", "Hello.").run();
    assert!((2000..=2500).contains(&(host.last["deadline"].as_u64().unwrap() - host.now)));
    while let Some(deadline) = host.last["deadline"].as_u64() {
        host.now = deadline - 1;
        assert_eq!(host.call("tick", json!({}))["effects"], json!([]));
        host.now = deadline;
        host.call("tick", json!({}));
        host.run();
    }
    assert_eq!((host.sent.len(), host.shown("turn.ended", "text")), (4, vec!["Hi."]));
}

#[test]
fn a_cut_off_reply_is_joined_to_the_one_that_goes_on_from_it() {
    let script = Steps::new().on("Count", [Answer::text("One, ").length(), Answer::text("two.")]);
    let mut host = Host::open(Api::Chat, script);
    host.say("prompt", "Count.").step();
    host.restore(json!({}));
    assert_eq!(host.run().shown("turn.ended", "text"), ["One, two."]);
}

#[test]
fn a_call_that_needs_approval_waits_across_a_crash() {
    let asking = json!({"tools": [{"name": "refund", "approval": "ask"}]});
    let mut host = Host::open(Api::Messages, orders());
    host.restore(asking.clone());
    host.say("prompt", "Refund it.").run();
    let restored = host.restore(asking);
    assert_eq!(restored["status"], "waiting");
    let approval = json!({"call": restored["waiting"][0]["call"], "approve": true});
    host.call("approve", approval.clone());
    assert_eq!(host.run().shown("tool.finished", "output"), ["refund is done: é🦀"]);
    assert_eq!(host.try_call("approve", approval, b"").unwrap_err()["code"], 4);
}

#[test]
fn a_snapshot_replaces_earlier_lines_and_keeps_the_queued_messages() {
    for keeps_earlier_lines in [false, true] {
        let mut host = Host::open(Api::Messages, orders());
        host.say("prompt", "Where is it?").run().say("prompt", "Refund it.");
        host.say("prompt", "Queued.").call("compact", json!({}));
        while host.snapshot == 0 {
            assert!(host.step());
        }
        assert!(!host.shown("delta", "text").concat().contains("scripted summary"));
        if keeps_earlier_lines {
            host.snapshot = 0;
        }
        host.restore(json!({}));
        assert_eq!(
            host.run().shown("user.message", "text"),
            ["Where is it?", "Refund it.", "Queued."]
        );
        assert!(host.sent.last().unwrap().contains("A scripted summary."));
    }
}

#[test]
fn restore_replays_the_stored_events_when_asked() {
    let mut host = Host::open(Api::Responses, orders());
    host.say("prompt", "Where is it?").run().events.retain(|event| event["type"] != "delta");
    assert_eq!(host.restore(json!({"history": true}))["history"], json!(host.events));
    assert_eq!(host.restore(json!({})).get("history"), None);
}

#[test]
fn sessions_in_one_instance_keep_apart() {
    let mut host = Host::open(Api::Chat, orders());
    host.call("open", merged(agent(), json!({"session": "other", "model": "ollama/qwen"})));
    let other = host.call("prompt", json!({"session": "other", "text": "A secret."}));
    assert_eq!(other["effects"][0]["url"], "http://127.0.0.1:11434/v1/chat/completions");
    host.effects.clear();
    assert!(!host.say("prompt", "Hello.").run().sent[0].contains("secret"));
    assert_eq!(host.call("tick", json!({"session": "other"}))["status"], "running");
}

#[test]
fn a_request_body_is_shared_and_not_copied() {
    let mut host = Host::open(Api::Chat, Steps::new());
    host.say("prompt", &"long ".repeat(20_000)).run();
    let params = json!({"session": "orders", "now": host.now, "text": "More."});
    let request = json!({"jsonrpc": "2.0", "id": 1, "method": "prompt", "params": params});
    let response = host.instance.call(request.to_string().as_bytes(), b"");
    assert!(response.json.len() < 2000);
    let longest = response.body.iter().max_by_key(|part| part.len()).unwrap();
    assert!(longest.len() > 100_000 && !longest.is_unique());
}
