//! A native host with no I/O, whose model is the stand-in's pure rules.

use std::collections::VecDeque;

use outboard_testkit::{Answer, Api, Script, Steps, rules};
use outboard_wasm::Instance;
use serde_json::{Value, json};

pub(crate) struct Host {
    pub(crate) instance: Instance,
    pub(crate) now: u64,
    pub(crate) lines: Vec<String>,
    /// The index in `lines` of the last snapshot.
    pub(crate) snapshot: usize,
    pub(crate) events: Vec<Value>,
    /// What is still to be carried out, each with the body that came with it.
    pub(crate) effects: VecDeque<(Value, Vec<u8>)>,
    /// The bodies of the requests that were answered.
    pub(crate) sent: Vec<String>,
    pub(crate) last: Value,
    api: Api,
    script: Steps,
}

/// The agent that `scenario.mjs` runs too, without its model.
pub(crate) fn agent() -> Value {
    let mut agent: Value = serde_json::from_str(include_str!("../js/agent.json")).unwrap();
    agent["providers"] = json!({"compat": {"base_url": "http://models.test/v1"}});
    agent
}

pub(crate) fn orders() -> Steps {
    let look_up = r#"{"order":17,"2":1.0,"1":"é🦀"}"#;
    Steps::new()
        .on("Where", [Answer::reasoning("Look.").and_raw_call("look_up", look_up), Answer::echo()])
        .on("Refund", [Answer::call("refund", json!({"order": 17})), Answer::echo()])
}

pub(crate) fn merged(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

impl Host {
    pub(crate) fn open(api: Api, script: Steps) -> Self {
        let mut host = Self {
            instance: Instance::default(),
            now: 1_800_000_000_000,
            lines: Vec::new(),
            snapshot: 0,
            events: Vec::new(),
            effects: VecDeque::new(),
            sent: Vec::new(),
            last: Value::Null,
            api,
            script,
        };
        let setup = json!({"model": api.model(), "instructions": "Be brief.", "effort": "low"});
        host.call("open", merged(agent(), setup));
        host
    }

    /// Crashes, and restores from the last snapshot on with these changes to the agent.
    pub(crate) fn restore(&mut self, changes: Value) -> Value {
        (self.instance, self.effects) = Default::default();
        let lines = self.lines[self.snapshot..].join("\n");
        self.try_call("restore", merged(agent(), changes), lines.as_bytes()).unwrap()
    }

    #[track_caller]
    pub(crate) fn call(&mut self, method: &str, params: Value) -> Value {
        self.try_call(method, params, b"").unwrap()
    }

    pub(crate) fn say(&mut self, method: &str, text: &str) -> &mut Self {
        self.call(method, json!({"text": text}));
        self
    }

    pub(crate) fn try_call(
        &mut self,
        method: &str,
        params: Value,
        payload: &[u8],
    ) -> Result<Value, Value> {
        let params = merged(json!({"session": "orders", "now": self.now}), params);
        let request = json!({"jsonrpc": "2.0", "id": 7, "method": method, "params": params});
        let response = self.instance.call(request.to_string().as_bytes(), payload);
        let mut json: Value = serde_json::from_slice(&response.json).unwrap();
        assert_eq!((&json["jsonrpc"], &json["id"]), (&json!("2.0"), &json!(7)));
        if json.get("error").is_some() {
            return Err(json["error"].take());
        }
        let result = json["result"].take();
        if result["commit"]["snapshot"] == true {
            self.snapshot = self.lines.len();
        }
        self.lines.extend(result["commit"]["line"].as_str().map(String::from));
        self.events.extend_from_slice(result["events"].as_array().unwrap());
        let effects = result["effects"].as_array().unwrap().iter();
        self.effects.extend(effects.map(|effect| (effect.clone(), response.body.concat())));
        self.last = result.clone();
        Ok(result)
    }

    /// Carries out the oldest effect. `false` if there is none.
    pub(crate) fn step(&mut self) -> bool {
        let Some((effect, body)) = self.effects.pop_front() else { return false };
        if effect["type"] == "run_tool" {
            let output = format!("{} is done: é🦀", effect["name"].as_str().unwrap());
            self.call("tool_result", json!({"call": effect["call"], "output": output}));
        } else if effect["type"] == "call_model" {
            self.answer(&effect, body);
        }
        true
    }

    pub(crate) fn run(&mut self) -> &mut Self {
        while self.step() {}
        self
    }

    fn answer(&mut self, effect: &Value, body: Vec<u8>) {
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let headers = effect["headers"].as_object().unwrap().iter();
        let mut headers: Vec<_> =
            headers.map(|(name, value)| (name.clone(), text(value))).collect();
        headers.push((text(&effect["key"]["header"]), text(&effect["key"]["prefix"]) + "a-key"));
        let path = format!("/{}", text(&effect["url"]).splitn(4, '/').last().unwrap());
        let mut conversation = rules::check(self.api, &path, &headers, &body).unwrap();
        let body = String::from_utf8(body).unwrap();
        conversation.attempt += self.sent.iter().filter(|earlier| **earlier == body).count();
        self.sent.push(body);

        let response = rules::respond(&conversation, &self.script.answer(&conversation));
        let request = json!({"request": effect["request"]});
        if response.status != 200 {
            let headers = Value::from_iter(response.headers.clone());
            let head = merged(request, json!({"status": response.status, "headers": headers}));
            self.try_call("model_refused", head, &response.body()).unwrap();
            return;
        }
        for piece in response.body().chunks(61) {
            self.try_call("model_data", request.clone(), piece).unwrap();
        }
        self.call("model_end", request);
    }

    /// One field of every event of a type.
    pub(crate) fn shown(&self, kind: &str, field: &str) -> Vec<&str> {
        let events = self.events.iter().filter(|event| event["type"] == kind);
        events.map(|event| event[field].as_str().unwrap()).collect()
    }
}
