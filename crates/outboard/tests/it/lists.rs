use outboard::{EndReason, NewSession, SessionFilter, SessionInfo, SessionsFollower, Timestamp};
use outboard_testkit::{Answer, Conversation};

use crate::test_env::*;

async fn until(follower: &mut SessionsFollower, holds: impl Fn(&[SessionInfo]) -> bool) {
    while !holds(&soon(follower.next()).await.unwrap().data) {}
}

#[tokio::test]
async fn a_failed_turn_is_shown_and_found_until_another_ends() {
    let script = |asked: &Conversation| match asked.mentions("again") {
        true => Answer::text("ok"),
        false => Answer::status(401),
    };
    let test = TestEnv::new(script).await;
    let (fresh, start) = (test.session(agent()).await, Timestamp::now());
    let session = test.session(agent()).await;
    let failure = session.ask("fail").await.unwrap_err();
    let last = session.info().await.unwrap().last_turn.unwrap();
    assert_eq!((last.turn, last.reason), (1, EndReason::Error));
    assert_eq!(last.error.unwrap().code, failure.code());
    assert_eq!(fresh.info().await.unwrap().last_turn, None);

    let ids = async |filter| -> Vec<String> {
        test.outboard.sessions(filter).await.unwrap().data.into_iter().map(|it| it.id).collect()
    };
    let failed = SessionFilter::default().last_turn(EndReason::Error);
    let fork = session.fork().await.unwrap();
    assert_eq!(ids(failed.clone()).await, [fork.id(), session.id()]);
    assert_eq!(ids(SessionFilter::default().created_after(start)).await, [fork.id(), session.id()]);
    session.ask("again").await.unwrap();
    assert_eq!(ids(failed).await, [fork.id()]);
    assert_eq!(ids(SessionFilter::default().last_turn(EndReason::Done)).await, [session.id()]);
}

#[tokio::test]
async fn a_followed_list_is_read_again_only_if_it_may_have_changed() {
    let test = TestEnv::new(Answer::text("ok")).await;
    let labelled = |user: &str| NewSession::new(agent()).metadata("user", user);
    let follow = async |user: &str| {
        test.outboard
            .follow_sessions(SessionFilter::default().metadata("user", user))
            .await
            .unwrap()
    };
    let mut others = Vec::new();
    for user in 0..20 {
        others.push(follow(&format!("other {user}")).await);
        others.push(follow("me").await);
    }
    let mut mine = follow("me").await;
    // The second change is seen in a later round than all that joining has caused.
    let session = test.outboard.session(labelled("me")).await.unwrap();
    until(&mut mine, |list| list.len() == 1).await;
    session.ask("one").await.unwrap();
    until(&mut mine, |list| list[0].last_turn.is_some()).await;

    let before = test.outboard.stats().list_rereads;
    session.delete().await.unwrap();
    until(&mut mine, <[_]>::is_empty).await;
    test.outboard.session(labelled("nobody")).await.unwrap();
    test.outboard.session(labelled("me")).await.unwrap();
    until(&mut mine, |list| list.len() == 1).await;
    let rereads = test.outboard.stats().list_rereads - before;
    assert!((2..10).contains(&rereads), "{rereads}");

    test.second().await.session(labelled("me")).await.unwrap();
    until(&mut mine, |list| list.len() == 2).await;
    test.outboard.close().await;
    assert_eq!(soon(mine.next()).await.unwrap_err().code(), "closing");
}
