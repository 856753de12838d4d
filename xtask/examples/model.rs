//! Testkit's strict model stand-in as a program, for the tests of the Python and TypeScript clients.
//!
//! Its first line of output is `{"url", "env"}`. Then it answers each line of JSON on its input with
//! one line, and ends when the input does.
//!
//! | Command | Effect, or answer |
//! |---|---|
//! | `{"on": CUE, "replies": [REPLY]}` | Gives these replies, in order, after a user text that contains the cue |
//! | `{"reached": GATE}` | Answers once a reply is held at the gate |
//! | `{"open": GATE}` | Lets held replies go on, and later ones through |
//! | `{"report": true}` | `{"requests": [BODY], "refusals": [TEXT]}` |
//!
//! A reply is `{"echo": true}`, which repeats the latest tool results, `{"status": 400}`, or any of
//! `reasoning`, `text` and `calls: [{name, input}]`. With `hold: GATE` it stops midway at that gate.
//! With `cut: true` it breaks off midway, and with `after: [REPLY]` those attempts come first.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use anyhow::{Result, bail};
use outboard_testkit::{Answer, Conversation, Gate, ModelServer, Point, Script, Steps};
use serde_json::{Value, json};

fn main() -> Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let steps = Arc::new(Mutex::new(Steps::new()));
    let script = steps.clone();
    let model = runtime.block_on(ModelServer::start(move |conversation: &Conversation| {
        script.lock().expect("no script panics").answer(conversation)
    }));
    println!("{}", json!({"url": model.url(), "env": Value::from_iter(model.env())}));

    let mut gates = Gates::default();
    for line in std::io::stdin().lines() {
        let command: Value = serde_json::from_str(&line?)?;
        let mut answer = json!({});
        if let Some(cue) = command["on"].as_str() {
            let mut steps = steps.lock().expect("no script panics");
            *steps = steps.clone().on(cue, replies(&command["replies"], &mut gates));
        } else if let Some(name) = command["reached"].as_str() {
            runtime.block_on(gates.entry(name.into()).or_default().reached());
        } else if let Some(name) = command["open"].as_str() {
            gates.entry(name.into()).or_default().open();
        } else if command["report"] == true {
            answer["requests"] = model.requests().iter().map(|request| request.json()).collect();
            answer["refusals"] = model.refusals().iter().map(|it| format!("{it:?}")).collect();
        } else {
            bail!("unknown command: {command}");
        }
        println!("{answer}");
    }
    Ok(())
}

type Gates = HashMap<String, Gate>;

fn replies(list: &Value, gates: &mut Gates) -> Vec<Answer> {
    list.as_array().into_iter().flatten().map(|fields| reply(fields, gates)).collect()
}

fn reply(fields: &Value, gates: &mut Gates) -> Answer {
    let mut answer = match fields["status"].as_u64() {
        Some(status) => Answer::status(status as u16),
        None if fields["echo"] == true => Answer::echo(),
        None => Answer::default(),
    };
    if let Some(text) = fields["reasoning"].as_str() {
        answer = answer.and_reasoning(text);
    }
    if let Some(text) = fields["text"].as_str() {
        answer = answer.and_text(text);
    }
    for call in fields["calls"].as_array().into_iter().flatten() {
        answer = answer.and_call(call["name"].as_str().unwrap_or_default(), call["input"].clone());
    }
    if let Some(name) = fields["hold"].as_str() {
        answer = answer.hold(Point::Midway, gates.entry(name.into()).or_default());
    }
    if fields["cut"] == true {
        answer = answer.cut(Point::Midway);
    }
    answer.after(replies(&fields["after"], gates))
}
