//! What the scripted model says, on the tour and in the console.

use std::sync::LazyLock;
use std::time::Duration;

use serde::Deserialize;

use super::model::{Reply, Request, Script};

pub(super) const TOUR: Script =
    Script { reply: on_tour, latency: Duration::ZERO, pace: Duration::from_millis(12) };
/// About as fast as a hosted model, so that the timeline looks like a real one.
pub(super) const CONSOLE: Script = Script {
    reply: in_console,
    latency: Duration::from_millis(700),
    pace: Duration::from_millis(40),
};

pub(super) const CHAT: &str = "What is Outboard?";
pub(super) const LOOK: &str = "Look around your computer.";
pub(super) const BUILD: &str = "Run the slow build.";
pub(super) const BUG: &str = "Write a slug function, test it, and fix what fails.";
pub(super) const PAGE: &str = "Draw a chart and serve it on a page.";

/// Each start adds a line to `runs`, so that a second one would show.
const BUILD_COMMAND: &str =
    "echo x >> runs; echo building; sleep 3; echo built; echo \"runs: $(wc -l < runs)\"";

static FILE: LazyLock<ScenarioFile> =
    LazyLock::new(|| toml::from_str(include_str!("scenarios.toml")).expect("a test parses it"));

#[derive(Deserialize)]
struct ScenarioFile {
    menu: String,
    scenarios: Vec<Scenario>,
}

#[derive(Deserialize)]
struct Scenario {
    prefix: Option<String>,
    #[serde(default)]
    keywords: Vec<String>,
    replies: Vec<Reply>,
}

fn on_tour(request: &Request) -> Reply {
    match (request.results.last(), &*request.prompt) {
        (Some(result), _) => {
            let lines: Vec<_> = result.lines().filter(|line| *line != "[Exit code 0]").collect();
            Reply::say(&format!("The command reported: {}.", lines.join("; ")))
        }
        (None, LOOK) => in_console(request),
        (None, BUILD) => Reply::exec("Starting the build.", BUILD_COMMAND),
        (None, _) => Reply::say(
            "An agent whose loop runs outside its sandbox. I answer at once, and get a computer only when a tool needs one.",
        ),
    }
}

fn in_console(Request { prompt, step, results }: &Request) -> Reply {
    let (replies, results) = (replies_to(prompt), results.join("\n"));
    let previous = step.checked_sub(1).and_then(|step| replies.get(step));
    let went_well = previous.is_none_or(|reply| results.contains(&reply.expects));
    let Some(reply) = replies.get(*step).filter(|_| went_well) else {
        return Reply::say(
            "That is not what my script expects, so I will stop here; a real model would find \
             another way. If a command could not run, `outboard doctor` says what is missing.",
        );
    };
    let result = results.lines().next().unwrap_or_default();
    let text = reply.text.replace("{menu}", &FILE.menu).replace("{result}", result);
    Reply { text, ..reply.clone() }
}

fn replies_to(prompt: &str) -> Vec<Reply> {
    if let Some(command) = prompt.strip_prefix('$') {
        let run = Reply { expects: "[Exit code".into(), ..Reply::exec("", command.trim()) };
        return vec![run, Reply::say("That ran in this session's own sandbox.")];
    }
    let words = Vec::from_iter(prompt.split(|c: char| !c.is_alphanumeric()).map(str::to_lowercase));
    let fitting = FILE.scenarios.iter().find(|Scenario { prefix, keywords, .. }| {
        prefix.as_deref().is_some_and(|prefix| prompt.starts_with(prefix))
            || keywords.iter().any(|keyword| words.contains(keyword))
    });
    fitting.map(|scenario| scenario.replies.clone()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_prompt_of_the_menu_has_its_scenario_which_stops_at_an_unexpected_result() {
        let reply = |prompt: &str, step, result: &str| {
            in_console(&Request { prompt: prompt.into(), step, results: vec![result.into()] }).text
        };
        let menu = reply("Hello", 0, "");
        for (prompt, step, result, wanted) in [
            (CHAT, 0, "", "An agent platform"),
            (LOOK, 1, "[Exit code 0]", "That is all mine"),
            (BUILD, 0, "", "This takes twenty seconds"),
            (BUG, 1, "FAIL", "Each mark"),
            (BUG, 1, "ok", "That is not what my script expects"),
            (PAGE, 3, "http://here\nmore", "The page is at http://here. "),
            ("$ uname -a", 1, "[Exit code 1]", "That ran"),
        ] {
            assert!(menu.contains(prompt), "{prompt}");
            assert!(reply(prompt, step, result).starts_with(wanted), "{prompt}");
        }
    }
}
