//! An agent with a browser, through the real binary.

use outboard_testkit::{Answer, Api, Conversation, Steps, supplied};
use serde_json::{Value, json};

use crate::serve::Served;
use crate::test_env::{TestEnv, exec};

const SHOP: &str = include_str!("../../../tools/tests/it/shop.py");
const VISION_MODEL: &str = "openai/gpt-6.2-sol";
const BLIND: &str = "[models.'compat/blind']\nvision = false";
const PAGE: &str = "data:text/html,<title>Tiny</title>Hello";

async fn new_env(script: impl outboard_testkit::Script) -> TestEnv {
    let mut env = TestEnv::new(script).await;
    env.set("PATH", format!("{}:/usr/bin:/bin", supplied("OUTBOARD_TEST_BROWSER_PATH")));
    env
}

/// As the vision model it says what arrived, and as the agent it takes each ref from the latest snapshot.
fn shopper(conversation: &Conversation) -> Answer {
    if let [image] = conversation.images()[..] {
        let (kind, question) = (&image.media_type, conversation.last_user_text());
        return Answer::text(format!("{kind} {}x{}. {question}", image.width, image.height));
    }
    let results = conversation.results();
    let find = |name: &str| {
        let mut lines = results.iter().rev().flat_map(|result| result.output.lines());
        let line = lines.find(|line| line.contains(&format!("{name}\" [")))?;
        Some(line.split("ref=").nth(1)?.split(']').next()?.to_owned())
    };
    let browser = |name: &str, input| Answer::call(&format!("browser_{name}"), input);
    let until = |text| browser("wait", json!({"text": text, "ms": 60_000}));
    let blob =
        "new Promise(r => document.querySelector('canvas').toBlob(b => r(URL.createObjectURL(b))))";
    let steps = [
        Answer::call("write_file", json!({"path": "shop.py", "content": SHOP})),
        Answer::call("spawn", json!({"command": "python3 shop.py"})),
        exec(
            "until [ -e /tmp/serving ]; do sleep 0.02; done; id -u; grep -E 'CapEff|NoNewPrivs' /proc/self/status",
        ),
        browser("open", json!({"url": "localhost:8000"})),
        browser("snapshot", json!({})),
        browser("click", json!({"ref": find("About")})),
        until("Since 1999"),
        browser("back", json!({})),
        browser("reload", json!({})),
        until("Fresh today"),
        browser("eval", json!({"js": "stock.apples"})),
        browser("eval", json!({"js": blob})),
        browser(
            "read_image",
            json!({"url": results.last().map(|it| &it.output), "focus": "the chart"}),
        ),
        browser("screenshot", json!({"focus": "the layout"})),
        browser("snapshot", json!({})),
        browser("fill", json!({"ref": find("Name"), "text": "--help"})),
        browser("fill", json!({"ref": find("Size"), "text": "Large"})),
        browser("click", json!({"ref": find("Send")})),
        until("Large for"),
        browser("snapshot", json!({})),
        browser("get_text", json!({"ref": find("--help")})),
        browser("read_image", json!({"url": "/receipt.png"})),
    ];
    steps.into_iter().nth(results.len()).unwrap_or(Answer::text("Done."))
}

fn of_type<'a>(events: &'a [Value], kind: &str) -> Vec<&'a Value> {
    events.iter().filter(|event| event["type"] == kind).collect()
}

async fn shop(mut env: TestEnv, flags: &[&str]) {
    env.set("OUTBOARD_VISION_MODEL", VISION_MODEL);
    let run = ["run", "--json", "--browser", "--network", "none", "Order something"];
    let ran = env.run(run.into_iter().chain(flags.iter().copied())).await.succeeded();
    let events: Vec<Value> = ran.stdout.lines().map(|line| line.parse().unwrap()).collect();
    let results = of_type(&events, "tool.finished");
    let outputs: Vec<_> = results.iter().map(|it| it["output"].as_str().unwrap()).collect();
    assert!(results.iter().all(|result| result["is_error"] == false), "{outputs:#?}");
    let names = results.iter().filter_map(|it| it["name"].as_str()?.strip_prefix("browser_"));
    assert_eq!(names.collect::<std::collections::BTreeSet<_>>().len(), 11);
    assert!(!outputs[2].starts_with("0\n"), "{outputs:#?}");
    for (step, words) in [
        (2, "CapEff:\t0000000000000000\nNoNewPrivs:\t1"),
        (7, "Went back to http://localhost:8000/ \"Shop\""),
        (10, "42"),
        (12, "image/png 120x80. The agent wants to know: the chart"),
        (13, "image/png 1280x"),
        (20, "Large for --help"),
        (21, "image/png 33x21. Describe this image."),
    ] {
        assert!(outputs[step].contains(words), "no {words:?} in {step} of {outputs:#?}");
    }
    assert_eq!(results[21]["attachments"][0]["width"], 33);

    // Only the vision model got images, and what it cost is in the session's total.
    env.model.assert_sound();
    for request in env.model.requests() {
        let conversation = request.conversation;
        assert_eq!(conversation.api == Api::Responses, !conversation.images().is_empty());
    }
    let cost = |of: &Value| of["usage"]["cost_usd"].as_f64().unwrap();
    let steps: f64 = of_type(&events, "agent.message").into_iter().map(cost).sum();
    let id = events[0]["session"].as_str().unwrap();
    let session = env.session(id).await;
    assert!(cost(&session) > steps + 1e-6, "{steps} of {}", session["usage"]);
    assert_eq!(crate::sandbox::listed(&env).await[0]["config"]["memory_mb"], 1024);
    env.run(["sessions", "delete", id]).await.succeeded();
}

#[tokio::test]
async fn an_agent_uses_all_eleven_tools_in_a_hardened_local_sandbox() {
    shop(new_env(shopper).await, &[]).await;
}

#[tokio::test]
async fn an_agent_uses_all_eleven_tools_in_a_hardened_container() {
    let mut env = TestEnv::new(shopper).await;
    env.set("DOCKER_HOST", supplied("OUTBOARD_TEST_DOCKER_HOST"));
    shop(env, &["--sandbox", "docker", "--image", &supplied("OUTBOARD_TEST_BROWSER_IMAGE")]).await;
}

fn looking() -> [Answer; 2] {
    let open = Answer::call("browser_open", json!({"url": PAGE}));
    let look = Answer::call("browser_screenshot", json!({"focus": "colours"}));
    [open, look]
}

#[tokio::test]
async fn the_image_is_kept_whether_it_is_shown_described_or_cannot_be() {
    let flaky = Answer::text("All white.").after([Answer::status(503)]);
    let env = new_env(Steps::new().on("look", looking()).on("colours", [flaky])).await;
    env.config(BLIND);
    let server = Served::start(&env).await;
    for (mut agent, told, images_sent) in [
        (json!({"vision": "direct"}), "\"Tiny\"]", 1),
        (json!({}), "\"Tiny\"]\nAll white.", 0),
        (json!({"model": "compat/blind"}), "OUTBOARD_VISION_MODEL to one that can", 0),
    ] {
        (agent["tools"], agent["message"]) = (json!(["browser"]), json!("look"));
        let session = server.create("/v1/sessions", agent).await;
        server.event(&session, json!({"type": "turn.ended", "reason": "done"})).await;
        let taken = json!({"type": "tool.finished", "name": "browser_screenshot"});
        let taken = server.event(&session, taken).await;
        assert!(taken["output"].as_str().unwrap().ends_with(told), "{taken}");
        assert_eq!(env.model.last_request().conversation.images().len(), images_sent);
        let id = taken["attachments"][0]["id"].as_str().unwrap();
        let file = server.get(&format!("{session}/attachments/{id}")).await.body;
        assert!(file.starts_with(b"\x89PNG"));
    }
    env.model.assert_sound();
    server.terminate().await;
}

#[tokio::test]
async fn no_image_is_described_once_the_budget_is_spent() {
    let usage = outboard_testkit::Usage { output: 1_000_000, ..Default::default() };
    let [open, look] = looking();
    let env = new_env(Steps::new().on("look", [open, look.usage(usage)])).await;
    let ran = env.run(["run", "--json", "--tools", "browser", "--max-usd", "1", "look"]).await;
    assert!(ran.exited(1, "").stdout.contains("could not be described: the session has spent"));
    assert_eq!(env.model.request_count(), 2);
}

#[tokio::test]
async fn a_loop_of_the_caller_s_own_gets_the_tools_and_their_images() {
    let env = new_env(Steps::new()).await;
    let server = Served::start(&env).await;
    let offered = server.get("/v1/tools").await.list();
    assert!(offered.iter().any(|tool| tool["name"] == "browser_read_image"));
    let sandbox = server.create("/v1/sandboxes", json!({"browser": true})).await;
    server.post(&format!("{sandbox}/tools/browser_open"), json!({"url": PAGE})).await.json(200);
    let taken =
        server.post(&format!("{sandbox}/tools/browser_screenshot"), json!({})).await.json(200);
    assert!(taken["images"][0].as_str().is_some_and(|png| png.starts_with("iVBOR")), "{taken}");
    server.terminate().await;
}

#[tokio::test]
async fn what_cannot_work_is_refused_before_any_model_is_called() {
    let mut env = new_env(Steps::new()).await;
    env.config(BLIND);
    for (flags, words) in [
        (&["--sandbox", "memory"][..], "`browser`"),
        (&["--vision-model", "compat/blind"], "compat/blind cannot see images"),
        (&["--model", "compat/blind", "--vision", "direct"], "compat/blind cannot see images"),
        (
            &["--vision-model", "compat/unpriced", "--max-usd", "1"],
            "needs prices for compat/unpriced",
        ),
    ] {
        env.run(["run", "--browser", "hi"].into_iter().chain(flags.iter().copied()))
            .await
            .exited(2, words);
    }
    let doctor = async |env: &TestEnv| {
        let findings = env.run(["doctor", "--json"]).await.json();
        crate::doctor::check(&findings, "local browser").clone()
    };
    assert_eq!(doctor(&env).await["status"], "ok");

    env.set("PATH", "/nowhere");
    env.run(["run", "--browser", "hi"]).await.exited(2, "npm install --global agent-browser");
    assert_eq!(doctor(&env).await["status"], "unused");
    env.config("[agents.surfer]\ntools = ['browser']");
    assert_eq!(doctor(&env).await["status"], "problem");
    assert_eq!(env.model.request_count(), 0);
}
