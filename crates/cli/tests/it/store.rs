use outboard_testkit::{Answer, PostgresDatabase, Steps};

use crate::test_env::{TestEnv, exec};

#[tokio::test]
async fn a_session_goes_on_in_postgres_with_its_files_but_only_where_they_are() {
    let script = Steps::new()
        .on("write", [exec("echo kept-note > note"), Answer::text("Written.")])
        .on("read", [exec("cat note"), Answer::echo()]);
    let (mut env, database) = (TestEnv::new(script).await, PostgresDatabase::create());
    env.run(["run", "write"]).await.succeeded();
    let before = env.session("last").await;
    env.run(["store", "copy"]).await.exited(2, "OUTBOARD_DATABASE_URL");

    env.set("OUTBOARD_DATABASE_URL", database.url());
    env.run(["sessions", "list"]).await.exited(0, "outboard store copy");
    let copied = env.run(["store", "copy", "--json"]).await.succeeded().json();
    assert_eq!((&copied["sessions"], &copied["sandboxes"]), (&1.into(), &1.into()));
    env.run(["store", "copy"]).await.exited(2, "it was copied to PostgreSQL");
    assert_eq!(env.session("last").await, before);

    let read = ["run", "--session", "last", "read"];
    let sandbox = env.run(["sandbox", "list"]).await.succeeded().stdout;
    let sandbox = sandbox.split_whitespace().find(|word| word.starts_with("sbx_")).unwrap();
    let elsewhere = ["sandbox", "--data-dir", "../elsewhere", "exec", sandbox, "--", "true"];
    env.run(elsewhere).await.exited(1, "a node that is gone");
    assert!(env.run(read).await.succeeded().stdout.contains("kept-note"));

    env.set("OUTBOARD_DATABASE_URL", "");
    env.run(["sessions", "list"]).await.exited(2, "it was copied to PostgreSQL");
    std::fs::remove_file(env.path("data/moved")).unwrap();
    assert_eq!(env.session("last").await, before);
}
