//! Providers that fail.

use outboard_engine::EndReason;
use outboard_models::{Image, ToolResult};
use outboard_testkit::{Answer, Api, Point, Refusal};

use crate::host::{TestHost, calls, picture, pixel};

#[test]
fn a_broken_stream_is_retried_and_none_of_its_calls_run() {
    for api in Api::ALL {
        let mut host = TestHost::new(api);
        host.say("go");
        for broken in [
            calls(&["write"]).cut(Point::Midway),
            Answer::text("Half of it").stream_error(Point::Midway),
        ] {
            host.reply(broken);
            assert!(host.request.is_none() && host.running.is_empty());
            host.wait();
            assert_eq!(host.sees().replies(), 0);
        }
    }
}

#[test]
fn a_refused_image_is_left_out_and_earlier_ones_stay() {
    for api in [Api::Messages, Api::Responses, Api::Gemini] {
        let mut host = TestHost::new(api);
        host.send(picture("look", pixel()));
        host.reply(calls(&["read"]));
        host.expects_refusals = true;
        let broken = Image { data: "AAAAAAAAAAAAAAAAAAAAAAAA".into(), ..pixel() };
        host.finish_with(ToolResult { images: vec![broken], ..ToolResult::text("a chart") });
        host.expects_refusals = false;
        host.reply(Answer::empty());
        host.crash();
        assert_eq!((host.sees().images().len(), host.sees().reasoning().len()), (1, 1));
        assert!(host.sees().asks("refused an image"));
    }
}

#[test]
fn all_images_go_when_an_old_one_is_refused_and_then_the_refusal_stands() {
    let refusal = || {
        Answer::refuse(Refusal::new(400, "invalid_request", "image dimensions exceed the limit"))
    };
    let mut host = TestHost::new(Api::Messages);
    host.send(picture("look", pixel()));
    host.reply(calls(&["read"]));
    host.finish("ok");
    host.reply(refusal());
    assert_eq!((host.sees().images().len(), host.sees().user_texts()[0]), (0, "look"));
    host.reply(refusal());
    assert_eq!(host.ending().0, EndReason::Error);
}

#[test]
fn an_image_that_keeps_causing_server_errors_is_left_out_within_a_minute() {
    let mut host = TestHost::new(Api::Messages);
    host.send(picture("look", pixel()));
    let began = host.now.0;
    while !host.sees().images().is_empty() {
        host.reply(Answer::refuse(Refusal::new(500, "server_error", "Failed to load image")));
        if host.request.is_none() {
            host.wait();
        }
    }
    assert!((30..60).contains(&((host.now.0 - began) / 1_000_000)), "{:?}", host.now);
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
        let mut host = TestHost::new(api);
        host.chat("hello", "Hi.");
        host.say("again");
        host.reply(refusal());
        assert!(host.sees().reasoning().is_empty(), "{words}");
        host.reply(refusal());
        assert_eq!(host.ending().0, EndReason::Error);
    }
}
