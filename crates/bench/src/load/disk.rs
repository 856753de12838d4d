//! Two sandboxes write all that they can, while a third session works.

use std::cell::Cell;
use std::path::Path;

use anyhow::{Result, ensure};
use outboard_testkit::{Answer, Conversation};
use serde_json::json;
use tokio::process::Command;

use super::{Setup, slowest, succeeded};
use crate::context::{Bench, output};
use crate::measure::now;
use crate::report::row;

const FILLERS: [&str; 2] = ["yes > big", "seq 1000000 | xargs touch"];
const ORDINARY: &str = "date > note && cat note";
/// The disk is fullest when the others have stopped.
const TURNS_AFTERWARDS: usize = 20;

pub(crate) async fn all(bench: &Bench) -> Result<()> {
    let data = bench.folder()?;
    fill(bench, data.path(), "this disk").await?;
    if !rustix::process::geteuid().is_root() {
        println!("| A disk of 128 MB | needs root | | | |");
        return Ok(());
    }
    let small = bench.folder()?;
    let options = ["-t", "tmpfs", "-o", "size=128m,nr_inodes=32k", "tmpfs"];
    output(Command::new("mount").args(options).arg(small.path())).await?;
    let outcome = fill(bench, small.path(), "a disk of 128 MB").await;
    output(Command::new("umount").arg("--lazy").arg(small.path())).await?;
    outcome
}

async fn fill(bench: &Bench, data: &Path, disk: &str) -> Result<()> {
    let setup = Setup::start(bench, data, run_the_message).await?;
    let server = &setup.server;
    let fillers = [server.session(FILLERS[0]).await, server.session(FILLERS[1]).await];
    let turns_left = Cell::new(usize::MAX);
    let filling = async {
        tokio::join!(setup.first_turn(&fillers[0]), setup.first_turn(&fillers[1]));
        turns_left.set(TURNS_AFTERWARDS);
    };
    let working = async {
        let (mut times, mut failures) = (Vec::new(), 0);
        while turns_left.replace(turns_left.get().saturating_sub(1)) > 0 {
            let began = now();
            let session = server.session(ORDINARY).await;
            failures += usize::from(!succeeded(&setup.first_turn(&session).await));
            times.push(now() - began);
            failures += usize::from(server.client.delete(&session).await.status != 204);
        }
        (times, failures)
    };
    let ((), (times, failures)) = tokio::join!(filling, working);

    let title = format!("While two sandboxes fill {disk}: slowest of {} turns", times.len());
    row(&title, slowest(&times)?, "ms", None);
    row("Failed", failures as f64, "turns", None);
    let began = now();
    for session in &fillers {
        let reply = server.client.delete(session).await;
        ensure!(reply.status == 204, "{session} was not deleted: {}", reply.text());
    }
    row("Deleting the two", now() - began, "ms", None);
    Ok(())
}

fn run_the_message(conversation: &Conversation) -> Answer {
    if conversation.replies() > 0 {
        return Answer::text("Done.");
    }
    let command = FILLERS.into_iter().find(|it| conversation.mentions(it)).unwrap_or(ORDINARY);
    Answer::call("exec", json!({"command": command, "timeout_seconds": 600}))
}
