//! Providers that fail.

use outboard_engine::{EndReason, Entry};
use outboard_models::{Image, ToolResult};
use outboard_testkit::{Answer, Api, Point, Refusal};

use crate::rig::{Rig, calls, model, picture, pixel};

fn delays(rig: &Rig) -> Vec<u64> {
    let delay = |entry: &Entry| {
        if let Entry::Retrying { delay_ms, .. } = entry { Some(*delay_ms) } else { None }
    };
    rig.journal.iter().filter_map(|record| delay(&record.entry)).collect()
}

#[test]
fn a_broken_stream_is_retried_and_none_of_its_calls_run() {
    for api in Api::ALL {
        let mut rig = Rig::new(api);
        rig.say("go");
        for broken in [
            calls(&["write"]).cut(Point::Midway),
            Answer::text("Half of it").stream_error(Point::Midway),
        ] {
            rig.reply(broken);
            assert!(rig.request.is_none() && rig.running.is_empty());
            rig.wait();
            assert_eq!(rig.sees().replies(), 0);
        }
    }
}

#[test]
fn waits_grow_differ_between_sessions_and_end_even_across_restarts() {
    let run = |session: &str| {
        let mut rig = Rig::with(model(Api::Messages), |settings| settings.session = session.into());
        rig.say("go");
        for _ in 1..rig.settings.max_attempts {
            rig.reply(Answer::status(503));
            rig.crash();
            assert!(rig.request.is_none(), "the wait is kept");
            rig.wait();
        }
        rig.reply(Answer::status(503));
        assert_eq!(rig.ending().0, EndReason::Error);
        rig.goes_on();
        delays(&rig)
    };
    let waits = run("one");
    for (wait, full) in waits.iter().zip([500, 1000, 2000, 4000, 8000, 16_000, 16_000]) {
        assert!((full * 3 / 4..=full).contains(wait), "{waits:?}");
    }
    assert_eq!(waits, run("one"));
    assert_ne!(waits, run("two"));
}

#[test]
fn a_reply_renews_the_attempts_and_the_providers_wait_is_honoured() {
    let mut rig = Rig::with(model(Api::Messages), |settings| settings.max_attempts = 2);
    rig.say("go");
    for _ in 0..3 {
        rig.reply(Answer::status(429).header("retry-after", 20));
        rig.wait();
        rig.reply(calls(&["read"]));
        rig.finish("ok");
    }
    assert_eq!(delays(&rig), [20_000; 3]);
}

#[test]
fn a_failure_that_waiting_cannot_cure_ends_the_turn_at_once() {
    for answer in [
        Answer::status(401),
        Answer::quota_exhausted(),
        Answer::status(429).header("retry-after", 86_400),
    ] {
        let mut rig = Rig::new(Api::Responses);
        rig.say("go");
        rig.reply(answer);
        assert_eq!((rig.ending().0, delays(&rig)), (EndReason::Error, vec![]));
        rig.goes_on();
    }
}

#[test]
fn a_refused_image_is_left_out_and_earlier_ones_stay() {
    for api in [Api::Messages, Api::Responses, Api::Gemini] {
        let mut rig = Rig::new(api);
        rig.send(picture("look", pixel()));
        rig.reply(calls(&["read"]));
        rig.expects_refusals = true;
        let broken = Image { data: "AAAAAAAAAAAAAAAAAAAAAAAA".into(), ..pixel() };
        rig.finish_with(ToolResult { images: vec![broken], ..ToolResult::text("a chart") });
        rig.expects_refusals = false;
        rig.reply(Answer::empty());
        rig.crash();
        assert_eq!((rig.sees().images().len(), rig.sees().reasoning().len()), (1, 1));
        assert!(rig.sees().asks("refused an image"));
    }
}

#[test]
fn all_images_go_when_an_old_one_is_refused_and_then_the_refusal_stands() {
    let refusal = || {
        Answer::refuse(Refusal::new(400, "invalid_request", "image dimensions exceed the limit"))
    };
    let mut rig = Rig::new(Api::Messages);
    rig.send(picture("look", pixel()));
    rig.reply(calls(&["read"]));
    rig.finish("ok");
    rig.reply(refusal());
    assert_eq!((rig.sees().images().len(), rig.sees().user_texts()[0]), (0, "look"));
    rig.reply(refusal());
    assert_eq!(rig.ending().0, EndReason::Error);
}

#[test]
fn reasoning_that_the_provider_no_longer_takes_is_left_out() {
    for (api, words) in [
        (Api::Messages, "Invalid `signature` in `thinking` block"),
        (Api::Messages, "`thinking` or `redacted_thinking` blocks cannot be modified"),
        (Api::Messages, "each thinking block must contain thinking"),
        (Api::Responses, "Item 'rs_1' was provided without its required following item."),
        (Api::Responses, "Item 'msg_1' was provided without its required 'reasoning' item."),
    ] {
        let refusal = || Answer::refuse(Refusal::new(400, "invalid_request", words));
        let mut rig = Rig::new(api);
        rig.chat("hello", "Hi.");
        rig.say("again");
        rig.reply(refusal());
        assert!(rig.sees().reasoning().is_empty(), "{words}");
        rig.reply(refusal());
        assert_eq!(rig.ending().0, EndReason::Error);
    }
}
