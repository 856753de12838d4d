//! What a provider, an account or a cloud needs before it takes a first request.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use futures_util::future::join_all;
use outboard::sandbox::SandboxConfig;
use outboard::{Agent, Builder, Error, Outboard, ProviderSettings};
use outboard_testkit::{Account, Answer, Api, Conversation, ModelServer, Refusal, Steps};
use serde_json::json;
use tempfile::TempDir;

use crate::test_env::*;

struct Backend {
    outboard: Outboard,
    data: TempDir,
}

impl Backend {
    async fn open(model: &ModelServer, configure: impl FnOnce(Builder) -> Builder) -> Self {
        let data = tempfile::tempdir().unwrap();
        let builder = configure(Outboard::builder(data.path()).variables(model.env()));
        Self { outboard: builder.open().await.unwrap(), data }
    }

    async fn ask(&self, model: &str, text: &str) -> Result<String, Error> {
        soon(self.outboard.session(Agent::new(model)).await?.ask(text)).await
    }

    async fn has_stored(&self, text: &str) -> bool {
        self.outboard.close().await;
        let stored = std::fs::read(self.data.path().join("outboard.db")).unwrap();
        stored.windows(text.len()).any(|window| window == text.as_bytes())
    }
}

fn key_command(script: &str, folder: &TempDir) -> ProviderSettings {
    ProviderSettings::default().key_command(["sh", "-c", script]).key_command_dir(folder.path())
}

/// Its first run prints a key that the stand-in refuses. Each run adds a line to `runs`.
pub(crate) fn stale_key_first(folder: &TempDir) -> ProviderSettings {
    let key = ModelServer::KEY;
    key_command(
        &format!("test -e runs && echo {key} || echo stale-0123456789; echo >>runs"),
        folder,
    )
}

#[tokio::test]
async fn each_presets_default_model_answers_with_only_its_own_variables() {
    let model = ModelServer::start(Answer::text("ok")).await;
    let (url, key) = (model.url(), ModelServer::KEY);
    for (key_variable, url_variable, default, header) in [
        ("GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL", "google/gemini-4-carbon", "x-goog-api-key"),
        ("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_ENDPOINT", "azure/gpt-6.2-sol", "api-key"),
        (
            "ANTHROPIC_FOUNDRY_API_KEY",
            "ANTHROPIC_FOUNDRY_BASE_URL",
            "foundry/claude-opus-5-5",
            "x-api-key",
        ),
        (
            "AWS_BEARER_TOKEN_BEDROCK",
            "ANTHROPIC_BEDROCK_BASE_URL",
            "bedrock/global.anthropic.claude-opus-5-5",
            "x-api-key",
        ),
    ] {
        let data = tempfile::tempdir().unwrap();
        let variables = [(key_variable, key), (url_variable, url.as_str())];
        let outboard = Outboard::builder(data.path()).variables(variables).open().await.unwrap();
        assert_eq!(outboard.model(None).unwrap().id, default);
        assert!(outboard.models().iter().any(|it| it.id == default && it.available));
        let session = outboard.session(Agent::default()).await.unwrap();
        assert_eq!(session.ask("hello").await.unwrap(), "ok");
        assert_eq!(model.last_request().header(header), Some(key));
    }
    model.assert_sound();
}

#[tokio::test]
async fn a_refusal_that_a_setting_mends_names_the_setting() {
    for (account, name, told) in [
        (Account::SpansWorkspaces, "anthropic/claude-opus-5-6", "Set ANTHROPIC_WORKSPACE_ID"),
        (Account::ZeroRetention, "anthropic/claude-opus-5-6", "claude-opus-5-5"),
        (Account::Unverified, "compat/gpt-5.6-sol", r#"`api = "responses"`"#),
        (Account::Unverified, "google/gemini-4-argon", "2026-12-15"),
    ] {
        let model = ModelServer::builder().account(account).start(Answer::text("ok")).await;
        let error = Backend::open(&model, |it| it).await.ask(name, "hello").await.unwrap_err();
        assert!(error.to_string().contains(told), "{error}");
        assert_eq!(model.refusals().len(), 1);
    }
}

#[tokio::test]
async fn headers_are_sent_and_their_values_are_never_stored() {
    let quote = Refusal::new(400, "invalid_request", "no team is called team-0123456789");
    let steps = Steps::new().on("quote", [Answer::refuse(quote)]);
    let model = ModelServer::builder().account(Account::SpansWorkspaces).start(steps).await;
    let backend = Backend::open(&model, |builder| {
        let settings = ProviderSettings::default().header("X-Team", "Team ${TEAM}");
        let variables = [("ANTHROPIC_WORKSPACE_ID", "wrkspc_1"), ("TEAM", "team-0123456789")];
        let lacking = ProviderSettings::default().header("X-Team", "${UNSET}");
        builder.variables(variables).provider("anthropic", settings).provider("openai", lacking)
    })
    .await;
    backend.ask(Api::Messages.model(), "hello").await.unwrap();
    let sent = model.last_request();
    assert_eq!(sent.header("anthropic-workspace-id"), Some("wrkspc_1"));
    assert_eq!(sent.header("x-team"), Some("Team team-0123456789"));
    backend.ask(Api::Gemini.model(), "hello").await.unwrap();
    assert_eq!(model.last_request().header("anthropic-workspace-id"), None);

    let error = backend.ask(Api::Responses.model(), "hello").await.unwrap_err().to_string();
    assert!(error.contains("`headers`") && error.contains("set UNSET"), "{error}");
    let error = backend.ask(Api::Messages.model(), "quote").await.unwrap_err().to_string();
    assert!(error.contains("no team is called [redacted]"), "{error}");
    assert!(!backend.has_stored("team-0123456789").await);
}

#[tokio::test]
async fn one_run_of_the_key_command_serves_all_sessions_and_a_refused_key_is_renewed() {
    let (model, keys) =
        (ModelServer::start(Answer::text("ok")).await, tempfile::tempdir().unwrap());
    let backend = Backend::open(&model, |builder| {
        let url = model.url();
        let variables = [("GOOGLE_CLOUD_PROJECT", "p"), ("GOOGLE_VERTEX_BASE_URL", url.as_str())];
        builder.variables(variables).provider("vertex", stale_key_first(&keys))
    })
    .await;
    let names = ["vertex/gemini-4-carbon", "vertex/claude-opus-5-5"].repeat(5);
    for answer in join_all(names.iter().map(|name| backend.ask(name, "hello"))).await {
        assert_eq!(answer.unwrap(), "ok");
    }
    assert_eq!(std::fs::read_to_string(keys.path().join("runs")).unwrap(), "\n\n");
    assert!(!backend.has_stored(ModelServer::KEY).await);
}

#[tokio::test]
async fn a_commands_keys_and_a_headers_token_are_masked_in_results_and_messages() {
    let (token, team) = ("9f8a7b6c5d4e3f2a1b0c9d8e", "search-quality-and-ranking");
    let print = format!("echo stale-0123''456789 9f8a''{} {team}", &token[4..]);
    let steps = Steps::new().on("look", [exec(&print), Answer::echo()]);
    let model = ModelServer::start(steps.on("again", [Answer::text("ok")])).await;
    let keys = tempfile::tempdir().unwrap();
    let settings = stale_key_first(&keys).header("X-Caller", token).header("X-Team", team);
    let backend = Backend::open(&model, |builder| builder.provider("openai", settings)).await;
    let agent = Agent::new(Api::Responses.model()).sandbox(SandboxConfig::local());
    let session = backend.outboard.session(agent).await.unwrap();
    let answer = soon(session.ask("look")).await.unwrap();
    assert!(answer.contains(&format!("[redacted] [redacted] {team}")), "{answer}");
    soon(session.ask("again stale-0123456789")).await.unwrap();
    assert!(model.last_request().conversation.mentions("again [redacted]"));
    backend.outboard.shut_down().await;
}

#[tokio::test]
async fn a_key_command_that_gives_no_good_key_is_named_and_not_quoted() {
    let (model, keys) =
        (ModelServer::start(Answer::text("ok")).await, tempfile::tempdir().unwrap());
    for (script, told) in [
        ("echo hush; echo hush >&2; exit 3", "failed (exit status: 3)"),
        ("true hush", "printed no key"),
        ("echo hush; echo hush", "one word on one line"),
        ("yes hush", "over 16 KiB"),
        ("hush-not-installed", "not on PATH"),
        ("echo hush-0123456789", "answered 401"),
    ] {
        let settings = key_command(script, &keys);
        let backend = Backend::open(&model, |builder| builder.provider("openai", settings)).await;
        let error = backend.ask(Api::Responses.model(), "hello").await.unwrap_err().to_string();
        assert!(error.contains(told) && error.contains("`key_command`"), "{error}");
        assert!(!backend.has_stored("hush").await, "{script}");
    }
    assert_eq!(model.refusals().len(), 1, "the same key is not sent twice");
}

#[tokio::test]
async fn a_refused_summary_is_asked_for_only_once() {
    let model = ModelServer::builder().account(Account::Unverified).start(Answer::text("ok")).await;
    let backend = Backend::open(&model, |it| it).await;
    for _ in 0..2 {
        let agent = Agent::new(Api::Responses.model()).effort(outboard::Effort::High);
        let session = backend.outboard.session(agent).await.unwrap();
        assert_eq!(session.ask("hello").await.unwrap(), "ok");
        assert_eq!(model.last_request().json()["reasoning"], json!({"effort": "high"}));
    }
    assert_eq!(model.refusals().len(), 1);
}

#[tokio::test]
async fn other_fields_that_a_server_refuses_are_left_out_or_renamed() {
    for (api, said, gone, kept) in [
        (Api::Chat, "Unknown field stream_options", "stream_options", "max_tokens"),
        (Api::Chat, "Use 'max_completion_tokens' instead.", "max_tokens", "max_completion_tokens"),
        (Api::Responses, "Encrypted content is not supported", "include", "prompt_cache_key"),
        (Api::Messages, "tools.0.eager_input_streaming: no", "eager_input_streaming", "tools"),
    ] {
        let is_first = AtomicBool::new(true);
        let script = move |_: &Conversation| match is_first.swap(false, SeqCst) {
            true => Answer::refuse(said.into()),
            false => Answer::text("ok"),
        };
        let model = ModelServer::start(script).await;
        let backend = Backend::open(&model, |it| it).await;
        assert_eq!(backend.ask(api.model(), "hello").await.unwrap(), "ok");
        let has = |index: usize, name| {
            model.requests()[index].json().to_string().contains(&format!("\"{name}\":"))
        };
        assert!(has(0, gone) && !has(1, gone) && has(1, kept), "{said}");
    }
}

#[tokio::test]
async fn a_402_is_retried_only_if_it_names_a_wait() {
    let passing = Answer::text("ok").after([Answer::status(402).header("retry-after", 0)]);
    let steps = Steps::new().on("passing", [passing]).on("lasting", [Answer::status(402)]);
    let model = ModelServer::start(steps).await;
    let backend = Backend::open(&model, |it| it).await;
    assert_eq!(backend.ask(Api::Chat.model(), "passing").await.unwrap(), "ok");
    let error = backend.ask(Api::Chat.model(), "lasting").await.unwrap_err();
    assert_eq!(error.code(), "quota_exceeded");
}

#[tokio::test]
async fn a_refusals_details_reach_the_user() {
    let model = ModelServer::start(Answer::text("No").filtered()).await;
    let backend = Backend::open(&model, |it| it).await;
    let error = backend.ask(Api::Messages.model(), "hello").await.unwrap_err();
    assert!(error.to_string().contains("(cyber: It could enable harm.)"), "{error}");
}

async fn with_ollama(model: &ModelServer) -> Backend {
    let settings = json!({"base_url": format!("{}/v1", model.url())});
    let settings = serde_json::from_value(settings).unwrap();
    Backend::open(model, |builder| builder.provider("ollama", settings)).await
}

#[tokio::test]
async fn ollama_is_asked_for_its_window_and_never_gets_a_prompt_that_it_would_cut() {
    let model = ModelServer::builder().ollama(6000).start(Answer::text("ok")).await;
    let backend = with_ollama(&model).await;
    assert_eq!(backend.ask("ollama/small", "hello").await.unwrap(), "ok");
    assert_eq!(backend.outboard.model(Some("ollama/small")).unwrap().context_window, 6000);
    let warnings = backend.outboard.model_warnings("ollama/small").await.unwrap();
    assert!(warnings[0].contains("only 6000 tokens"), "{warnings:?}");
    // The second looks short enough, but each digit is a token.
    for long in ["word ".repeat(6000), "1".repeat(6000)] {
        let error = backend.ask("ollama/small", &long).await.unwrap_err().to_string();
        assert!(
            error.contains("6000 tokens") && error.contains("OLLAMA_CONTEXT_LENGTH"),
            "{error}"
        );
    }
    assert_eq!(model.refusals(), []);
}

#[tokio::test]
async fn a_conversation_that_outgrows_ollamas_window_is_compacted() {
    let count = AtomicUsize::new(0);
    let script = move |asked: &Conversation| match asked.is_summary_request() {
        true => Answer::text("Goal: go on listing."),
        false if count.fetch_add(1, SeqCst) >= 20 => Answer::text("done"),
        false => Answer::text("words ".repeat(300)).and_call("process_list", json!({})),
    };
    let model = ModelServer::builder().ollama(8000).start(script).await;
    let backend = with_ollama(&model).await;
    assert_eq!(backend.ask("ollama/small", "list for ever").await.unwrap(), "done");
    assert!(model.requests().iter().any(|request| request.is_summary_request()));
    assert_eq!(model.refusals(), []);
    backend.outboard.shut_down().await;
}
