//! Retrying while a provider fails.

use outboard_engine::{EndReason, Entry, Hold, Inbound, Input};
use outboard_models::Failure;
use outboard_testkit::{Answer, Api};

use crate::host::{TestHost, calls, model};

const SECOND: u64 = 1_000_000;

fn asking(retry_seconds: u32) -> TestHost {
    let mut host = TestHost::with(model(Api::Messages), |it| it.retry_seconds = retry_seconds);
    host.say("go");
    host
}

fn delays(host: &TestHost) -> Vec<u64> {
    let delay = |entry: &Entry| {
        if let Entry::Retrying { delay_ms, .. } = entry { Some(*delay_ms) } else { None }
    };
    host.journal.iter().filter_map(|record| delay(&record.entry)).collect()
}

/// Fails every attempt, and returns the seconds until the turn ends.
fn outlast(host: &mut TestHost, mut fail: impl FnMut(&mut TestHost)) -> u64 {
    let began = host.now.0;
    fail(host);
    while host.engine.deadline().is_some() {
        host.wait();
        fail(host);
    }
    assert_eq!(host.ending().0, EndReason::Error);
    (host.now.0 - began) / SECOND
}

fn hold(host: &mut TestHost, failure: Option<Failure>) {
    let request = host.request.as_ref().unwrap().id;
    host.handle(Input::ModelHeld { request, hold: failure.map(Hold::ProviderFailing) });
}

fn down() -> Failure {
    Failure::transport("It is down.")
}

#[test]
fn waits_grow_differ_between_sessions_and_last_half_an_hour() {
    let run = |session: &str| {
        let mut host =
            TestHost::with(model(Api::Messages), |settings| settings.session = session.into());
        host.say("go");
        assert_eq!(outlast(&mut host, |host| host.reply(Answer::status(529))), 1800);
        assert!(host.last_error().contains("`limits.retry_seconds` is 1800"));
        host.goes_on();
        delays(&host)
    };
    let waits = run("one");
    for (wait, full) in waits.iter().zip([500, 1000, 2000, 4000, 8000, 16_000, 16_000]) {
        assert!((full * 3 / 4..=full).contains(wait), "{waits:?}");
    }
    assert_eq!(waits, run("one"));
    assert_ne!(waits, run("two"));
}

#[test]
fn a_retry_after_that_fits_is_honoured_with_jitter_and_a_reply_renews_the_time() {
    let mut host = asking(1800);
    for _ in 0..3 {
        host.reply(Answer::status(429).header("retry-after", 1200));
        host.wait();
        host.reply(calls(&["read"]));
        host.finish("ok");
    }
    let waits = delays(&host);
    assert!(waits.iter().all(|wait| (1_200_000..=1_205_000).contains(wait)), "{waits:?}");
    assert_ne!(waits[0], waits[1]);

    assert_eq!(
        outlast(&mut host, |it| it.reply(Answer::status(429).header("retry-after", 1000))) / 10,
        100
    );
    assert!(
        host.last_error().contains("a wait of 1000 seconds, and only 79"),
        "{}",
        host.last_error()
    );
}

#[test]
fn a_short_retry_after_does_not_fill_the_journal() {
    let mut host = asking(1800);
    outlast(&mut host, |host| host.reply(Answer::status(429).header("retry-after", 1)));
    assert!(host.journal.len() < 160, "{} records", host.journal.len());
}

#[test]
fn what_waiting_cannot_cure_ends_the_turn_at_once() {
    for (retry_seconds, answer) in [
        (1800, Answer::status(401)),
        (1800, Answer::quota_exhausted()),
        (1800, Answer::status(429).header("retry-after", "1e30")),
        (0, Answer::status(503)),
    ] {
        let mut host = asking(retry_seconds);
        host.reply(answer);
        assert_eq!((host.ending().0, delays(&host)), (EndReason::Error, vec![]));
        host.goes_on();
    }
}

#[test]
fn a_restart_neither_uses_up_the_time_nor_renews_it() {
    let mut host = asking(60);
    host.reply(Answer::status(503).header("retry-after", 8));
    host.crash();
    assert!(host.request.is_none(), "the wait is kept");
    host.wait();
    hold(&mut host, Some(down()));
    host.now.0 += 30 * SECOND;
    hold(&mut host, Some(down()));
    host.now.0 += 86_400 * SECOND;
    host.crash();
    assert!((19..=22).contains(&outlast(&mut host, |host| host.reply(Answer::status(503)))));
}

#[test]
fn replies_that_break_are_paid_for_eight_times_over_more_than_five_minutes() {
    let mut host = asking(1800);
    let seconds = outlast(&mut host, |host| {
        host.crash();
        host.fail(down().in_reply(true));
    });
    assert_eq!(delays(&host).len(), 7);
    assert!((300..420).contains(&seconds) && host.last_error().contains("8 replies broke off"));
}

#[test]
fn a_provider_that_never_answered_is_given_up_within_a_minute() {
    for seconds_to_fail in [0, 5, 14, 20, 50] {
        let mut host = asking(1800);
        let seconds = outlast(&mut host, |host| {
            host.now.0 += seconds_to_fail * SECOND;
            host.fail(down().never_answered());
        });
        assert!((30..=50).contains(&seconds), "{seconds} s");
        assert!(host.last_error().contains("base URL"));
    }
}

#[test]
fn a_held_request_is_given_up_in_time_but_never_once_it_is_sent() {
    let mut host = asking(60);
    hold(&mut host, Some(down()));
    hold(&mut host, None);
    assert_eq!(host.engine.deadline(), None);
    host.now.0 += 600 * SECOND;
    host.handle(Input::Tick);
    host.reply(calls(&["read"]));
    host.finish("ok");

    hold(&mut host, Some(down()));
    let began = host.now.0;
    host.wait();
    assert_eq!((host.ending().1, (host.now.0 - began) / SECOND), ("connection_failed", 60));
    assert!(host.request.is_none());
}

#[test]
fn a_wait_for_a_free_place_uses_none_of_the_time() {
    let mut host = asking(60);
    hold(&mut host, Some(down()));
    host.now.0 += 20 * SECOND;
    let request = host.request.as_ref().unwrap().id;
    host.handle(Input::ModelHeld { request, hold: Some(Hold::Busy(down().into())) });
    assert_eq!(host.engine.deadline(), None);
    host.now.0 += 3600 * SECOND;
    hold(&mut host, None);
    assert_eq!(outlast(&mut host, |host| host.reply(Answer::status(503))), 40);
}

#[test]
fn a_cancel_ends_a_wait_at_once() {
    let waits: [fn(&mut TestHost); 2] = [
        |host| host.reply(Answer::status(429).header("retry-after", 600)),
        |host| hold(host, Some(down())),
    ];
    for wait in waits {
        let mut host = asking(1800);
        wait(&mut host);
        host.send(Inbound::Cancel);
        assert_eq!((host.ending().0, host.engine.deadline()), (EndReason::Cancelled, None));
        host.goes_on();
    }
}
