use std::sync::{Arc, Mutex};

use outboard_sandbox::{Sandbox, SandboxConfig};
use outboard_tools::{CallOptions, Toolbox};
use serde_json::json;

use crate::helpers::*;

const TOKEN: &str = "dpl_4f9a1c7e2b8d6053";
const KEY: &str = "k3y-0f-the-pr0ject";
const ENV_FILE: &str = "NODE_ENV=production\nAPI_KEY=k3y-0f-the-pr0ject\n";

fn config() -> SandboxConfig {
    SandboxConfig::local().env("DEPLOY_TOKEN", TOKEN).env("NODE_ENV", "production")
}

async fn exec(sandbox: &Sandbox, command: &str) -> String {
    succeeds(sandbox, "exec", json!({"command": command})).await
}

#[track_caller]
fn assert_masked(text: &str) {
    assert_has(text, "[Secrets are shown as [redacted].");
    for secret in [TOKEN, KEY] {
        let mut parts = secret.as_bytes().windows(6).map(|part| str::from_utf8(part).unwrap());
        assert!(parts.all(|part| !text.contains(part)), "{text}");
    }
}

#[tokio::test]
async fn a_variable_is_masked_while_programs_get_its_value() {
    with_config(config(), async |sandbox| {
        let shown = exec(sandbox, "env; printf %s \"$DEPLOY_TOKEN\" | tee copy | base64").await;
        assert_masked(&shown);
        assert_has(&shown, "DEPLOY_TOKEN=[redacted]\n");
        assert_has(&shown, "NODE_ENV=production\n");
        assert!(shown.ends_with("[Exit code 0]") && !shown.contains("ZHBsXzRm"), "{shown}");
        assert_eq!(sandbox.read_text("copy").await.unwrap(), TOKEN);
        assert_eq!(exec(sandbox, "echo $NODE_ENV").await, "production\n[Exit code 0]");

        sandbox.set_env([("NEW_TOKEN".into(), Some(KEY.into()))].into()).await.unwrap();
        assert_masked(&exec(sandbox, "echo $NEW_TOKEN").await);
    })
    .await;
}

#[tokio::test]
async fn no_tool_shows_what_an_ignored_env_file_holds() {
    with_sandbox(async |sandbox| {
        exec(sandbox, "git init -q; echo '.env*' > .gitignore; mkdir -p apps/web").await;
        sandbox.write_file("apps/web/.env.local", ENV_FILE).await.unwrap();
        sandbox.write_file("settings.py", format!("FALLBACK = '{KEY}'\n")).await.unwrap();
        for (name, input) in [
            ("exec", json!({"command": "grep -r API_KEY ."})),
            ("exec", json!({"command": ". apps/web/.env.local; echo $API_KEY"})),
            ("read_file", json!({"path": "apps/web/.env.local"})),
            ("read_file", json!({"path": "settings.py"})),
            ("grep", json!({"pattern": "FALLBACK"})),
        ] {
            assert_masked(&call(sandbox, name, input).await.text);
        }
    })
    .await;
}

#[tokio::test]
async fn secrets_are_learnt_as_they_arrive_and_in_any_form_of_file() {
    with_sandbox(async |sandbox| {
        let fetch = "rev <<< 'tcej0rp-eht-f0-y3k=YEK_IPA' | tee .env";
        assert_masked(&exec(sandbox, fetch).await);

        let text = format!("\u{feff}DEPLOY_TOKEN={TOKEN}\r\n");
        let wide: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        sandbox.write_file(".env", wide).await.unwrap();
        assert_masked(&succeeds(sandbox, "read_file", json!({"path": ".env"})).await);

        sandbox.write_file(".env.example", "API_KEY=abc-123-def\n").await.unwrap();
        assert_has(&exec(sandbox, "cat .env.example").await, "abc-123-def");
    })
    .await;
}

#[tokio::test]
async fn secrets_are_found_in_other_usual_files_and_in_an_app_named_like_a_package_folder() {
    with_sandbox(async |sandbox| {
        for (path, text) in [
            ("apps/vendor/.env", "API_KEY=f1rst-s3cret"),
            ("config/secrets.yml", "production:\n  secret_key_base: s3cond-s3cret"),
            ("android/key.properties", "keyAlias=upload\nstorePassword=th1rd-s3cret"),
            ("client_secret_1.json", r#"{"web":{"id":"1","client_secret":"f0urth-s3cret"}}"#),
        ] {
            sandbox.write_file(path, text).await.unwrap();
            let shown = exec(sandbox, &format!("cat {path}")).await;
            assert!(!shown.contains("s3cret") && !shown.contains("Alias=[redacted]"), "{shown}");
        }
        sandbox.write_file("vendor/lib/.env", "API_KEY=s4mple-k3y").await.unwrap();
        assert_has(&exec(sandbox, "cat vendor/lib/.env").await, "s4mple-k3y");
    })
    .await;
}

#[tokio::test]
async fn output_that_starts_as_a_secret_ends_is_masked_only_after_an_offset() {
    with_config(config().env("JWT_SECRET", "change-me-in-production"), async |sandbox| {
        assert_eq!(exec(sandbox, "echo $NODE_ENV").await, "production\n[Exit code 0]");
        let process = sandbox.spawn("echo $DEPLOY_TOKEN").await.unwrap();
        process.wait().await.unwrap();
        let input = json!({"id": process.id(), "offset": 3});
        assert_masked(&succeeds(sandbox, "process_output", input).await);
    })
    .await;
}

#[tokio::test]
async fn the_hint_of_a_failed_edit_shows_no_part_of_a_long_secret() {
    with_sandbox(async |sandbox| {
        let token: String = (0..100).map(|part| format!("{part}x")).collect();
        sandbox.write_file(".env", format!("API_KEY={KEY}{token}\n")).await.unwrap();
        let input = json!({"path": ".env", "old": "API_KEY =", "new": "KEY ="});
        assert_masked(&fails(sandbox, "edit_file", input).await);
    })
    .await;
}

#[tokio::test]
async fn the_password_of_a_remote_is_masked() {
    with_sandbox(async |sandbox| {
        let add = format!(
            "git init -q app && git -C app remote add origin https://ada:{KEY}@git.invalid/a"
        );
        sandbox.exec(add).await.unwrap().check().unwrap();
        let shown = exec(sandbox, "git -C app remote -v").await;
        assert_masked(&shown);
        assert_has(&shown, "https://ada:[redacted]@git.invalid/a");
    })
    .await;
}

#[tokio::test]
async fn a_cut_through_a_secret_leaves_none_of_it() {
    with_config(config(), async |sandbox| {
        for padding in [0, 7, 14] {
            let fill = format!("printf '%{padding}s'; yes $DEPLOY_TOKEN | head -n 9000");
            assert_masked(&exec(sandbox, &format!("({fill}) | tee long")).await);
            exec(sandbox, "tr '\\n' ' ' < long > line").await;
            assert_masked(&succeeds(sandbox, "read_file", json!({"path": "line"})).await);
            let search = json!({"pattern": "dpl_", "path": "line"});
            assert_masked(&succeeds(sandbox, "grep", search).await);
        }
    })
    .await;
}

#[tokio::test]
async fn live_output_is_masked_when_a_secret_comes_in_pieces() {
    with_config(config(), async |sandbox| {
        let (pieces, first) = (Arc::new(Mutex::new(String::new())), Arc::new(tokio::sync::Notify::new()));
        let (shown, came) = (pieces.clone(), first.clone());
        let options = CallOptions::new().on_output(move |text| {
            *shown.lock().unwrap() += text;
            came.notify_one();
        });
        let command = "printf \"a ${DEPLOY_TOKEN:0:9}\"; until [ -e go ]; do sleep 0.02; done; printf \"${DEPLOY_TOKEN:9} d\"";
        let go_on = async {
            first.notified().await;
            sandbox.write_file("go", "").await.unwrap();
        };
        let tools = Toolbox::default();
        tokio::join!(tools.call(sandbox, "exec", json!({"command": command}), options), go_on);
        assert_eq!(*pieces.lock().unwrap(), "a [redacted] d");
    })
    .await;
}

#[tokio::test]
async fn the_kept_output_of_a_process_is_masked_too() {
    with_sandbox(async |sandbox| {
        sandbox.write_file(".env", ENV_FILE).await.unwrap();
        let started = succeeds(sandbox, "spawn", json!({"command": "cat .env"})).await;
        let process = sandbox.process(word_after(&started, "Started process "));
        process.wait().await.unwrap();
        assert_masked(&succeeds(sandbox, "process_output", json!({"id": process.id()})).await);
        sandbox.sleep().await.unwrap();
        let kept = process.output(0).await.unwrap().bytes;
        assert_eq!(String::from_utf8(kept).unwrap(), "NODE_ENV=production\nAPI_KEY=[redacted]\n");
    })
    .await;
}

#[tokio::test]
async fn the_mask_is_never_written_over_a_secret() {
    with_sandbox(async |sandbox| {
        let code = format!("key = '{KEY}'\n");
        sandbox.write_file(".env", ENV_FILE).await.unwrap();
        sandbox.write_file("app.py", code.clone()).await.unwrap();
        for (name, input) in [
            ("write_file", json!({"path": ".env", "content": "API_KEY=[redacted]\nPORT=1\n"})),
            ("write_file", json!({"path": ".env.new", "content": "API_KEY=[redacted]\n"})),
            ("write_file", json!({"path": "app.py", "content": "key = '[redacted]'\nport = 1\n"})),
            ("edit_file", json!({"path": "app.py", "old": "key = '", "new": "key = '[redacted]"})),
            (
                "edit_file",
                json!({"path": ".env", "old": "KEY=[redacted]", "new": "KEY=[redacted]\nA=1"}),
            ),
            ("exec", json!({"command": "echo 'API_KEY=[redacted]' > .env"})),
            ("spawn", json!({"command": "echo 'API_KEY=[redacted]' > .env"})),
        ] {
            assert_has(&fails(sandbox, name, input).await, "must not be written in its place");
        }
        assert_eq!(sandbox.read_text(".env").await.unwrap(), ENV_FILE);
        assert_eq!(sandbox.read_text("app.py").await.unwrap(), code);

        succeeds(sandbox, "edit_file", json!({"path": ".env", "old": "production", "new": "test"}))
            .await;
        assert_eq!(
            sandbox.read_text(".env").await.unwrap(),
            ENV_FILE.replace("production", "test")
        );
        for content in ["MASK = '[redacted]'\n", "MASK = '[redacted]'  # for logs\n"] {
            let input = json!({"path": "log.py", "content": content});
            assert_has(&succeeds(sandbox, "write_file", input).await, "as those very letters");
            assert_eq!(sandbox.read_text("log.py").await.unwrap(), content);
        }
    })
    .await;
}
