//! Sessions whose loop is another harness's.

use outboard_engine::{
    Engine, HarnessEvent, InboxItem, Input, Observation, Record, Settings, Setup, Timestamp,
    WhenBusy,
};
use outboard_models::Usage;
use outboard_testkit::Api;
use serde_json::json;

use crate::host::{message, model};

fn turn(engine: &mut Engine, number: u64) -> Vec<Record> {
    let usage = Usage { output_tokens: 1, ..Usage::default() };
    let inputs = [
        Input::Inbox(InboxItem { id: number.to_string(), body: message("go", WhenBusy::Queue) }),
        Input::Observed(Observation::SandboxState { state: "awake".into() }),
        Input::Observed(Observation::ModelUsed {
            model: "a/b".into(),
            usage,
            cost: Some(1),
            purpose: None,
            prompt: None,
        }),
        Input::Supervised(HarnessEvent::Checkpoint(json!(number))),
        Input::Supervised(HarnessEvent::Ended(None)),
    ];
    inputs.into_iter().flat_map(|input| engine.handle(Timestamp(number), input).records).collect()
}

#[test]
fn a_long_session_goes_on_alike_from_the_short_end_of_its_journal() {
    let (system, model) = ("Mind the gap.".to_owned(), model(Api::Messages));
    let setup =
        Setup { system, tools: Default::default(), model, effort: None, notices: Vec::new() };
    let (mut live, created) = Engine::create_in(
        outboard_engine::Mode::Supervised,
        Timestamp(0),
        Settings::default(),
        setup,
    );
    let mut journal = created.records;
    for number in 1..=100 {
        let start = journal.iter().rposition(|it| it.entry.snapshot().is_some()).unwrap_or(0);
        assert!(journal.len() - start < 40);
        let stored: Vec<Record> = serde_json::from_value(json!(journal[start..])).unwrap();
        let mut loaded = Engine::load(Settings::default(), stored).unwrap();
        assert_eq!(
            (loaded.checkpoint(), loaded.usage(), loaded.system()),
            (live.checkpoint(), live.usage(), "Mind the gap.")
        );
        let records = turn(&mut live, number);
        assert_eq!(turn(&mut loaded, number), records);
        journal.extend(records);
    }
    assert!(journal.iter().filter(|it| it.entry.snapshot().is_some()).count() < 20);
}
