//! Providers that fail.

use outboard_engine::EndReason;
use outboard_models::{Image, ToolResult};
use outboard_testkit::{Answer, Api, Point, Refusal};

use crate::rig::{Rig, calls, picture, pixel};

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
fn an_image_that_keeps_causing_server_errors_is_left_out_within_a_minute() {
    let mut rig = Rig::new(Api::Messages);
    rig.send(picture("look", pixel()));
    let began = rig.now.0;
    while !rig.sees().images().is_empty() {
        rig.reply(Answer::refuse(Refusal::new(500, "server_error", "Failed to load image")));
        if rig.request.is_none() {
            rig.wait();
        }
    }
    assert!((30..60).contains(&((rig.now.0 - began) / 1_000_000)), "{:?}", rig.now);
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
