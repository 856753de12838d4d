//! `outboard sandbox`, and a caller's own loop.

mod files;
mod kept;
mod own_loop;
mod run;

use std::fs::File;
use std::time::Duration;

use serde_json::Value;

use crate::rig::{Rig, patiently};
use crate::serve::Served;

/// With `--dir .`, it shows the host that it has begun, and holds a lock for as long as it lives.
pub(crate) const LONG_COMMAND: &str = "flock lock sh -c 'touch begun; sleep 600'";

/// A PNG file, in base64.
pub(crate) const PIXEL: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";

/// Runs `test` with no server, and then through one.
pub(crate) async fn both_ways(test: impl AsyncFn(&Rig)) {
    let mut rig = rig().await;
    test(&rig).await;
    println!("through a server:");
    rig = self::rig().await;
    let _server = serve(&mut rig).await;
    test(&rig).await;
}

pub(crate) async fn rig() -> Rig {
    Rig::new(outboard_testkit::Steps::new()).await
}

async fn serve(rig: &mut Rig) -> Served {
    let server = Served::start(rig).await;
    rig.set("OUTBOARD_URL", &server.url);
    server
}

/// Makes a sandbox with these flags, and returns its id.
pub(crate) async fn create(rig: &Rig, flags: &[&str]) -> String {
    let arguments = ["sandbox", "create"].into_iter().chain(flags.iter().copied());
    rig.run(arguments).await.succeeded().stdout.trim().to_owned()
}

pub(crate) async fn listed(rig: &Rig) -> Vec<Value> {
    let list = rig.run(["sandbox", "list", "--json"]).await.succeeded().json();
    list["data"].as_array().unwrap().clone()
}

pub(crate) async fn long_command_begins(rig: &Rig) {
    until(|| rig.path("work/begun").exists()).await;
    std::fs::remove_file(rig.path("work/begun")).unwrap();
}

pub(crate) async fn long_command_ends(rig: &Rig) {
    until(|| File::open(rig.path("work/lock")).unwrap().try_lock().is_ok()).await;
}

async fn until(holds: impl Fn() -> bool) {
    let mut ticks = tokio::time::interval(Duration::from_millis(20));
    patiently(async {
        while !holds() {
            ticks.tick().await;
        }
    })
    .await;
}
