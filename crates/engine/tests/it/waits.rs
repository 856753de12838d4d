//! Waiting out a provider's trouble.

use outboard_engine::{EndReason, Entry, Hold, Inbound, Input};
use outboard_models::Failure;
use outboard_testkit::{Answer, Api};

use crate::rig::{Rig, calls, model};

const SECOND: u64 = 1_000_000;

fn asking(retry_seconds: u32) -> Rig {
    let mut rig = Rig::with(model(Api::Messages), |it| it.retry_seconds = retry_seconds);
    rig.say("go");
    rig
}

fn delays(rig: &Rig) -> Vec<u64> {
    let delay = |entry: &Entry| {
        if let Entry::Retrying { delay_ms, .. } = entry { Some(*delay_ms) } else { None }
    };
    rig.journal.iter().filter_map(|record| delay(&record.entry)).collect()
}

/// Fails every attempt, and returns the seconds until the turn ends.
fn outlast(rig: &mut Rig, mut fail: impl FnMut(&mut Rig)) -> u64 {
    let began = rig.now.0;
    fail(rig);
    while rig.engine.deadline().is_some() {
        rig.wait();
        fail(rig);
    }
    assert_eq!(rig.ending().0, EndReason::Error);
    (rig.now.0 - began) / SECOND
}

fn hold(rig: &mut Rig, trouble: Option<Failure>) {
    let request = rig.request.as_ref().unwrap().id;
    rig.handle(Input::ModelHeld { request, hold: trouble.map(Hold::Trouble) });
}

fn down() -> Failure {
    Failure::transport("It is down.")
}

#[test]
fn waits_grow_differ_between_sessions_and_last_half_an_hour() {
    let run = |session: &str| {
        let mut rig = Rig::with(model(Api::Messages), |settings| settings.session = session.into());
        rig.say("go");
        assert_eq!(outlast(&mut rig, |rig| rig.reply(Answer::status(529))), 1800);
        assert!(rig.last_error().contains("`limits.retry_seconds` is 1800"));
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
fn a_retry_after_that_fits_is_honoured_with_jitter_and_a_reply_renews_the_time() {
    let mut rig = asking(1800);
    for _ in 0..3 {
        rig.reply(Answer::status(429).header("retry-after", 1200));
        rig.wait();
        rig.reply(calls(&["read"]));
        rig.finish("ok");
    }
    let waits = delays(&rig);
    assert!(waits.iter().all(|wait| (1_200_000..=1_205_000).contains(wait)), "{waits:?}");
    assert_ne!(waits[0], waits[1]);

    assert_eq!(
        outlast(&mut rig, |it| it.reply(Answer::status(429).header("retry-after", 1000))) / 10,
        100
    );
    assert!(
        rig.last_error().contains("a wait of 1000 seconds, and only 79"),
        "{}",
        rig.last_error()
    );
}

#[test]
fn a_short_retry_after_does_not_fill_the_journal() {
    let mut rig = asking(1800);
    outlast(&mut rig, |rig| rig.reply(Answer::status(429).header("retry-after", 1)));
    assert!(rig.journal.len() < 160, "{} records", rig.journal.len());
}

#[test]
fn what_waiting_cannot_cure_ends_the_turn_at_once() {
    for (retry_seconds, answer) in [
        (1800, Answer::status(401)),
        (1800, Answer::quota_exhausted()),
        (1800, Answer::status(429).header("retry-after", "1e30")),
        (0, Answer::status(503)),
    ] {
        let mut rig = asking(retry_seconds);
        rig.reply(answer);
        assert_eq!((rig.ending().0, delays(&rig)), (EndReason::Error, vec![]));
        rig.goes_on();
    }
}

#[test]
fn a_restart_neither_uses_up_the_time_nor_renews_it() {
    let mut rig = asking(60);
    rig.reply(Answer::status(503).header("retry-after", 8));
    rig.crash();
    assert!(rig.request.is_none(), "the wait is kept");
    rig.wait();
    hold(&mut rig, Some(down()));
    rig.now.0 += 30 * SECOND;
    hold(&mut rig, Some(down()));
    rig.now.0 += 86_400 * SECOND;
    rig.crash();
    assert!((19..=22).contains(&outlast(&mut rig, |rig| rig.reply(Answer::status(503)))));
}

#[test]
fn replies_that_break_are_paid_for_eight_times_over_more_than_five_minutes() {
    let mut rig = asking(1800);
    let seconds = outlast(&mut rig, |rig| {
        rig.crash();
        rig.fail(down().in_reply(true));
    });
    assert_eq!(delays(&rig).len(), 7);
    assert!((300..420).contains(&seconds) && rig.last_error().contains("8 replies broke off"));
}

#[test]
fn a_provider_that_never_answered_is_given_up_within_a_minute() {
    for seconds_to_fail in [0, 5, 14, 20, 50] {
        let mut rig = asking(1800);
        let seconds = outlast(&mut rig, |rig| {
            rig.now.0 += seconds_to_fail * SECOND;
            rig.fail(down().never_answered());
        });
        assert!((30..=50).contains(&seconds), "{seconds} s");
        assert!(rig.last_error().contains("base URL"));
    }
}

#[test]
fn a_held_request_is_given_up_in_time_but_never_once_it_is_sent() {
    let mut rig = asking(60);
    hold(&mut rig, Some(down()));
    hold(&mut rig, None);
    assert_eq!(rig.engine.deadline(), None);
    rig.now.0 += 600 * SECOND;
    rig.handle(Input::Tick);
    rig.reply(calls(&["read"]));
    rig.finish("ok");

    hold(&mut rig, Some(down()));
    let began = rig.now.0;
    rig.wait();
    assert_eq!((rig.ending().1, (rig.now.0 - began) / SECOND), ("connection_failed", 60));
    assert!(rig.request.is_none());
}

#[test]
fn a_wait_for_a_free_place_uses_none_of_the_time() {
    let mut rig = asking(60);
    hold(&mut rig, Some(down()));
    rig.now.0 += 20 * SECOND;
    let request = rig.request.as_ref().unwrap().id;
    rig.handle(Input::ModelHeld { request, hold: Some(Hold::Busy(down().into())) });
    assert_eq!(rig.engine.deadline(), None);
    rig.now.0 += 3600 * SECOND;
    hold(&mut rig, None);
    assert_eq!(outlast(&mut rig, |rig| rig.reply(Answer::status(503))), 40);
}

#[test]
fn a_cancel_ends_a_wait_at_once() {
    let waits: [fn(&mut Rig); 2] = [
        |rig| rig.reply(Answer::status(429).header("retry-after", 600)),
        |rig| hold(rig, Some(down())),
    ];
    for wait in waits {
        let mut rig = asking(1800);
        wait(&mut rig);
        rig.send(Inbound::Cancel);
        assert_eq!((rig.ending().0, rig.engine.deadline()), (EndReason::Cancelled, None));
        rig.goes_on();
    }
}
