//! All that the scripted model can say on the tour.

use std::time::Duration;

use super::model::{Reply, Request, Script};

pub(super) const TOUR: Script =
    Script { reply, latency: Duration::ZERO, pace: Duration::from_millis(12) };

pub(super) const CHAT: &str = "What is Outboard?";
pub(super) const LOOK: &str = "Look around your computer.";
pub(super) const BUILD: &str = "Run the slow build.";

pub(super) const LOOK_COMMAND: &str =
    r#"echo "uid $(id -u), in $PWD"; touch /etc/passwd 2>/dev/null || echo "/etc is read-only""#;
/// Each start adds a line to `runs`, so that a second one would show.
const BUILD_COMMAND: &str =
    "echo x >> runs; echo building; sleep 3; echo built; echo \"runs: $(wc -l < runs)\"";

fn reply(Request { prompt, results, .. }: &Request) -> Reply {
    let say = |text: &str| Reply::say(text);
    let run = |text: &str, command| say(text).exec(command);
    let has = |words: &str| prompt.to_lowercase().contains(words);
    match results.last() {
        Some(result) => {
            let lines: Vec<_> = result.lines().filter(|line| *line != "[Exit code 0]").collect();
            say(&format!("The command reported: {}.", lines.join("; ")))
        }
        None if has("look") => run("That takes a computer.", LOOK_COMMAND),
        None if has("build") => run("Starting the build.", BUILD_COMMAND),
        None if has("outboard") => say(
            "An agent whose loop runs outside its sandbox. I answer at once, and get a computer only when a tool needs one.",
        ),
        None => say(&format!(
            "I am a script, not a model. I know three prompts: \"{CHAT}\", \"{LOOK}\" and \"{BUILD}\""
        )),
    }
}
