//! Messages, stops and limits.

use outboard_engine::{EndReason, Entry, Inbound, Input, Observation, Status, WhenBusy};
use outboard_models::{Effort, Stop, Usage};
use outboard_testkit::{Answer, Api};

use crate::host::{TestHost, calls, message, model, switch};

#[test]
fn a_step_with_one_call_takes_three_records() {
    let mut host = TestHost::new(Api::Messages);
    host.say("  Fix it.\n");
    assert_eq!(host.sees().user_texts(), ["  Fix it.\n"]);
    let before = host.journal.len();
    host.reply(calls(&["exec"]));
    host.wake();
    host.finish("fixed");
    assert_eq!(host.journal.len() - before, 3);
    assert_eq!((host.results(), host.sees().reasoning()), (vec!["fixed"], vec!["Let me see."]));
    host.reply(Answer::text("Fixed."));
    assert_eq!((host.ending(), host.engine.status()), ((EndReason::Done, ""), Status::Idle));
}

#[test]
fn steering_joins_the_turn_after_open_results_and_a_queued_message_gets_its_own() {
    let mut host = TestHost::new(Api::Messages);
    host.say("first");
    host.send(message("queued", WhenBusy::Queue));
    host.say("during the stream");
    host.reply(calls(&["write"]));
    host.say("during the call");
    host.finish("ok");
    host.reply(Answer::status(503));
    host.say("during the wait");
    host.wait();
    host.say("as it ends");
    host.reply(Answer::text("Done."));
    assert_eq!(
        host.sees().user_texts(),
        ["first", "during the stream", "during the call", "during the wait", "as it ends"]
    );
    assert_eq!(host.engine.turn(), 1);
    host.reply(Answer::text("Done again."));
    assert_eq!((host.engine.turn(), host.sees().last_user_text()), (2, "queued"));
}

#[test]
fn an_item_delivered_twice_counts_once() {
    let mut host = TestHost::new(Api::Chat);
    for text in ["taken at once", "still waiting"] {
        let item = host.store(message(text, WhenBusy::Steer));
        host.handle(Input::Inbox(item.clone()));
        host.handle(Input::Inbox(item));
    }
    host.reply(Answer::text("Yes."));
    assert_eq!(host.sees().user_texts(), ["taken at once", "still waiting"]);
}

#[test]
fn the_model_and_the_effort_change_only_between_turns() {
    let mut host = TestHost::new(Api::Messages);
    host.say("first");
    host.reply(calls(&["write"]));
    host.send(switch("second", Api::Responses));
    host.finish("ok");
    assert_eq!((host.sees().api, host.sees().user_texts()), (Api::Messages, vec!["first"]));
    host.reply(Answer::text("Done."));
    assert_eq!((host.sees().api, host.sees().reasoning().len()), (Api::Responses, 0));

    let (when_busy, effort) = (WhenBusy::Steer, Some(Effort::High));
    host.send(Inbound::Message {
        text: "third".into(),
        images: vec![],
        when_busy,
        model: None,
        effort,
    });
    host.reply(Answer::reasoning("Hmm.").and_text("Done."));
    assert_eq!((host.engine.turn(), host.sees().effort.as_deref()), (3, Some("high")));
    assert_eq!(host.sees().reasoning().len(), 1, "a change of effort alone keeps the reasoning");
}

#[test]
fn a_message_for_the_old_model_does_not_steer_a_turn_on_the_new_one() {
    let mut host = TestHost::new(Api::Messages);
    host.store(switch("for gemini", Api::Gemini));
    host.store(switch("for claude", Api::Messages));
    host.crash();
    assert_eq!((host.sees().api, host.sees().user_texts()), (Api::Gemini, vec!["for gemini"]));
    host.reply(Answer::text("Done."));
    assert_eq!((host.sees().api, host.sees().last_user_text()), (Api::Messages, "for claude"));
}

#[test]
fn blank_text_and_silent_tools_leave_a_conversation_that_is_accepted() {
    for api in Api::ALL {
        let mut host = TestHost::new(api);
        host.say("go");
        for blank in ["", "\n"] {
            host.reply(Answer::text(blank).and_call("write", serde_json::json!({})));
            host.finish("");
        }
        host.reply(Answer::text("Done."));
        host.goes_on();
    }
}

#[test]
fn empty_replies_are_nudged_and_then_end_the_turn() {
    for api in Api::ALL {
        let mut host = TestHost::new(api);
        host.say("go");
        host.reply(Answer::empty());
        assert!(host.sees().asks("Your reply was empty"));
        host.reply(Answer::reasoning("Only thoughts."));
        host.reply(Answer::text(" "));
        assert_eq!(host.ending(), (EndReason::Error, "empty_reply"));
        host.goes_on();
    }
}

#[test]
fn a_reply_that_is_cut_off_or_paused_is_continued_but_not_for_ever() {
    let mut host = TestHost::new(Api::Messages);
    host.say("write a book");
    host.reply_edited(Answer::text("Wait."), |reply| reply.stop = Stop::Pause);
    assert!(host.sees().asks("paused"));
    for _ in 0..2 {
        host.reply(Answer::text("Once upon").length());
        assert!(host.sees().asks("cut off"));
    }
    host.reply(Answer::text("a time").length());
    assert_eq!(host.ending(), (EndReason::Error, "output_limit"));
    host.goes_on();
}

#[test]
fn a_refusal_runs_none_of_its_calls() {
    let mut host = TestHost::new(Api::Messages);
    host.say("go");
    host.reply(calls(&["write"]).filtered());
    assert_eq!((host.ending(), host.running()), ((EndReason::Error, "refused"), vec![]));
    host.goes_on();
}

#[test]
fn the_step_limit_ends_a_turn_once_its_calls_have_results() {
    let mut host = TestHost::with(model(Api::Gemini), |settings| settings.steps_per_turn = 2);
    host.say("go");
    for _ in 0..2 {
        host.reply(calls(&["read"]));
        host.finish("the same again");
    }
    assert_eq!(host.ending(), (EndReason::Limit, "step_limit"));
    host.say("go on");
    host.reply(calls(&["read"]));
    host.finish("at last");
    host.reply(Answer::text("An answer on the last step is no failure."));
    assert_eq!(host.ending(), (EndReason::Done, ""));
}

#[test]
fn the_budget_counts_subagents_and_tools_and_can_be_raised() {
    let mut host = TestHost::new(Api::Messages);
    host.say("go");
    host.reply(calls(&["read"]));
    let own = host.engine.usage().cost;
    assert!(own > 0);
    host.configure(|settings| settings.budget = Some(own + 100));
    host.engine.set_spent_elsewhere(60);
    host.handle(Input::Observed(Observation::ModelUsed {
        model: "a/b".into(),
        usage: Usage::default(),
        cost: Some(40),
        purpose: None,
        prompt: None,
    }));
    host.finish("ok");
    assert_eq!(host.ending(), (EndReason::Limit, "cost_limit"));

    host.say("please");
    assert_eq!(
        (host.ending(), host.count(|entry| matches!(entry, Entry::Replied { .. }))),
        ((EndReason::Limit, "cost_limit"), 1)
    );
    host.send(Inbound::Compact);
    assert!(host.request.is_none() && host.inbox.is_empty());
    host.configure(|settings| settings.budget = None);
    host.goes_on();
}

#[test]
fn tools_join_before_a_turn_and_the_reasoning_that_was_signed_without_them_is_left_out() {
    for api in Api::ALL {
        let mut host = TestHost::new(api);
        host.chat("one", "One.");
        host.configure(|settings| settings.finds_tools = true);
        host.say("two");
        assert!(host.request.is_none() && host.engine.status() == outboard_engine::Status::Running);
        let late =
            outboard_models::ToolSpec { name: "late".into(), ..host.engine.tools()[0].clone() };
        host.handle(Input::ToolsFound(vec![late.clone()]));
        host.crash();
        assert_eq!(host.sees().tool_names().last(), Some(&"late"));
        host.reply(Answer::text("Two."));

        host.say("three");
        host.send(Inbound::Cancel);
        assert_eq!(host.ending(), (EndReason::Cancelled, ""));
        host.say("four");
        host.handle(Input::ToolsFound(vec![late]));
        assert_eq!(host.sees().last_user_text(), "four");
        assert_eq!(host.count(|entry| matches!(entry, Entry::ToolsChanged { .. })), 1);
    }
}
