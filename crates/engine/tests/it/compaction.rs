//! Compaction: when it runs, what it sends, what it keeps, and how it fails.

use outboard_engine::{
    Cause, Compaction, EndReason, Entry, Inbound, SUMMARY_OPENING, SUMMARY_REQUEST_OPENING, Status,
};
use outboard_models::{Stop, ToolResult};
use outboard_testkit::{Answer, Api, Refusal, Usage};

use crate::{
    host::{TestHost, calling, calls, filler, model, pixel, switch},
    notices::notice,
};

fn compactions(host: &TestHost) -> Vec<&Compaction> {
    let compacted = host.journal.iter().map(|record| &record.entry);
    compacted
        .filter_map(|entry| {
            if let Entry::Compacted(compaction) = entry { Some(&**compaction) } else { None }
        })
        .collect()
}

fn causes(host: &TestHost) -> Vec<Cause> {
    compactions(host).iter().map(|compaction| compaction.cause).collect()
}

/// Plays a model that makes `steps` calls, each of which returns `result`, and then finishes.
fn work(host: &mut TestHost, steps: usize, result: &ToolResult) {
    let mut done = 0;
    while host.request.is_some() {
        if host.is_summarising() {
            host.reply(Answer::text(format!("Work goes on. {}", filler(100))));
        } else if done == steps {
            host.reply(Answer::text("Done."));
        } else {
            host.reply(calls(&["read"]));
        }
        if !host.running.is_empty() {
            done += 1;
            host.finish_with(result.clone());
        }
    }
    assert_eq!((host.ending(), done), ((EndReason::Done, ""), steps), "{:?}", host.journal.last());
}

#[test]
fn a_thousand_steps_in_a_small_window_finish_with_bounded_state() {
    let mut host = TestHost::windowed(Api::Messages, 20_000);
    host.configure(|settings| settings.steps_per_turn = 2000);
    host.say("work");
    work(&mut host, 1000, &ToolResult::text(filler(600)));
    let sizes: Vec<_> = compactions(&host)
        .iter()
        .map(|it| serde_json::to_string(&it.snapshot).unwrap().len())
        .collect();
    assert!((40..80).contains(&sizes.len()), "{} compactions", sizes.len());
    assert!(sizes.iter().all(|size| *size < sizes[0] + 500), "{sizes:?}");
    assert_eq!(host.overflows, 0);
}

#[test]
fn a_summary_request_extends_the_cached_conversation_and_is_paid_for() {
    for api in Api::ALL {
        let mut host = TestHost::new(api);
        host.say("hello");
        let step = host.sees().clone();
        host.reply(Answer::reasoning("Easy.").and_text("Hi."));
        let mut expected = host.engine.usage().clone();
        host.send(Inbound::Compact);
        assert!(
            host.sees().extends(&step)
                && host.sees().last_user_text().starts_with(SUMMARY_REQUEST_OPENING)
        );
        assert_eq!(host.engine.status(), Status::Running);
        host.crash();
        host.reply(Answer::text("They said hello."));
        host.crash();

        expected.usage += compactions(&host)[0].usage;
        expected.cost += compactions(&host)[0].cost.unwrap_or(0);
        assert!(compactions(&host)[0].usage.output_tokens > 0);
        assert_eq!(
            (host.engine.usage(), host.engine.status(), host.engine.turn()),
            (&expected, Status::Idle, 1)
        );
    }
}

#[test]
fn no_cut_parts_a_call_from_its_result_or_keeps_old_reasoning() {
    for (api, size) in Api::ALL.into_iter().cycle().zip((0..900).step_by(37)) {
        let mut host = TestHost::windowed(api, 6000);
        host.chat(&filler(size), "Hi.");
        host.say("go");
        host.reply(calls(&["write"]));
        host.send(Inbound::Compact);
        assert!(host.request.is_none(), "not while a call is open");
        host.finish(&filler(900 - size));
        host.say("steer");
        host.reply(Answer::text("first summary"));
        assert_eq!(
            (host.sees().reasoning().len(), host.results().len(), host.sees().last_user_text()),
            (0, 1, "steer")
        );
        host.reply(Answer::reasoning("New.").and_text("Done."));
        host.say("more");
        assert_eq!(host.sees().reasoning().len(), 1);
        host.reply(Answer::text("Done."));
        host.send(Inbound::Compact);
        host.reply(Answer::text("second summary"));
        host.say("again");
        assert!(host.sees().mentions("second summary") && !host.sees().mentions("first summary"));
    }
}

#[test]
fn results_that_burst_the_window_are_summarised_from_less_and_kept_in_part() {
    for api in Api::ALL {
        let mut host = TestHost::windowed(api, 4000);
        host.chat(&format!("Never push. {}", filler(2600)), "Hi.");
        host.say("go");
        host.reply(calls(&["read", "read"]));
        host.finish(&format!("head {}", filler(1500)));
        host.finish(&format!("{} tail", filler(1500)));
        assert!(
            host.is_summarising()
                && host.sees().mentions("Never push.")
                && host.sees().tools.is_empty()
        );
        host.reply(Answer::text("A summary."));
        assert!(
            host.results()[0].starts_with("head") && host.results()[1].contains("tail\n[Shortened")
        );
        assert_eq!(host.overflows, 0);
    }
}

#[test]
fn a_tool_call_or_a_blank_is_no_summary() {
    let mut host = TestHost::new(Api::Messages);
    host.chat("hello", "Hi.");
    let before = host.engine.usage().cost;
    host.send(Inbound::Compact);
    host.reply(Answer::text("Let me look.").and_call("read", serde_json::json!({})));
    assert!(
        host.running.is_empty()
            && host.sees().tools.is_empty()
            && host.engine.usage().cost > before
    );
    host.reply(Answer::text("\n"));
    host.reply(Answer::empty());
    assert!(
        matches!(&host.journal.last().unwrap().entry, Entry::CompactionFailed { error } if error.code == "compaction_failed")
    );
    host.say("next");
    assert_eq!(host.sees().user_texts(), ["hello", "next"]);
}

#[test]
fn a_summary_that_is_cut_off_is_asked_for_once_more() {
    let mut host = TestHost::new(Api::Messages);
    host.chat("hello", "Hi.");
    host.send(Inbound::Compact);
    host.reply(Answer::text("## Go").length());
    host.reply(Answer::text("## Goal: most of it").length());
    assert_eq!(compactions(&host)[0].summary, "## Goal: most of it");
}

#[test]
fn instructions_that_nearly_fill_the_window_do_not_cause_a_compaction_at_every_step() {
    for (instructions, real_window) in [(6200, Some(8000)), (9000, None)] {
        let mut host = TestHost::windowed(Api::Messages, 8000);
        host.window = real_window;
        host.handle(notice("rules", &filler(instructions), true));
        host.say("work");
        work(&mut host, 30, &ToolResult::text(filler(30)));
        assert!((1..10).contains(&causes(&host).len()), "{:?}", causes(&host));
    }
}

#[test]
fn a_needed_compaction_that_fails_ends_the_turn_and_is_tried_again_in_the_next() {
    let mut host = calling(&["read"]);
    host.configure(|settings| (settings.context_window, settings.retry_seconds) = (Some(2000), 1));
    host.finish(&filler(2000));
    host.reply(Answer::status(503).header("retry-after", 1));
    host.wait();
    host.reply(Answer::status(503));
    assert_eq!(host.ending(), (EndReason::Error, "compaction_failed"));
    host.goes_on();
    assert_eq!(causes(&host), [Cause::Window]);
}

#[test]
fn a_cancel_stops_a_compaction_in_a_turn_and_between_turns() {
    let mut host = calling(&["read"]);
    host.send(Inbound::Compact);
    host.finish("ok");
    for _ in 0..2 {
        assert!(host.is_summarising());
        host.send(Inbound::Cancel);
        assert!(
            host.request.is_none() && host.inbox.is_empty() && host.engine.status() == Status::Idle
        );
        host.send(Inbound::Compact);
    }
    assert_eq!((host.ending(), causes(&host)), ((EndReason::Cancelled, ""), vec![]));
}

#[test]
fn an_empty_session_has_nothing_to_compact() {
    let mut host = TestHost::new(Api::Messages);
    host.send(Inbound::Compact);
    assert!(
        matches!(&host.journal[1].entry, Entry::CompactionFailed { error } if error.code == "nothing_to_compact")
    );
    assert!(host.request.is_none() && host.inbox.is_empty());
}

#[test]
fn reported_usage_is_preferred_to_the_estimate() {
    for (estimated, reported, compacts) in [(9000, 3000, false), (10, 9000, true), (9000, 5, true)]
    {
        let mut host =
            TestHost::with(model(Api::Messages), |settings| settings.context_window = Some(10_000));
        host.say(&filler(estimated));
        host.reply(calls(&["read"]).usage(Usage {
            input: reported,
            output: 1,
            ..Usage::default()
        }));
        host.finish("ok");
        assert_eq!(host.is_summarising(), compacts, "{estimated} estimated, {reported} reported");
    }
}

#[test]
fn an_output_limit_as_large_as_the_window_is_clamped() {
    let mut model = model(Api::Chat);
    (model.facts.context_window, model.facts.max_output) = (131_072, 131_072);
    let mut host = TestHost::with(model, |_| {});
    host.window = Some(131_072);
    host.say(&filler(7884));
    assert!((110_000..131_072 - 7884).contains(&host.sees().max_output.unwrap()));
}

#[test]
fn a_window_far_below_the_assumed_one_is_learned_from_the_overflow() {
    for (api, window) in Api::ALL.into_iter().flat_map(|api| [(api, 2048), (api, 8192)]) {
        let mut host = TestHost::new(api);
        host.window = Some(window);
        host.say("work");
        work(&mut host, 25, &ToolResult::text(filler(window as usize / 8)));
        let overflows = host.overflows;
        assert!(overflows > 0 && !causes(&host).is_empty());
        host.crash();
        host.say("more");
        work(&mut host, 15, &ToolResult::text(filler(window as usize / 8)));
        assert_eq!(host.overflows, overflows, "{api:?} forgot its window of {window}");
    }
}

#[test]
fn an_overflow_that_names_no_window_shrinks_the_summarisers_input_until_it_fits() {
    let overflow = || {
        Answer::refuse(Refusal::new(
            400,
            "context_length_exceeded",
            "This exceeds the context window.",
        ))
    };
    let mut host = TestHost::new(Api::Chat);
    host.say("go");
    host.reply(calls(&["read"]));
    host.finish(&filler(30_000));
    while host.is_summarising() || host.sees().input_tokens() > 2000 {
        host.reply(if host.sees().input_tokens() > 2000 {
            overflow()
        } else {
            Answer::text("A summary.")
        });
    }
    assert!(host.sees().mentions(SUMMARY_OPENING));
}

#[test]
fn a_provider_that_always_overflows_ends_the_turn() {
    for refuses_summaries in [false, true] {
        let mut host = calling(&["read"]);
        host.finish("ok");
        for _ in 0..20 {
            match &host.request {
                Some(_) if host.is_summarising() && !refuses_summaries => {
                    host.reply(Answer::text("A summary."))
                }
                Some(_) => host.reply(Answer::refuse(Refusal::overflow(
                    Api::Messages,
                    2_000_000,
                    0,
                    1_000_000,
                ))),
                None => {}
            }
        }
        assert_eq!(
            host.ending().1,
            if refuses_summaries { "compaction_failed" } else { "context_overflow" }
        );
        host.goes_on();
    }
}

#[test]
fn a_message_larger_than_the_window_fails_its_own_turn_only() {
    let mut host = TestHost::windowed(Api::Messages, 4000);
    host.chat("hello", "Hi.");
    host.say(&filler(9000));
    while host.request.is_some() {
        host.reply(Answer::text("A summary."));
    }
    assert_eq!(host.ending(), (EndReason::Error, "context_overflow"));
    host.goes_on();
}

#[test]
fn a_window_that_fills_during_a_reply_is_compacted_and_the_reply_continued() {
    let mut host = TestHost::new(Api::Messages);
    host.say("go");
    host.reply_edited(Answer::text("Half"), |reply| reply.stop = Stop::WindowFull);
    host.reply(Answer::text("A summary."));
    assert!(causes(&host) == [Cause::Overflow] && host.sees().asks("cut off"));
}

#[test]
fn many_small_images_are_compacted_before_a_provider_refuses_them() {
    let mut host = TestHost::new(Api::Messages);
    host.say("look at them all");
    work(
        &mut host,
        16,
        &ToolResult { images: vec![pixel(); 40], ..ToolResult::text("thumbnails") },
    );
    assert_eq!(causes(&host).first(), Some(&Cause::Size));
}

#[test]
fn a_switch_to_a_smaller_model_compacts_first() {
    let mut host = TestHost::new(Api::Messages);
    let small = model(Api::Chat).facts.context_window;
    host.chat(&filler(small as usize), "Noted.");
    host.window = Some(small.into());
    host.send(switch("next", Api::Chat));
    host.reply(Answer::text("A summary."));
    assert_eq!((host.sees().last_user_text(), host.overflows), ("next", 0));
}
