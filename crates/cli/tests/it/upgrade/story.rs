//! What goes into a release's archives: a scene for each thing that a user can have stored.

use outboard_testkit::{Answer, Api, Client, Conversation, GitServer, ModelServer, Point};
use outboard_testkit::{Refusal, Repository, Script, Steps, supplied};
use serde_json::{Value, json};

use super::{Exchange, Expected, MCP_MARK, Sequel, say};
use crate::sandbox::PIXEL;
use crate::serve::until;
use crate::test_env::{TestEnv, exec};

pub(super) const CONFIG: &str = include_str!("outboard.toml");

const SUMMARY: &str = "A scripted summary.";

pub(super) fn script() -> impl Script {
    let work = format!(
        "echo two >> notes; ln -s notes link; echo {PIXEL} | base64 -d > pixel.png; echo kept > ~/kept; touch /tmp/lost"
    );
    let busy = Answer::status(503).header("retry-after-ms", 1);
    let list = || Answer::call("process_list", json!({}));
    let look_up = || Answer::call("look_up", json!({"order": 17}));
    let stall = || Answer::text("Half").stall(Point::Midway);
    let bash = |command: &str| Answer::call("Bash", json!({"command": command}));
    let steps = Steps::new()
        .on(
            "cue-work",
            [
                Answer::reasoning("A plan.")
                    .and_call("exec", json!({"command": work}))
                    .after([busy.clone()]),
                Answer::call("read_file", json!({"path": "pixel.png"})),
                Answer::call("spawn", json!({"command": "echo brief; exit 3"})),
                Answer::call("subagent", json!({"task": "cue-shell"})),
                Answer::text("Grüße, 世界 🦀"),
            ],
        )
        .on("cue-shell", [exec("echo plum$((6*7))")])
        .on("cue-think", [Answer::reasoning("A thought.").and_call("process_list", json!({}))])
        .on("cue-mcp", [Answer::call("own__exec", json!({"command": "echo pear$((6*7))"}))])
        .on("cue-error", [Answer::status(401)])
        .on("cue-limit", [list(), list(), list()])
        .on("cue-stall", [stall()])
        .on("cue-ask", [exec("echo yes"), exec("echo no"), look_up(), exec("echo fig$((6*7))")])
        .on("cue-client", [look_up()])
        .on("cue-delegate", [Answer::call("subagent", json!({"task": "cue-shell"}))])
        .on("cue-long", [exec("echo x >> runs; sleep 600")])
        .on("cue-busy", [Answer::text("At last.").after([busy.clone()])])
        .on("cue-claude", [bash("echo hello").after([busy])])
        .on(
            "cue-crash",
            [bash("mkdir once && kill -9 $(grep -lsx claude /proc/[0-9]*/comm | cut -d/ -f3)")],
        )
        .on("was restarted", [])
        .on("cue-codex", [Answer::call("exec_command", json!({"cmd": "echo hello"}))]);
    move |asked: &Conversation| {
        if asked.is_summary_request() && !asked.tools.is_empty() {
            list()
        } else if asked.asks("cue-image") && !asked.images().is_empty() {
            Answer::refuse(Refusal::new(400, "invalid_request", "Could not process image"))
        } else if asked.asks("cue-overflow") && !asked.mentions(SUMMARY) {
            Answer::refuse(Refusal::overflow(asked.api, 300_000, 0, 200_000))
        } else if asked.asks("cue-unexplained") && !asked.mentions(SUMMARY) {
            Answer::refuse(Refusal::new(400, "invalid_request", "Rejected"))
        } else {
            steps.answer(asked)
        }
    }
}

pub(super) struct Story<'a> {
    server: &'a Client,
    model: &'a ModelServer,
    env: &'a TestEnv,
    expected: Expected,
}

impl<'a> Story<'a> {
    /// Returns all but what the server shows at the end.
    pub(super) async fn tell(server: &'a Client, env: &'a TestEnv) -> Expected {
        let mut story = Self { server, model: &env.model, env, expected: Expected::default() };
        story.work_on_a_repository().await;
        story.providers_and_tools().await;
        story.troubles().await;
        story.a_queue_for_the_model().await;
        story.a_refusal_in_unknown_words().await;
        story.waiting_calls().await;
        story.other_harnesses().await;
        story.a_sandbox_alone().await;
        story.interrupted_turns().await;
        story.expected
    }

    async fn work_on_a_repository(&mut self) {
        let git = GitServer::start(Some("repo-token"));
        let repository = Repository::with_files([("notes", "one\n"), ("AGENTS.md", "Use tabs.\n")]);
        let repo = json!({"url": git.serve("project", &repository), "token": "repo-token"});
        let new = json!({"agent": "builder", "repo": repo, "title": "Work", "metadata": {"team": "blue"}});
        let session = &format!("/v1/sessions/{}", self.keyed("/v1/sessions", new).await);
        let message = json!({"text": "cue-work", "attachments": [{"data": PIXEL}]});
        self.keyed(&format!("{session}/messages"), message).await;
        self.until(session, "turn.ended").await;
        self.until(session, "process.exited").await;
        let fork = self.keyed(&format!("{session}/fork"), json!({})).await;
        let fork = &format!("/v1/sessions/{fork}");

        self.post(session, "compact", json!({})).await;
        self.until(session, "context.compacted").await;
        let change =
            json!({"text": "Another model.", "model": Api::Responses.model(), "effort": "low"});
        say(self.server, session, change).await;
        for session in [session, fork] {
            self.ask_later(
                Exchange { path: format!("{session}/diff"), ..Exchange::default() },
                &[],
            )
            .await;
            let command =
                "cat link ~/kept ~/setup; echo $SECRET; git log --format=%s; touch notes ~/new";
            self.run_later(&self.server.sandbox_of(session).await, command).await;
            self.sleep(session).await;
        }
        self.until(session, "warning").await;
        self.sequel(session, &[SUMMARY, "Use tabs.", "Sign your work.", "Another model."]);
        self.sequel(fork, &["cue-work", "A plan.", "Grüße, 世界 🦀", "Use tabs."]);
    }

    async fn providers_and_tools(&mut self) {
        for api in Api::ALL {
            let session = &self.turn(json!({"model": api.model()}), "cue-think").await;
            self.sequel(session, &[if api == Api::Messages { "A thought." } else { "cue-think" }]);
        }
        let session = &self.turn(json!({"mcp": ["own"], "tools": []}), "cue-mcp").await;
        self.sequel(session, &["pear42"]);
        let session = &self.server.create("/v1/sessions", json!({"mcp": ["late"]})).await;
        self.env.write(MCP_MARK, "");
        self.server.get("/v1/mcp").await.json(200);
        say(self.server, session, json!({"text": "Is it back?"})).await;
        self.sequel(session, &["The tools of late are available"]);
        let session =
            &self.start(json!({"limits": {"seconds_per_turn": 2}}), "cue-stall, in vain").await;
        self.server.event(session, json!({"reason": "limit"})).await;
        let session = &self.turn(json!({"sandbox": {"kind": "memory"}}), "cue-shell").await;
        self.sleep(session).await;
        self.sequel(session, &["plum42"]);
        let unused = &self.server.create("/v1/sessions", json!({})).await;
        self.sequel(unused, &[]);
    }

    async fn troubles(&mut self) {
        let new = json!({"limits": {"steps_per_turn": 2}});
        let session = &self.server.create("/v1/sessions", new).await;
        self.post(session, "compact", json!({})).await;
        self.until(session, "context.compaction_failed").await;
        for (message, reason) in [
            (json!({"text": "cue-error"}), "error"),
            (json!({"text": "cue-limit"}), "limit"),
            (json!({"text": "cue-image", "attachments": [{"data": PIXEL}]}), "done"),
            (json!({"text": "cue-overflow"}), "done"),
        ] {
            let ended = say(self.server, session, message).await;
            assert_eq!(ended["reason"], reason, "{ended}");
        }
        self.post(session, "messages", json!({"text": "cue-stall, until cancelled"})).await;
        self.model.wait_for_request(|asked| asked.asks("until cancelled")).await;
        self.post(session, "cancel", json!({})).await;
        self.server.event(session, json!({"reason": "cancelled"})).await;
        self.sequel(session, &[SUMMARY, "cancelled your last turn"]);
    }

    async fn a_queue_for_the_model(&mut self) {
        let narrow = json!({"model": "narrow/claude-sonnet-5-6"});
        let first = &self.start(narrow.clone(), "cue-stall, in front").await;
        self.model.wait_for_request(|asked| asked.asks("in front")).await;
        let second = &self.start(narrow.clone(), "cue-busy").await;
        self.until(second, "model.waiting").await;
        let third = &self.start(narrow, "cue-stall, behind").await;
        self.until(third, "model.waiting").await;
        self.post(first, "cancel", json!({})).await;
        // The second fails once, and then finds the third in its place.
        let failed = self.until(second, "model.retrying").await["seq"].as_u64().unwrap();
        self.server.event(second, json!({"type": "model.waiting", "seq": failed + 1})).await;
        self.post(third, "cancel", json!({})).await;
        for session in [first, second, third] {
            self.until(session, "turn.ended").await;
        }
    }

    async fn a_refusal_in_unknown_words(&mut self) {
        let session = &self.turn(json!({}), &"word ".repeat(2000)).await;
        let ended = say(self.server, session, json!({"text": "cue-unexplained"})).await;
        assert_eq!(ended["reason"], "done", "{ended}");
        self.sequel(session, &[SUMMARY]);
    }

    async fn waiting_calls(&mut self) {
        let tool = json!({"name": "look_up", "description": "Finds an order.", "input_schema": {"type": "object"}});
        let asking = json!({"approval": {"exec": "ask"}, "client_tools": [tool]});
        let approve = json!({"approve": true});

        let session = &self.start(asking.clone(), "cue-ask").await;
        let answers = [
            approve.clone(),
            json!({"approve": false, "reason": "No."}),
            json!({"output": "Sent."}),
        ];
        for (index, answer) in answers.into_iter().enumerate() {
            self.server.post(&self.waiting_call(session, index).await, answer).await.json(202);
        }
        let call = self.waiting_call(session, 3).await;
        self.sleep(session).await;
        let steering = json!({"text": "Steered.", "attachments": [{"data": PIXEL}]});
        let queued = json!({"text": "Queued.", "when_busy": "queue", "effort": "low"});
        self.post(session, "messages", steering).await;
        self.post(session, "messages", queued).await;
        self.post(session, "compact", json!({})).await;
        let sequel = self.sequel(session, &["Queued."]);
        sequel.call = Some((call, approve.clone()));
        sequel.awaited = vec![json!({"text": "Steered."}), json!({"text": "Queued."})];
        sequel.awaited.push(json!({"type": "context.compacted"}));

        let session = &self.start(asking.clone(), "cue-client").await;
        let call = self.waiting_call(session, 0).await;
        self.sequel(session, &["In transit."]).call =
            Some((call, json!({"output": "In transit."})));

        let session = &self.start(asking.clone(), "cue-delegate").await;
        let waiting = self.until(session, "subagent.waiting").await;
        let child = &format!("/v1/sessions/{}", waiting["child"].as_str().unwrap());
        let denial = json!({"approve": false});
        self.server.post(&self.waiting_call(child, 0).await, denial).await.json(202);
        self.until(session, "turn.ended").await;

        let session = &self.start(asking, "cue-delegate").await;
        let waiting = self.until(session, "subagent.waiting").await;
        let child = &format!("/v1/sessions/{}", waiting["child"].as_str().unwrap());
        let call = self.waiting_call(child, 0).await;
        self.server.poll(session, r#""status":"waiting""#).await;
        let sequel = self.sequel(session, &["cue-delegate"]);
        (sequel.call, sequel.awaited) =
            (Some((call, approve)), vec![json!({"type": "subagent.finished"})]);
    }

    async fn other_harnesses(&mut self) {
        let session = &self.turn(json!({"harness": "fx"}), "cue-shell").await;
        self.sleep(session).await;
        self.sequel(session, &["plum42"]);

        let sandbox = json!({"kind": "docker", "image": supplied("OUTBOARD_TEST_HARNESS_IMAGE")});
        for (harness, model, cues) in [
            ("claude-code", Api::Messages.model(), &["cue-claude", "cue-crash"][..]),
            ("codex", "openai/gpt-5.5", &["cue-codex"]),
        ] {
            let new = json!({"harness": harness, "model": model, "sandbox": sandbox});
            let session = &self.server.create("/v1/sessions", new).await;
            for cue in cues {
                let ended = say(self.server, session, json!({"text": cue})).await;
                assert_eq!(ended["reason"], "done", "{ended}");
            }
            // Their homes hold their makers' files, and a container cannot be archived.
            self.server.delete(&self.server.sandbox_of(session).await).await;
            self.server.event(session, json!({"state": "lost"})).await;
            let ended = say(self.server, session, json!({"text": "Still there?"})).await;
            assert_eq!(ended["error"]["code"], "sandbox_lost", "{ended}");
            self.sequel(session, &[]);
        }
    }

    async fn a_sandbox_alone(&mut self) {
        let new = json!({"network": "none", "delete_after_seconds": 4_000_000_000_u32});
        let sandbox = &format!("/v1/sandboxes/{}", self.keyed("/v1/sandboxes", new).await);
        let once = Exchange {
            path: format!("{sandbox}/exec"),
            body: Some(json!({"command": "echo x | tee -a runs"})),
            key: Some("a command".into()),
            ..Exchange::default()
        };
        self.ask_later(once, &[]).await;
        self.run_later(sandbox, "cat runs").await;
        let process = json!({"command": "echo last words"});
        let process = self.server.create(&format!("{sandbox}/processes"), process).await;
        self.server.poll(&process, r#""running":false"#).await;
        let output = Exchange { path: format!("{process}/output"), ..Exchange::default() };
        self.ask_later(output, &["output", "exit_code"]).await;
        self.server.post(&format!("{sandbox}/sleep"), json!({})).await.json(200);
    }

    async fn interrupted_turns(&mut self) {
        let text = "cue-stall, until the upgrade";
        let session = &self.start(json!({}), text).await;
        self.model.wait_for_request(|asked| asked.asks(text)).await;
        self.post(session, "messages", json!({"text": "Queued.", "when_busy": "queue"})).await;
        self.sequel(session, &[text, "Queued."]).awaited =
            vec![json!({"turn": 1, "reason": "done"})];

        let session = &self.start(json!({}), "cue-long").await;
        self.until(session, "tool.started").await;
        let sandbox = &self.server.sandbox_of(session).await;
        self.run_later(sandbox, "until [ -s runs ]; do sleep 0.02; done; cat runs").await;
        self.sequel(session, &["unknown"]).awaited = vec![json!({"turn": 1, "reason": "done"})];
    }

    async fn start(&self, mut new: Value, message: &str) -> String {
        new["message"] = message.into();
        self.server.create("/v1/sessions", new).await
    }

    async fn turn(&self, new: Value, message: &str) -> String {
        let session = self.start(new, message).await;
        let ended = self.until(&session, "turn.ended").await;
        assert_eq!(ended["reason"], "done", "{ended}");
        session
    }

    async fn post(&self, session: &str, route: &str, body: Value) {
        self.server.post(&format!("{session}/{route}"), body).await.json(202);
    }

    async fn until(&self, session: &str, kind: &str) -> Value {
        self.server.event(session, json!({"type": kind})).await
    }

    /// The path of the call that was the session's `index`th to wait.
    async fn waiting_call(&self, session: &str, index: usize) -> String {
        let mut events = self.server.stream(&format!("{session}/events"), None).await;
        let mut event = Value::Null;
        for _ in 0..=index {
            event = events.until(&json!({"type": "tool.waiting"})).await;
        }
        format!("{session}/calls/{}", event["call"].as_str().unwrap())
    }

    async fn sleep(&self, session: &str) {
        let sandbox = self.server.sandbox_of(session).await;
        self.server.post(&format!("{sandbox}/sleep"), json!({})).await.json(200);
        until(async || {
            let events = self.server.events(session).await;
            let last = events.iter().rfind(|event| event["type"] == "sandbox.state");
            last.is_some_and(|event| event["state"] == "asleep")
        })
        .await;
    }

    /// Sends a request, and has later releases give these fields of its answer, or else all.
    async fn ask_later(&mut self, mut exchange: Exchange, lasting: &[&str]) -> Value {
        let mut answer = exchange.send(self.server).await;
        if !lasting.is_empty() {
            answer.as_object_mut().unwrap().retain(|name, _| lasting.contains(&name.as_str()));
        }
        exchange.answer = answer.clone();
        self.expected.later.push(exchange);
        answer
    }

    /// Makes something under an idempotency key, and returns its id.
    async fn keyed(&mut self, path: &str, body: Value) -> String {
        let (path, key) = (path.to_owned(), Some(path.to_owned()));
        let exchange = Exchange { path, body: Some(body), key, answer: Value::Null };
        self.ask_later(exchange, &["id"]).await["id"].as_str().unwrap().to_owned()
    }

    async fn run_later(&mut self, sandbox: &str, command: &str) {
        let (path, body) = (format!("{sandbox}/exec"), Some(json!({"command": command})));
        let exchange = Exchange { path, body, ..Exchange::default() };
        let ran = self.ask_later(exchange, &["stdout", "stderr", "exit_code"]).await;
        assert_eq!(ran["exit_code"], 0, "{ran}");
    }

    fn sequel(&mut self, session: &str, remembered: &[&str]) -> &mut Sequel {
        let remembered = remembered.iter().map(|words| (*words).to_owned()).collect();
        let sequel = Sequel { session: session.to_owned(), remembered, ..Sequel::default() };
        self.expected.sequels.push_mut(sequel)
    }
}
