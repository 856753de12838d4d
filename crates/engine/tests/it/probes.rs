//! Prompts that are refused for their size, in words that say nothing.

use outboard_engine::{EndReason, Entry, Inbound};
use outboard_testkit::{Answer, Api, Conversation, Refusal};

use crate::host::{TestHost, filler};

fn rejected() -> Answer {
    Answer::refuse(Refusal::new(400, "invalid_request", "rejected (E1042)"))
}

/// Answers until the session is at rest, with a crash before each answer. Returns how many requests it refused.
fn serve(host: &mut TestHost, refuses: impl Fn(&Conversation) -> bool) -> usize {
    let mut refused = 0;
    while host.request.is_some() {
        host.crash();
        let is_refused = refuses(host.sees());
        refused += usize::from(is_refused);
        assert!(refused < 17, "it never gives up");
        host.reply(if is_refused {
            rejected()
        } else {
            Answer::reasoning("Hm.").and_text("Noted.")
        });
        if matches!(host.journal.last().unwrap().entry, Entry::Retrying { .. }) {
            host.crash();
            host.wait();
        }
    }
    refused
}

fn over_9000(request: &Conversation) -> bool {
    request.input_tokens() > 9000
}

fn long_session(api: Api, tokens: usize) -> TestHost {
    let mut host = TestHost::new(api);
    (0..10).for_each(|_| host.chat(&filler(tokens / 10), "Noted."));
    host
}

fn compactions(host: &TestHost) -> usize {
    host.count(|entry| matches!(entry, Entry::Compacted(_)))
}

#[test]
fn a_shorter_conversation_that_is_taken_is_kept_with_its_window() {
    for api in Api::ALL {
        let (mut host, mut refused) = (TestHost::new(api), 0);
        for _ in 0..30 {
            host.say(&filler(1000));
            refused += serve(&mut host, over_9000);
            assert_eq!(host.ending(), (EndReason::Done, ""));
        }
        assert!(refused == 2 && compactions(&host) > 2, "{api:?} was refused {refused} times");
    }
}

#[test]
fn a_session_far_past_the_window_takes_a_message_and_can_be_compacted() {
    for is_asked in [false, true] {
        let mut host = long_session(Api::Messages, 80_000);
        if is_asked {
            host.send(Inbound::Compact);
            serve(&mut host, over_9000);
            assert_eq!(compactions(&host), 1);
        }
        host.say("next");
        assert_eq!(serve(&mut host, over_9000) == 0, is_asked);
        assert_eq!((host.ending(), compactions(&host)), ((EndReason::Done, ""), 1));

        let costs = host.journal.iter().filter_map(|record| match &record.entry {
            Entry::Replied { cost, .. }
            | Entry::Observed(outboard_engine::Observation::ModelUsed { cost, .. }) => *cost,
            Entry::Compacted(compaction) => compaction.cost,
            _ => None,
        });
        assert_eq!(host.engine.usage().cost, costs.sum::<u64>());
    }
}

#[test]
fn a_refusal_that_size_does_not_explain_changes_nothing() {
    let refusers: [fn(&Conversation) -> bool; 2] = [|_| true, |asked| !asked.tools.is_empty()];
    for (refuses, pays) in refusers.into_iter().zip([false, true]) {
        let mut host = long_session(Api::Messages, 20_000);
        host.say("next");
        let (before, cost) = (host.sees().clone(), host.engine.usage().cost);
        serve(&mut host, refuses);
        assert_eq!((host.ending().1, compactions(&host)), ("request_refused", 0));
        assert!(host.last_error().ends_with("rejected (E1042)."), "{}", host.last_error());
        assert_eq!(host.engine.usage().cost > cost, pays);

        host.say("again");
        assert!(host.sees().extends(&before) && host.sees().max_output == before.max_output);
    }
}

#[test]
fn a_chance_refusal_is_sent_again_as_it_was() {
    let mut host = long_session(Api::Messages, 20_000);
    for _ in 0..2 {
        host.say("next");
        let first = host.request.as_ref().unwrap().body.clone();
        for failure in [Answer::status(529), rejected()] {
            host.reply(failure);
            host.wait();
        }
        assert!(host.request.as_ref().unwrap().body == first);
        host.reply(Answer::text("Noted."));
        assert_eq!((host.ending(), compactions(&host)), ((EndReason::Done, ""), 0));
    }
}

#[test]
fn a_short_conversation_gets_no_probe_and_a_huge_message_fails_only_its_own_turn() {
    let mut host = TestHost::new(Api::Chat);
    host.chat("hello", "Hi.");
    host.say(&filler(30_000));
    assert_eq!((serve(&mut host, over_9000), host.ending().1), (1, "request_refused"));
    host.say("next");
    serve(&mut host, over_9000);
    assert_eq!(host.ending(), (EndReason::Done, ""));
}
