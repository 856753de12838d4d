//! `outboard sandbox`, and a caller's own loop.

mod files;
mod kept;
mod own_loop;
mod run;

use std::fs::File;
use std::time::Duration;

use serde_json::Value;

use crate::serve::Served;
use crate::test_env::{TestEnv, in_time};

/// With `--dir .`, it shows the host that it has begun, and holds a lock for as long as it lives.
pub(crate) const LONG_COMMAND: &str = "flock lock sh -c 'touch begun; sleep 600'";

/// A PNG file, in base64.
pub(crate) const PIXEL: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";

/// Runs `test` with no server, and then through one.
pub(crate) async fn both_ways(test: impl AsyncFn(&TestEnv)) {
    let mut env = new_env().await;
    test(&env).await;
    println!("through a server:");
    env = self::new_env().await;
    let _server = serve(&mut env).await;
    test(&env).await;
}

pub(crate) async fn new_env() -> TestEnv {
    TestEnv::new(outboard_testkit::Steps::new()).await
}

async fn serve(env: &mut TestEnv) -> Served {
    let server = Served::start(env).await;
    env.set("OUTBOARD_URL", &server.url);
    server
}

/// Makes a sandbox with these flags, and returns its id.
pub(crate) async fn create(env: &TestEnv, flags: &[&str]) -> String {
    let arguments = ["sandbox", "create"].into_iter().chain(flags.iter().copied());
    env.run(arguments).await.succeeded().stdout.trim().to_owned()
}

pub(crate) async fn listed(env: &TestEnv) -> Vec<Value> {
    let list = env.run(["sandbox", "list", "--json"]).await.succeeded().json();
    list["data"].as_array().unwrap().clone()
}

pub(crate) async fn long_command_begins(env: &TestEnv) {
    until(|| env.path("work/begun").exists()).await;
    std::fs::remove_file(env.path("work/begun")).unwrap();
}

pub(crate) async fn long_command_ends(env: &TestEnv) {
    until(|| File::open(env.path("work/lock")).unwrap().try_lock().is_ok()).await;
}

async fn until(holds: impl Fn() -> bool) {
    let mut ticks = tokio::time::interval(Duration::from_millis(20));
    in_time(async {
        while !holds() {
            ticks.tick().await;
        }
    })
    .await;
}
