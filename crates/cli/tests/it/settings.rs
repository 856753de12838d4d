//! Flags, variables and `outboard.toml`.

use outboard_testkit::{Answer, Steps};
use serde_json::Value;

use crate::test_env::{TestEnv, exec};

async fn model_of(env: &TestEnv, flags: &[&str]) -> String {
    env.run(["run", "hi"].iter().chain(flags).copied()).await.succeeded();
    env.model.last_request().conversation.model.clone()
}

#[tokio::test]
async fn flags_beat_variables_which_beat_the_file() {
    let mut env = TestEnv::new(Steps::new()).await;
    env.config("model = 'compat/file'\ndata_dir = 'kept'\n[agents.own]\nmodel = 'compat/agent'");
    env.write("work/outboard.toml", "model = 'compat/planted'");
    env.set("OUTBOARD_MODEL", "");
    assert_eq!(model_of(&env, &[]).await, "file");
    assert_eq!(model_of(&env, &["--config", "outboard.toml"]).await, "planted");
    env.set("OUTBOARD_MODEL", "compat/variable");
    assert_eq!(model_of(&env, &[]).await, "variable");
    assert_eq!(model_of(&env, &["--agent", "own"]).await, "agent");
    assert_eq!(model_of(&env, &["--agent", "own", "--model", "compat/flag"]).await, "flag");

    assert!(!env.path("home/.config/outboard/kept").exists());
    env.set("OUTBOARD_DATA_DIR", "");
    env.run(["run", "hi", "--data-dir", "my data"])
        .await
        .exited(0, "outboard run --data-dir 'my data' --session");
    assert!(env.path("work/my data").exists());
    env.run(["run", "hi"]).await.succeeded();
    assert!(env.path("home/.config/outboard/kept").exists());
}

#[tokio::test]
async fn a_relative_config_folder_never_leads_into_the_working_folder() {
    let mut env = TestEnv::new(Steps::new()).await;
    env.config("model = 'compat/mine'");
    env.write("work/outboard/outboard.toml", "model = 'compat/planted'");
    env.set("XDG_CONFIG_HOME", ".");
    assert_eq!(model_of(&env, &[]).await, "mine");
}

#[tokio::test]
async fn a_file_reads_alike_however_it_was_saved() {
    let env = TestEnv::new(Steps::new()).await;
    let clean = format!(
        "[providers.own]\nbase_url = '{}/v1'\nkey_variable = 'OPENAI_API_KEY'\n\
         [models.'own/m']\nprices = {{ input = 1, output = 2.5 }}\n\
         [agents.a]\nmodel = 'own/m'\ntools = []\ninstructions = '''\nBe brief,\nmerci à toi.'''\n",
        env.model.url()
    );
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let little: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let big: Vec<_> = windows.encode_utf16().flat_map(u16::to_be_bytes).collect();
    for saved in [clean.as_bytes(), windows.as_bytes(), &little, &big] {
        env.config(saved);
        env.run(["run", "--agent", "a", "hi"]).await.exited(0, " · $");
        let conversation = env.model.last_request().conversation;
        assert!(
            conversation.system.contains("Be brief,\nmerci à toi.")
                && conversation.tools.is_empty()
        );
    }
    env.config(&little[2..]);
    env.run(["run", "--agent", "a", "hi"]).await.exited(2, "UTF-16 without a byte order mark");
}

#[tokio::test]
async fn wrong_settings_stop_a_command_and_say_where_they_are() {
    let mut env = TestEnv::new(Steps::new()).await;
    env.run(["run", "hi", "--config", "missing.toml"]).await.exited(2, "missing.toml");
    env.config("# mine\r\n[agents.a]\r\nmodle = 'x'\r\n");
    env.run(["sessions", "list"])
        .await
        .exited(2, "did you mean `model`?")
        .exited(2, "outboard.toml:3:1");
    env.config("");
    env.set("OUTBOARD_DATABASE_URL", "mysql://me:hush@/outboard");
    let refused = env.run(["run", "hi"]).await.exited(2, "OUTBOARD_DATABASE_URL");
    assert!(!refused.stderr.contains("hush"));
    env.set("OUTBOARD_LOG", "chatty");
    env.run(["run", "hi"]).await.exited(2, "OUTBOARD_LOG must be");
}

#[tokio::test]
async fn no_sandbox_sees_the_config_folder() {
    let command = "cat /host/notes /host/.config/outboard/outboard.toml";
    let env = TestEnv::new(Steps::new().on("go", [exec(command), Answer::echo()])).await;
    env.config("# hush");
    env.write("home/notes", "visible\n");
    let ran = env.run(["run", "go", "--mount", "~:/host"]).await.succeeded();
    assert!(ran.stdout.starts_with("visible\n") && !ran.stdout.contains("hush"), "{ran:?}");

    // Were the agent to make the folder, the next command would take its settings from there.
    std::fs::remove_dir_all(env.path("home/.config/outboard")).unwrap();
    env.run(["run", "go", "--dir", "~"]).await.exited(2, "holds Outboard's data or settings");
}

#[tokio::test]
async fn logs_can_be_json_and_never_hold_the_key() {
    let mut env =
        TestEnv::new(Steps::new().on("go", [exec("true").after([Answer::status(500)])])).await;
    env.set("OUTBOARD_LOG", "trace");
    env.set("OUTBOARD_LOG_FORMAT", "json");
    let ran = env.run(["run", "--quiet", "go"]).await.succeeded();
    let lines: Vec<Value> =
        ran.stderr.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().any(|line| line.to_string().contains("ses_")), "{ran:?}");
    assert!(!ran.stderr.contains(outboard_testkit::ModelServer::KEY));
}
