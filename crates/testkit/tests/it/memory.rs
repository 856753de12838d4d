//! What is known of a request from those before it: the cache, repeats, and the step of a script.

use outboard_testkit::rules::{Ledger, respond};
use outboard_testkit::{Answer, Api, Conversation, Script, Steps};
use serde_json::json;

use crate::samples::Sample;

fn noted(ledger: &mut Ledger, sample: &Sample) -> Conversation {
    let mut conversation = sample.check().unwrap();
    ledger.note(&mut conversation);
    conversation
}

#[test]
fn a_request_extends_another_whatever_its_cache_marks_but_not_with_its_keys_reordered() {
    let first = Sample::opening(Api::Messages)
        .with_step()
        .set("/messages/1/content/1/input", json!({"b": 1, "a": 2}));
    let marked = first
        .set("/messages/2/content/1/cache_control", json!({"type": "ephemeral"}))
        .check()
        .unwrap();
    let longer = first.set("/messages/-", json!({"role": "user", "content": "more"}));
    assert!(longer.check().unwrap().extends(&marked));
    assert!(!marked.extends(&longer.check().unwrap()));
    assert!(
        !longer
            .set("/messages/1/content/1/input", json!({"a": 2, "b": 1}))
            .check()
            .unwrap()
            .extends(&marked)
    );
}

#[test]
fn messages_reads_the_cache_only_within_twenty_blocks_of_a_mark() {
    let unmarked = Sample::opening(Api::Messages).set("/system", json!("word ".repeat(1000)));
    let marked = unmarked.set("/cache_control", json!({"type": "ephemeral"}));
    let with_blocks = |count| {
        marked.set(
            "/messages/-",
            json!({"role": "user", "content": vec![json!({"type": "text", "text": "x"}); count]}),
        )
    };
    let mut ledger = Ledger::default();
    let first = noted(&mut ledger, &marked);
    assert_eq!((first.cache_read_tokens, first.cache_write_tokens), (0, first.input_tokens()));
    assert_eq!(noted(&mut ledger, &unmarked).cache_read_tokens, 0);
    assert_eq!(noted(&mut ledger, &with_blocks(21)).cache_read_tokens, 0);
    let near = noted(&mut ledger, &with_blocks(20));
    assert_eq!(near.cache_read_tokens, first.input_tokens());
    assert_eq!(near.cache_read_tokens + near.cache_write_tokens, near.input_tokens());
}

#[test]
fn the_other_apis_cache_by_themselves() {
    for (api, text) in [
        (Api::Responses, "/input/0/content"),
        (Api::Chat, "/messages/1/content"),
        (Api::Gemini, "/contents/0/parts/0/text"),
    ] {
        let opening = Sample::opening(api).set(text, json!("word ".repeat(1000)));
        let mut ledger = Ledger::default();
        let first = noted(&mut ledger, &opening);
        assert_eq!(
            (first.cache_read_tokens, noted(&mut ledger, &opening.with_step()).cache_read_tokens),
            (0, first.input_tokens())
        );
    }
}

#[test]
fn repeats_of_a_request_get_the_earlier_attempts_first() {
    let answer = Answer::text("ok").after([Answer::status(429), Answer::status(503)]);
    let (mut ledger, sample) = (Ledger::default(), Sample::opening(Api::Chat));
    assert_eq!(
        [(); 4].map(|()| respond(&noted(&mut ledger, &sample), &answer).status),
        [429, 503, 200, 200]
    );
}

#[test]
fn steps_follow_the_newest_cue_and_pass_over_notices() {
    let script = Steps::new()
        .on("again", [Answer::status(403)])
        .on("go", [Answer::status(401), Answer::status(402)])
        .summary(Answer::status(404));
    let status = |sample: &Sample| {
        let conversation = sample.check().unwrap();
        respond(&conversation, &script.answer(&conversation)).status
    };
    let say = |sample: &Sample, role: &str, text: &str| {
        sample.set("/messages/-", json!({"role": role, "content": text}))
    };
    let second = Sample::opening(Api::Chat).with_step();
    let noticed = say(&second, "user", "<notice>A process exited.</notice>");
    assert_eq!(status(&Sample::opening(Api::Chat)), 401);
    assert_eq!((status(&second), status(&noticed)), (402, 402));
    assert_eq!(noticed.check().unwrap().results_since_user().len(), 2);
    assert_eq!(status(&say(&second, "user", "again")), 403);
    assert_eq!(status(&say(&second, "user", "Write a summary of the conversation so far.")), 404);
    assert_eq!(status(&say(&say(&second, "assistant", "Done."), "user", "thanks")), 200);
}
