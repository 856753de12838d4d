//! Compaction: when it runs, what it sends, what it keeps, and how it fails.

use outboard_engine::{
    Cause, Compaction, EndReason, Entry, Inbound, SUMMARY_OPENING, SUMMARY_REQUEST_OPENING, Status,
};
use outboard_models::{Stop, ToolResult};
use outboard_testkit::{Answer, Api, Refusal, Usage};

use crate::{
    notices::notice,
    rig::{Rig, calling, calls, filler, model, pixel, switch},
};

fn compactions(rig: &Rig) -> Vec<&Compaction> {
    let compacted = rig.journal.iter().map(|record| &record.entry);
    compacted
        .filter_map(|entry| {
            if let Entry::Compacted(compaction) = entry { Some(&**compaction) } else { None }
        })
        .collect()
}

fn causes(rig: &Rig) -> Vec<Cause> {
    compactions(rig).iter().map(|compaction| compaction.cause).collect()
}

/// Plays a model that makes `steps` calls, each of which returns `result`, and then finishes.
fn work(rig: &mut Rig, steps: usize, result: &ToolResult) {
    let mut done = 0;
    while rig.request.is_some() {
        if rig.is_summarising() {
            rig.reply(Answer::text(format!("Work goes on. {}", filler(100))));
        } else if done == steps {
            rig.reply(Answer::text("Done."));
        } else {
            rig.reply(calls(&["read"]));
        }
        if !rig.running.is_empty() {
            done += 1;
            rig.finish_with(result.clone());
        }
    }
    assert_eq!((rig.ending(), done), ((EndReason::Done, ""), steps), "{:?}", rig.journal.last());
}

#[test]
fn a_thousand_steps_in_a_small_window_finish_with_bounded_state() {
    let mut rig = Rig::windowed(Api::Messages, 20_000);
    rig.configure(|settings| settings.steps_per_turn = 2000);
    rig.say("work");
    work(&mut rig, 1000, &ToolResult::text(filler(600)));
    let sizes: Vec<_> = compactions(&rig)
        .iter()
        .map(|it| serde_json::to_string(&it.snapshot).unwrap().len())
        .collect();
    assert!((40..80).contains(&sizes.len()), "{} compactions", sizes.len());
    assert!(sizes.iter().all(|size| *size < sizes[0] + 500), "{sizes:?}");
    assert_eq!(rig.overflows, 0);
}

#[test]
fn a_summary_request_extends_the_cached_conversation_and_is_paid_for() {
    for api in Api::ALL {
        let mut rig = Rig::new(api);
        rig.say("hello");
        let step = rig.sees().clone();
        rig.reply(Answer::reasoning("Easy.").and_text("Hi."));
        let mut expected = rig.engine.usage().clone();
        rig.send(Inbound::Compact);
        assert!(
            rig.sees().extends(&step)
                && rig.sees().last_user_text().starts_with(SUMMARY_REQUEST_OPENING)
        );
        assert_eq!(rig.engine.status(), Status::Running);
        rig.crash();
        rig.reply(Answer::text("They said hello."));
        rig.crash();

        expected.usage += compactions(&rig)[0].usage;
        expected.cost += compactions(&rig)[0].cost.unwrap_or(0);
        assert!(compactions(&rig)[0].usage.output_tokens > 0);
        assert_eq!(
            (rig.engine.usage(), rig.engine.status(), rig.engine.turn()),
            (&expected, Status::Idle, 1)
        );
    }
}

#[test]
fn no_cut_parts_a_call_from_its_result_or_keeps_old_reasoning() {
    for (api, size) in Api::ALL.into_iter().cycle().zip((0..900).step_by(37)) {
        let mut rig = Rig::windowed(api, 6000);
        rig.chat(&filler(size), "Hi.");
        rig.say("go");
        rig.reply(calls(&["write"]));
        rig.send(Inbound::Compact);
        assert!(rig.request.is_none(), "not while a call is open");
        rig.finish(&filler(900 - size));
        rig.say("steer");
        rig.reply(Answer::text("first summary"));
        assert_eq!(
            (rig.sees().reasoning().len(), rig.results().len(), rig.sees().last_user_text()),
            (0, 1, "steer")
        );
        rig.reply(Answer::reasoning("New.").and_text("Done."));
        rig.say("more");
        assert_eq!(rig.sees().reasoning().len(), 1);
        rig.reply(Answer::text("Done."));
        rig.send(Inbound::Compact);
        rig.reply(Answer::text("second summary"));
        rig.say("again");
        assert!(rig.sees().mentions("second summary") && !rig.sees().mentions("first summary"));
    }
}

#[test]
fn results_that_burst_the_window_are_summarised_from_less_and_kept_in_part() {
    for api in Api::ALL {
        let mut rig = Rig::windowed(api, 4000);
        rig.chat(&format!("Never push. {}", filler(2600)), "Hi.");
        rig.say("go");
        rig.reply(calls(&["read", "read"]));
        rig.finish(&format!("head {}", filler(1500)));
        rig.finish(&format!("{} tail", filler(1500)));
        assert!(
            rig.is_summarising()
                && rig.sees().mentions("Never push.")
                && rig.sees().tools.is_empty()
        );
        rig.reply(Answer::text("A summary."));
        assert!(
            rig.results()[0].starts_with("head") && rig.results()[1].contains("tail\n[Shortened")
        );
        assert_eq!(rig.overflows, 0);
    }
}

#[test]
fn a_tool_call_or_a_blank_is_no_summary() {
    let mut rig = Rig::new(Api::Messages);
    rig.chat("hello", "Hi.");
    let before = rig.engine.usage().cost;
    rig.send(Inbound::Compact);
    rig.reply(Answer::text("Let me look.").and_call("read", serde_json::json!({})));
    assert!(
        rig.running.is_empty() && rig.sees().tools.is_empty() && rig.engine.usage().cost > before
    );
    rig.reply(Answer::text("\n"));
    rig.reply(Answer::empty());
    assert!(
        matches!(&rig.journal.last().unwrap().entry, Entry::CompactionFailed { error } if error.code == "compaction_failed")
    );
    rig.say("next");
    assert_eq!(rig.sees().user_texts(), ["hello", "next"]);
}

#[test]
fn a_summary_that_is_cut_off_is_asked_for_once_more() {
    let mut rig = Rig::new(Api::Messages);
    rig.chat("hello", "Hi.");
    rig.send(Inbound::Compact);
    rig.reply(Answer::text("## Go").length());
    rig.reply(Answer::text("## Goal: most of it").length());
    assert_eq!(compactions(&rig)[0].summary, "## Goal: most of it");
}

#[test]
fn instructions_that_nearly_fill_the_window_do_not_cause_a_compaction_at_every_step() {
    for (instructions, real_window) in [(6200, Some(8000)), (9000, None)] {
        let mut rig = Rig::windowed(Api::Messages, 8000);
        rig.window = real_window;
        rig.handle(notice("rules", &filler(instructions), true));
        rig.say("work");
        work(&mut rig, 30, &ToolResult::text(filler(30)));
        assert!((1..10).contains(&causes(&rig).len()), "{:?}", causes(&rig));
    }
}

#[test]
fn a_needed_compaction_that_fails_ends_the_turn_and_is_tried_again_in_the_next() {
    let mut rig = calling(&["read"]);
    rig.configure(|settings| (settings.context_window, settings.retry_seconds) = (Some(2000), 1));
    rig.finish(&filler(2000));
    rig.reply(Answer::status(503).header("retry-after", 1));
    rig.wait();
    rig.reply(Answer::status(503));
    assert_eq!(rig.ending(), (EndReason::Error, "compaction_failed"));
    rig.goes_on();
    assert_eq!(causes(&rig), [Cause::Window]);
}

#[test]
fn a_cancel_stops_a_compaction_in_a_turn_and_between_turns() {
    let mut rig = calling(&["read"]);
    rig.send(Inbound::Compact);
    rig.finish("ok");
    for _ in 0..2 {
        assert!(rig.is_summarising());
        rig.send(Inbound::Cancel);
        assert!(
            rig.request.is_none() && rig.inbox.is_empty() && rig.engine.status() == Status::Idle
        );
        rig.send(Inbound::Compact);
    }
    assert_eq!((rig.ending(), causes(&rig)), ((EndReason::Cancelled, ""), vec![]));
}

#[test]
fn an_empty_session_has_nothing_to_compact() {
    let mut rig = Rig::new(Api::Messages);
    rig.send(Inbound::Compact);
    assert!(
        matches!(&rig.journal[1].entry, Entry::CompactionFailed { error } if error.code == "nothing_to_compact")
    );
    assert!(rig.request.is_none() && rig.inbox.is_empty());
}

#[test]
fn reported_usage_is_preferred_to_the_estimate() {
    for (estimated, reported, compacts) in [(9000, 3000, false), (10, 9000, true), (9000, 5, true)]
    {
        let mut rig =
            Rig::with(model(Api::Messages), |settings| settings.context_window = Some(10_000));
        rig.say(&filler(estimated));
        rig.reply(calls(&["read"]).usage(Usage { input: reported, output: 1, ..Usage::default() }));
        rig.finish("ok");
        assert_eq!(rig.is_summarising(), compacts, "{estimated} estimated, {reported} reported");
    }
}

#[test]
fn an_output_limit_as_large_as_the_window_is_clamped() {
    let mut model = model(Api::Chat);
    (model.facts.context_window, model.facts.max_output) = (131_072, 131_072);
    let mut rig = Rig::with(model, |_| {});
    rig.window = Some(131_072);
    rig.say(&filler(7884));
    assert!((110_000..131_072 - 7884).contains(&rig.sees().max_output.unwrap()));
}

#[test]
fn a_window_far_below_the_assumed_one_is_learned_from_the_overflow() {
    for (api, window) in Api::ALL.into_iter().flat_map(|api| [(api, 2048), (api, 8192)]) {
        let mut rig = Rig::new(api);
        rig.window = Some(window);
        rig.say("work");
        work(&mut rig, 25, &ToolResult::text(filler(window as usize / 8)));
        let overflows = rig.overflows;
        assert!(overflows > 0 && !causes(&rig).is_empty());
        rig.crash();
        rig.say("more");
        work(&mut rig, 15, &ToolResult::text(filler(window as usize / 8)));
        assert_eq!(rig.overflows, overflows, "{api:?} forgot its window of {window}");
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
    let mut rig = Rig::new(Api::Chat);
    rig.say("go");
    rig.reply(calls(&["read"]));
    rig.finish(&filler(30_000));
    while rig.is_summarising() || rig.sees().input_tokens() > 2000 {
        rig.reply(if rig.sees().input_tokens() > 2000 {
            overflow()
        } else {
            Answer::text("A summary.")
        });
    }
    assert!(rig.sees().mentions(SUMMARY_OPENING));
}

#[test]
fn a_provider_that_always_overflows_ends_the_turn() {
    for refuses_summaries in [false, true] {
        let mut rig = calling(&["read"]);
        rig.finish("ok");
        for _ in 0..20 {
            match &rig.request {
                Some(_) if rig.is_summarising() && !refuses_summaries => {
                    rig.reply(Answer::text("A summary."))
                }
                Some(_) => rig.reply(Answer::refuse(Refusal::overflow(
                    Api::Messages,
                    2_000_000,
                    0,
                    1_000_000,
                ))),
                None => {}
            }
        }
        assert_eq!(
            rig.ending().1,
            if refuses_summaries { "compaction_failed" } else { "context_overflow" }
        );
        rig.goes_on();
    }
}

#[test]
fn a_message_larger_than_the_window_fails_its_own_turn_only() {
    let mut rig = Rig::windowed(Api::Messages, 4000);
    rig.chat("hello", "Hi.");
    rig.say(&filler(9000));
    while rig.request.is_some() {
        rig.reply(Answer::text("A summary."));
    }
    assert_eq!(rig.ending(), (EndReason::Error, "context_overflow"));
    rig.goes_on();
}

#[test]
fn a_window_that_fills_during_a_reply_is_compacted_and_the_reply_continued() {
    let mut rig = Rig::new(Api::Messages);
    rig.say("go");
    rig.reply_edited(Answer::text("Half"), |reply| reply.stop = Stop::WindowFull);
    rig.reply(Answer::text("A summary."));
    assert!(causes(&rig) == [Cause::Overflow] && rig.sees().asks("cut off"));
}

#[test]
fn many_small_images_are_compacted_before_a_provider_refuses_them() {
    let mut rig = Rig::new(Api::Messages);
    rig.say("look at them all");
    work(&mut rig, 16, &ToolResult { images: vec![pixel(); 40], ..ToolResult::text("thumbnails") });
    assert_eq!(causes(&rig).first(), Some(&Cause::Size));
}

#[test]
fn a_switch_to_a_smaller_model_compacts_first() {
    let mut rig = Rig::new(Api::Messages);
    let small = model(Api::Chat).facts.context_window;
    rig.chat(&filler(small as usize), "Noted.");
    rig.window = Some(small.into());
    rig.send(switch("next", Api::Chat));
    rig.reply(Answer::text("A summary."));
    assert_eq!((rig.sees().last_user_text(), rig.overflows), ("next", 0));
}
