//! Messages, stops and limits.

use outboard_engine::{EndReason, Entry, Inbound, Input, Observation, Status, WhenBusy};
use outboard_models::{Effort, Stop, Usage};
use outboard_testkit::{Answer, Api};

use crate::rig::{Rig, calls, message, model, switch};

#[test]
fn a_step_with_one_call_takes_three_records() {
    let mut rig = Rig::new(Api::Messages);
    rig.say("  Fix it.\n");
    assert_eq!(rig.sees().user_texts(), ["  Fix it.\n"]);
    let before = rig.journal.len();
    rig.reply(calls(&["exec"]));
    rig.wake();
    rig.finish("fixed");
    assert_eq!(rig.journal.len() - before, 3);
    assert_eq!((rig.results(), rig.sees().reasoning()), (vec!["fixed"], vec!["Let me see."]));
    rig.reply(Answer::text("Fixed."));
    assert_eq!((rig.ending(), rig.engine.status()), ((EndReason::Done, ""), Status::Idle));
}

#[test]
fn steering_joins_the_turn_after_open_results_and_a_queued_message_gets_its_own() {
    let mut rig = Rig::new(Api::Messages);
    rig.say("first");
    rig.send(message("queued", WhenBusy::Queue));
    rig.say("during the stream");
    rig.reply(calls(&["write"]));
    rig.say("during the call");
    rig.finish("ok");
    rig.reply(Answer::status(503));
    rig.say("during the wait");
    rig.wait();
    rig.say("as it ends");
    rig.reply(Answer::text("Done."));
    assert_eq!(
        rig.sees().user_texts(),
        ["first", "during the stream", "during the call", "during the wait", "as it ends"]
    );
    assert_eq!(rig.engine.turn(), 1);
    rig.reply(Answer::text("Done again."));
    assert_eq!((rig.engine.turn(), rig.sees().last_user_text()), (2, "queued"));
}

#[test]
fn an_item_delivered_twice_counts_once() {
    let mut rig = Rig::new(Api::Chat);
    for text in ["taken at once", "still waiting"] {
        let item = rig.store(message(text, WhenBusy::Steer));
        rig.handle(Input::Inbox(item.clone()));
        rig.handle(Input::Inbox(item));
    }
    rig.reply(Answer::text("Yes."));
    assert_eq!(rig.sees().user_texts(), ["taken at once", "still waiting"]);
}

#[test]
fn the_model_and_the_effort_change_only_between_turns() {
    let mut rig = Rig::new(Api::Messages);
    rig.say("first");
    rig.reply(calls(&["write"]));
    rig.send(switch("second", Api::Responses));
    rig.finish("ok");
    assert_eq!((rig.sees().api, rig.sees().user_texts()), (Api::Messages, vec!["first"]));
    rig.reply(Answer::text("Done."));
    assert_eq!((rig.sees().api, rig.sees().reasoning().len()), (Api::Responses, 0));

    let (when_busy, effort) = (WhenBusy::Steer, Some(Effort::High));
    rig.send(Inbound::Message {
        text: "third".into(),
        images: vec![],
        when_busy,
        model: None,
        effort,
    });
    rig.reply(Answer::reasoning("Hmm.").and_text("Done."));
    assert_eq!((rig.engine.turn(), rig.sees().effort.as_deref()), (3, Some("high")));
    assert_eq!(rig.sees().reasoning().len(), 1, "a change of effort alone keeps the reasoning");
}

#[test]
fn a_message_for_the_old_model_does_not_steer_a_turn_on_the_new_one() {
    let mut rig = Rig::new(Api::Messages);
    rig.store(switch("for gemini", Api::Gemini));
    rig.store(switch("for claude", Api::Messages));
    rig.crash();
    assert_eq!((rig.sees().api, rig.sees().user_texts()), (Api::Gemini, vec!["for gemini"]));
    rig.reply(Answer::text("Done."));
    assert_eq!((rig.sees().api, rig.sees().last_user_text()), (Api::Messages, "for claude"));
}

#[test]
fn blank_text_and_silent_tools_leave_a_conversation_that_is_accepted() {
    for api in Api::ALL {
        let mut rig = Rig::new(api);
        rig.say("go");
        for blank in ["", "\n"] {
            rig.reply(Answer::text(blank).and_call("write", serde_json::json!({})));
            rig.finish("");
        }
        rig.reply(Answer::text("Done."));
        rig.goes_on();
    }
}

#[test]
fn empty_replies_are_nudged_and_then_end_the_turn() {
    for api in Api::ALL {
        let mut rig = Rig::new(api);
        rig.say("go");
        rig.reply(Answer::empty());
        assert!(rig.sees().asks("Your reply was empty"));
        rig.reply(Answer::reasoning("Only thoughts."));
        rig.reply(Answer::text(" "));
        assert_eq!(rig.ending(), (EndReason::Error, "empty_reply"));
        rig.goes_on();
    }
}

#[test]
fn a_reply_that_is_cut_off_or_paused_is_continued_but_not_for_ever() {
    let mut rig = Rig::new(Api::Messages);
    rig.say("write a book");
    rig.reply_edited(Answer::text("Wait."), |reply| reply.stop = Stop::Pause);
    assert!(rig.sees().asks("paused"));
    for _ in 0..2 {
        rig.reply(Answer::text("Once upon").length());
        assert!(rig.sees().asks("cut off"));
    }
    rig.reply(Answer::text("a time").length());
    assert_eq!(rig.ending(), (EndReason::Error, "output_limit"));
    rig.goes_on();
}

#[test]
fn a_refusal_runs_none_of_its_calls() {
    let mut rig = Rig::new(Api::Messages);
    rig.say("go");
    rig.reply(calls(&["write"]).filtered());
    assert_eq!((rig.ending(), rig.running()), ((EndReason::Error, "refused"), vec![]));
    rig.goes_on();
}

#[test]
fn the_step_limit_ends_a_turn_once_its_calls_have_results() {
    let mut rig = Rig::with(model(Api::Gemini), |settings| settings.steps_per_turn = 2);
    rig.say("go");
    for _ in 0..2 {
        rig.reply(calls(&["read"]));
        rig.finish("the same again");
    }
    assert_eq!(rig.ending(), (EndReason::Limit, "step_limit"));
    rig.say("go on");
    rig.reply(calls(&["read"]));
    rig.finish("at last");
    rig.reply(Answer::text("An answer on the last step is no failure."));
    assert_eq!(rig.ending(), (EndReason::Done, ""));
}

#[test]
fn the_budget_counts_subagents_and_tools_and_can_be_raised() {
    let mut rig = Rig::new(Api::Messages);
    rig.say("go");
    rig.reply(calls(&["read"]));
    let own = rig.engine.usage().cost;
    assert!(own > 0);
    rig.configure(|settings| settings.budget = Some(own + 100));
    rig.engine.set_spent_elsewhere(60);
    rig.handle(Input::Observed(Observation::ModelUsed {
        model: "a/b".into(),
        usage: Usage::default(),
        cost: Some(40),
        purpose: None,
        prompt: None,
    }));
    rig.finish("ok");
    assert_eq!(rig.ending(), (EndReason::Limit, "cost_limit"));

    rig.say("please");
    assert_eq!(
        (rig.ending(), rig.count(|entry| matches!(entry, Entry::Replied { .. }))),
        ((EndReason::Limit, "cost_limit"), 1)
    );
    rig.send(Inbound::Compact);
    assert!(rig.request.is_none() && rig.inbox.is_empty());
    rig.configure(|settings| settings.budget = None);
    rig.goes_on();
}

#[test]
fn tools_join_before_a_turn_and_the_reasoning_that_was_signed_without_them_is_left_out() {
    for api in Api::ALL {
        let mut rig = Rig::new(api);
        rig.chat("one", "One.");
        rig.configure(|settings| settings.finds_tools = true);
        rig.say("two");
        assert!(rig.request.is_none() && rig.engine.status() == outboard_engine::Status::Running);
        let late =
            outboard_models::ToolSpec { name: "late".into(), ..rig.engine.tools()[0].clone() };
        rig.handle(Input::ToolsFound(vec![late.clone()]));
        rig.crash();
        assert_eq!(rig.sees().tool_names().last(), Some(&"late"));
        rig.reply(Answer::text("Two."));

        rig.say("three");
        rig.send(Inbound::Cancel);
        assert_eq!(rig.ending(), (EndReason::Cancelled, ""));
        rig.say("four");
        rig.handle(Input::ToolsFound(vec![late]));
        assert_eq!(rig.sees().last_user_text(), "four");
        assert_eq!(rig.count(|entry| matches!(entry, Entry::ToolsChanged { .. })), 1);
    }
}
