//! Prompts that are refused for their size, in words that say nothing.

use outboard_engine::{EndReason, Entry, Inbound};
use outboard_testkit::{Answer, Api, Conversation, Refusal};

use crate::rig::{Rig, filler};

fn rejected() -> Answer {
    Answer::refuse(Refusal::new(400, "invalid_request", "rejected (E1042)"))
}

/// Answers until the session is at rest, with a crash before each answer. Returns how many requests it refused.
fn serve(rig: &mut Rig, refuses: impl Fn(&Conversation) -> bool) -> usize {
    let mut refused = 0;
    while rig.request.is_some() {
        rig.crash();
        let is_refused = refuses(rig.sees());
        refused += usize::from(is_refused);
        assert!(refused < 17, "it never gives up");
        rig.reply(if is_refused {
            rejected()
        } else {
            Answer::reasoning("Hm.").and_text("Noted.")
        });
        if matches!(rig.journal.last().unwrap().entry, Entry::Retrying { .. }) {
            rig.crash();
            rig.wait();
        }
    }
    refused
}

fn over_9000(request: &Conversation) -> bool {
    request.input_tokens() > 9000
}

fn long_session(api: Api, tokens: usize) -> Rig {
    let mut rig = Rig::new(api);
    (0..10).for_each(|_| rig.chat(&filler(tokens / 10), "Noted."));
    rig
}

fn compactions(rig: &Rig) -> usize {
    rig.count(|entry| matches!(entry, Entry::Compacted(_)))
}

#[test]
fn a_shorter_conversation_that_is_taken_is_kept_with_its_window() {
    for api in Api::ALL {
        let (mut rig, mut refused) = (Rig::new(api), 0);
        for _ in 0..30 {
            rig.say(&filler(1000));
            refused += serve(&mut rig, over_9000);
            assert_eq!(rig.ending(), (EndReason::Done, ""));
        }
        assert!(refused == 2 && compactions(&rig) > 2, "{api:?} was refused {refused} times");
    }
}

#[test]
fn a_session_far_past_the_window_takes_a_message_and_can_be_compacted() {
    for is_asked in [false, true] {
        let mut rig = long_session(Api::Messages, 80_000);
        if is_asked {
            rig.send(Inbound::Compact);
            serve(&mut rig, over_9000);
            assert_eq!(compactions(&rig), 1);
        }
        rig.say("next");
        assert_eq!(serve(&mut rig, over_9000) == 0, is_asked);
        assert_eq!((rig.ending(), compactions(&rig)), ((EndReason::Done, ""), 1));

        let costs = rig.journal.iter().filter_map(|record| match &record.entry {
            Entry::Replied { cost, .. }
            | Entry::Observed(outboard_engine::Observation::ModelUsed { cost, .. }) => *cost,
            Entry::Compacted(compaction) => compaction.cost,
            _ => None,
        });
        assert_eq!(rig.engine.usage().cost, costs.sum::<u64>());
    }
}

#[test]
fn a_refusal_that_size_does_not_explain_changes_nothing() {
    let refusers: [fn(&Conversation) -> bool; 2] = [|_| true, |asked| !asked.tools.is_empty()];
    for (refuses, pays) in refusers.into_iter().zip([false, true]) {
        let mut rig = long_session(Api::Messages, 20_000);
        rig.say("next");
        let (before, cost) = (rig.sees().clone(), rig.engine.usage().cost);
        serve(&mut rig, refuses);
        assert_eq!((rig.ending().1, compactions(&rig)), ("request_refused", 0));
        assert!(rig.last_error().ends_with("rejected (E1042)."), "{}", rig.last_error());
        assert_eq!(rig.engine.usage().cost > cost, pays);

        rig.say("again");
        assert!(rig.sees().extends(&before) && rig.sees().max_output == before.max_output);
    }
}

#[test]
fn a_chance_refusal_is_sent_again_as_it_was() {
    let mut rig = long_session(Api::Messages, 20_000);
    for _ in 0..2 {
        rig.say("next");
        let first = rig.request.as_ref().unwrap().body.clone();
        for failure in [Answer::status(529), rejected()] {
            rig.reply(failure);
            rig.wait();
        }
        assert!(rig.request.as_ref().unwrap().body == first);
        rig.reply(Answer::text("Noted."));
        assert_eq!((rig.ending(), compactions(&rig)), ((EndReason::Done, ""), 0));
    }
}

#[test]
fn a_short_conversation_gets_no_trial_and_a_huge_message_fails_only_its_own_turn() {
    let mut rig = Rig::new(Api::Chat);
    rig.chat("hello", "Hi.");
    rig.say(&filler(30_000));
    assert_eq!((serve(&mut rig, over_9000), rig.ending().1), (1, "request_refused"));
    rig.say("next");
    serve(&mut rig, over_9000);
    assert_eq!(rig.ending(), (EndReason::Done, ""));
}
