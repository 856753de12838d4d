//! Random conversations through the encoder, the strict stand-in and the decoder.

use fastrand::Rng;
use outboard_models::{
    Delta, Effort, Image, Model, Reply, RequestOptions, ToolResult, ToolSpec, Transcript,
};
use outboard_testkit::{Answer, Conversation, rules};

use crate::helpers::{self, OPTIONS};

const MODELS: [&str; 12] = [
    helpers::CLAUDE,
    helpers::GPT,
    helpers::CHAT,
    helpers::GEMINI,
    "anthropic/claude-haiku-4-5",
    "anthropic/claude-sonnet-5-5",
    "anthropic/unlisted",
    "openai/gpt-6-luna",
    "openai/unlisted",
    "google/gemini-2.5-flash",
    "deepseek/deepseek-v4-pro",
    "openrouter/anthropic/claude-opus-5.5",
];
const TEXTS: [&str; 7] = [
    "",
    "\n",
    " \u{a0}",
    "Plain words.",
    "é🦀 \"quoted\" \\ \u{0}\u{2028}",
    "]},{",
    "data: [DONE]\n\n",
];

#[test]
fn any_history_is_accepted_extends_the_last_request_and_replays_to_the_same_bytes() {
    let mut replayed_reasoning = 0;
    for seed in 0..120 {
        println!("seed {seed}");
        let mut session = Session::new(seed);
        for _ in 0..16 {
            session.disturb();
            replayed_reasoning += session.step();
        }
    }
    assert!(replayed_reasoning > 500, "reasoning went back only {replayed_reasoning} times");
}

enum Push {
    User(&'static str, Vec<Image>),
    /// As a journal holds it.
    Reply(String),
    Results(Vec<ToolResult>),
}

struct Session {
    random: Rng,
    model: Model,
    system: &'static str,
    tools: Vec<ToolSpec>,
    pushes: Vec<Push>,
    live: Transcript,
    previous: Option<(Conversation, String)>,
    /// Requests that a slow connection has not let go of.
    held: Vec<outboard_models::Request>,
}

impl Session {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let tools = if random.u8(..6) == 0 {
            Vec::new()
        } else {
            vec![helpers::tool("exec"), helpers::tool("files.read")]
        };
        let (model, system) = (any_model(&mut random, &tools), any_text(&mut random));
        let live = Transcript::new(&model, system, &tools);
        let mut session = Self {
            random,
            model,
            system,
            tools,
            pushes: Vec::new(),
            live,
            previous: None,
            held: Vec::new(),
        };
        session.user();
        session
    }

    fn disturb(&mut self) {
        match self.random.u8(..12) {
            0 | 1 => self.user(),
            2 | 3 => {
                self.model = any_model(&mut self.random, &self.tools);
                (self.live, self.previous) = (self.replay(), None);
            }
            // A compaction that cuts anywhere.
            4 if self.random.bool() => {
                self.pushes.drain(..self.random.usize(..self.pushes.len()));
                for push in &mut self.pushes {
                    if let Push::Reply(json) = push {
                        let reply: Reply = serde_json::from_str(json).unwrap();
                        *json = serde_json::to_string(&reply.without_reasoning()).unwrap();
                    }
                }
                (self.live, self.previous) = (self.replay(), None);
                self.user();
            }
            _ => {}
        }
    }

    /// Returns how many blocks of reasoning the request carried.
    fn step(&mut self) -> usize {
        let effort = Effort::ALL.get(self.random.usize(..8)).copied();
        let options = RequestOptions {
            effort,
            max_output: [1, 1500, 500_000][self.random.usize(..3)],
            ..OPTIONS
        };
        let request = self.live.request(&options);
        assert_eq!(helpers::text(&request), helpers::text(&self.replay().request(&options)));
        assert!(request.body.len() <= 8);
        let seen = helpers::judge(&self.model, &request);
        let history = history_bytes(&self.live);
        if let Some((earlier, earlier_history)) = &self.previous {
            assert!(
                seen.extends(earlier) && history.starts_with(earlier_history),
                "{earlier_history}\n{history}"
            );
        }
        self.held.truncate(self.random.usize(..3));
        self.held.extend(self.random.bool().then_some(request));

        let stream = rules::respond(&seen, &any_answer(&mut self.random)).body();
        let (reply, deltas) =
            helpers::decode(&self.model, stream.chunks(self.random.usize(1..400)));
        let reasoning = seen.reasoning().len();
        self.previous = Some((seen, history));
        let reply = match reply {
            Ok(reply) => reply,
            Err(failure) => {
                assert!(failure.message.contains("MALFORMED_FUNCTION_CALL"), "{failure}");
                return reasoning;
            }
        };
        let said: String = deltas
            .iter()
            .map(|delta| if let Delta::Text(text) = delta { text } else { "" })
            .collect();
        assert_eq!(said, reply.text());
        self.push(Push::Reply(serde_json::to_string(&reply).unwrap()));
        // Now and then too few results, or too many.
        let count =
            if self.random.u8(..8) == 0 { self.random.usize(..4) } else { reply.calls().count() };
        let results = (0..count).map(|_| ToolResult {
            output: any_text(&mut self.random).into(),
            is_error: self.random.bool(),
            images: any_images(&mut self.random),
            attachments: Vec::new(),
        });
        let results = results.collect();
        self.push(Push::Results(results));
        if reply.calls().count() == 0 {
            self.user();
        }
        reasoning
    }

    fn user(&mut self) {
        let push = Push::User(any_text(&mut self.random), any_images(&mut self.random));
        self.push(push);
    }

    fn push(&mut self, push: Push) {
        let before = self.live.estimated_tokens();
        apply(&mut self.live, &push);
        assert!(self.live.estimated_tokens() >= before);
        self.pushes.push(push);
    }

    fn replay(&self) -> Transcript {
        let model: Model =
            serde_json::from_str(&serde_json::to_string(&self.model).unwrap()).unwrap();
        let mut transcript = Transcript::new(&model, self.system, &self.tools);
        self.pushes.iter().for_each(|push| apply(&mut transcript, push));
        transcript
    }
}

fn apply(transcript: &mut Transcript, push: &Push) {
    match push {
        Push::User(text, images) => transcript.push_user(text, images),
        Push::Reply(json) => transcript.push_reply(&serde_json::from_str(json).unwrap()),
        Push::Results(results) => transcript.push_results(&results.iter().collect::<Vec<_>>()),
    }
}

/// The body up to the end of its last message, without cache marks.
fn history_bytes(transcript: &Transcript) -> String {
    let mut request = transcript.request(&OPTIONS);
    request.body.pop();
    helpers::text(&request).replace(r#","cache_control":{"type":"ephemeral"}"#, "")
}

fn any_model(random: &mut Rng, tools: &[ToolSpec]) -> Model {
    // Claude over Chat Completions gains a tool with its first call if it has none, which is a change of prefix.
    let choices = MODELS.len() - usize::from(tools.is_empty());
    helpers::model(MODELS[random.usize(..choices)])
}

fn any_text(random: &mut Rng) -> &'static str {
    TEXTS[random.usize(..TEXTS.len())]
}

fn any_images(random: &mut Rng) -> Vec<Image> {
    (0..random.usize(..12).saturating_sub(9)).map(|_| helpers::picture()).collect()
}

fn any_answer(random: &mut Rng) -> Answer {
    const NAMES: [&str; 6] = ["exec", "exec", "exec", "no such.tool!", "", "9界"];
    const ARGUMENTS: [&str; 8] = [
        r#"{"b":1,"a":2}"#,
        "{}",
        "{ \"a\" :\n1.50 }",
        r#"{"é":"🦀"}"#,
        "",
        r#"{"command":"rm -r build/tm"#,
        "[1]",
        r#"{"a":"\ud800"}"#,
    ];
    let long_id = "x".repeat(70);
    let mut answer = Answer::empty();
    for _ in 0..random.usize(..5) {
        answer = match random.u8(..4) {
            0 => answer.and_reasoning(any_text(random)),
            1 => answer.and_text(any_text(random)),
            _ => {
                let call = answer.and_raw_call(
                    NAMES[random.usize(..NAMES.len())],
                    ARGUMENTS[random.usize(..ARGUMENTS.len())],
                );
                match ["", "call_0", "functions.exec:0", &long_id].get(random.usize(..10)) {
                    Some(id) => call.with_id(id),
                    None => call,
                }
            }
        };
    }
    match random.u8(..10) {
        0 => answer.length(),
        1 => answer.filtered(),
        _ => answer,
    }
}
