//! All that the scripted model can do in the console. Each scenario shows off a part of it.

use std::time::Duration;

use serde_json::json;

use super::model::{Reply, Request, Script};
use super::tour_script::{BUILD, CHAT, LOOK, LOOK_COMMAND};

/// About as fast as a hosted model, so that the timeline looks like a real one.
pub(super) const SCRIPT: Script =
    Script { reply, latency: Duration::from_millis(700), pace: Duration::from_millis(40) };

pub(super) const BUG: &str = "Write a slug function, test it, and fix what fails.";
pub(super) const PAGE: &str = "Draw a chart and serve it on a page.";
const REVIEW: &str = "Review slug.sh and name one case that its tests miss.";

/// Replies, each with words that the results of its calls must hold for the scenario to go on.
type Scenario = Vec<(Reply, &'static str)>;

const SUCCESS: &str = "[Exit code 0]";

fn reply(request: &Request) -> Reply {
    let results = request.results.join("\n");
    let mut rest =
        scenario(&request.prompt, &results).into_iter().skip(request.step.saturating_sub(1));
    let went_well =
        request.step == 0 || rest.next().is_some_and(|(_, expected)| results.contains(expected));
    match rest.next() {
        Some((reply, _)) if went_well => reply,
        _ => Reply::say(
            "That is not what my script expects, so I will stop here; a real model would find \
             another way. If a command could not run, `outboard doctor` says what is missing.",
        ),
    }
}

fn scenario(prompt: &str, results: &str) -> Scenario {
    let lower = prompt.to_lowercase();
    let has = |keywords: &[&str]| {
        lower.split(|c: char| !c.is_alphanumeric()).any(|word| keywords.contains(&word))
    };
    let only = |text: &str| vec![(Reply::say(text), "")];
    let run = |before: &str, command: &str, after: &str| {
        vec![(Reply::say(before).exec(command), "[Exit code"), (Reply::say(after), "")]
    };
    match prompt.strip_prefix('$') {
        Some(command) => run("", command.trim(), "That ran in this session's own sandbox."),
        None if prompt.starts_with("Write a summary of the conversation") => {
            only("The user is looking round Outboard's console, with a script for a model.")
        }
        None if prompt == REVIEW => review(),
        None if has(&["slug", "bug", "fix", "test", "tests"]) => bug(),
        None if has(&["chart", "page", "serve", "server", "port", "website"]) => page(results),
        None if has(&["build", "slow"]) => run(
            "This takes twenty seconds. Meanwhile, try steering me, queueing a message, or cancelling.",
            "for part in $(seq 20); do echo \"compiling part $part of 20\"; sleep 1; done",
            "The build is done.",
        ),
        None if has(&["look", "computer", "files", "sandbox"]) => run(
            "That takes a computer.",
            LOOK_COMMAND,
            "That is all mine. Left alone, it goes to sleep in a moment and keeps its files.",
        ),
        None if has(&["outboard"]) => only(&format!("{ABOUT}\n\n{}", menu())),
        None => only(&format!(
            "I am a script, not a model, so I can't answer that. With a provider's key, \
             `outboard serve` gives you this console with a real one.\n\n{}",
            menu()
        )),
    }
}

fn menu() -> String {
    format!(
        "### What I can do here\n\n\
         - **{BUG}** Edits, live output and a subagent.\n\
         - **{PAGE}** An image, an approval, a process and a port.\n\
         - **{BUILD}** Time to steer or cancel.\n\
         - **{LOOK}**\n\
         - **{CHAT}**\n\
         - `$ uname -a`, or any other command after a dollar expected."
    )
}

const ABOUT: &str = "An agent platform whose engine runs **outside** its sandbox. This answer \
    needed no computer, so none was started: see the timeline.\n\n\
    | | Engine inside the sandbox | Outboard |\n|---|---|---|\n\
    | First word | After the sandbox boots | At once |\n\
    | While the model thinks | The sandbox runs | It can sleep |\n\
    | Your keys | In the sandbox, or behind a proxy | In the backend |";

const SLUG: &str = r#"# Turns a title into the last part of a URL.
slug() {
  printf '%s\n' "$1" |
    tr 'A-Z' 'a-z' |
    sed 's/[^a-z0-9]/-/g'
}
"#;

const SLUG_TESTS: &str = r#". ./slug.sh
failed=0
check() {
  sleep 0.25
  if [ "$(slug "$1")" = "$2" ]; then
    echo "ok    $1"
  else
    echo "FAIL  $1 gave $(slug "$1"), not $2"
    failed=1
  fi
}
check 'Hello World' hello-world
check 'Release 2' release-2
check 'Fast, safe & simple!' fast-safe-simple
exit $failed
"#;

fn bug() -> Scenario {
    let write = Reply::say("I'll write the function and its tests, then run them.")
        .thinking(
            "A slug is lower case, with dashes between words. Plain shell will do, so nothing needs \
             installing. The tests should cover the easy case, digits, and a title with punctuation, \
             since that is where such functions go wrong. None of this planning needs a computer, \
             and so none is running yet. It starts when I make my first tool call.",
        )
        .call("write_file", json!({"path": "slug.sh", "content": SLUG}))
        .call("write_file", json!({"path": "test.sh", "content": SLUG_TESTS}))
        .exec("sh test.sh");
    let fix = json!({
        "path": "slug.sh",
        "old": "    tr 'A-Z' 'a-z' |\n    sed 's/[^a-z0-9]/-/g'",
        "new": "    tr 'A-Z' 'a-z' |\n    tr -cs 'a-z0-9\\n' '-' |\n    sed 's/^-//; s/-$//'",
    });
    let repair = Reply::say("Each mark becomes a dash of its own. A *run* of them should become one.")
        .thinking(
            "The third test fails. The comma and the space after it each turned into a dash, the \
             ampersand with its spaces gave three, and the exclamation mark left one dangling at the \
             end. So there are two faults: runs are not squeezed, and the ends are not trimmed. I \
             could repeat the class in sed, but the syntax for that differs between GNU and BSD. tr \
             can both complement a set and squeeze the result, and does so alike everywhere. It must \
             spare the newline, or that would become a dash too. Then sed only has to trim. Does \
             that keep the first two tests passing? A single space is a run of one, and digits are \
             in the set, so it does. While I have been thinking this through, the sandbox has had \
             nothing to do and has gone to sleep with its files. The edit will wake it. Afterwards I \
             will run the tests again and ask for a second opinion.",
        )
        .call("edit_file", fix)
        .exec("sh test.sh");
    let report = "All three tests pass.\n\n\
        - **The bug:** every punctuation mark became its own dash.\n\
        - **The fix:** `tr -cs` squeezes each run into one, and `sed` trims the ends.\n\
        - **Still open:** the review found that accented letters are dropped.\n\n\
        The timeline shows how little of this needed a running sandbox. Ask me anything to see \
        what else I can do.";
    vec![
        (write, "FAIL"),
        (repair, SUCCESS),
        (Reply::say("").call("subagent", json!({"task": REVIEW})), ""),
        (Reply::say(report), ""),
    ]
}

fn review() -> Scenario {
    let verdict = "It is sound for ASCII, but no test has an accent: `Café` would become `caf`.";
    vec![
        (Reply::say("").call("read_file", json!({"path": "slug.sh"})), "slug"),
        (Reply::say(verdict), ""),
    ]
}

const CHART: &str = r#"import struct, zlib

WIDTH, HEIGHT, BARS = 480, 180, [40, 65, 50, 95, 120, 105, 140, 160]


def pixel(x, y):
    inside = 10 <= x % 60 < 50 and HEIGHT - y <= BARS[x // 60]
    return b"\x3b\x6f\xe0" if inside else b"\xf4\xf4\xf1"


def chunk(data):
    return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))


rows = b"".join(b"\0" + b"".join(pixel(x, y) for x in range(WIDTH)) for y in range(HEIGHT))
head = b"IHDR" + struct.pack(">2I5B", WIDTH, HEIGHT, 8, 2, 0, 0, 0)
with open("chart.png", "wb") as file:
    file.write(b"\x89PNG\r\n\x1a\n")
    file.writelines(map(chunk, [head, b"IDAT" + zlib.compress(rows), b"IEND"]))
"#;

const INDEX: &str = r#"<!doctype html>
<title>From the sandbox</title>
<body style="font-family: sans-serif; margin: 3em">
<h1>Served from the sandbox</h1>
<img src="chart.png" alt="A bar chart">
"#;

/// `results` holds the port's URL by the time that the last reply is wanted.
fn page(results: &str) -> Scenario {
    let draw = Reply::say("I'll draw the chart with Python, and check how it looks.")
        .call("write_file", json!({"path": "chart.py", "content": CHART}))
        .call("write_file", json!({"path": "index.html", "content": INDEX}))
        .exec("python3 chart.py")
        .call("read_file", json!({"path": "chart.png"}));
    let serve = Reply::say("That will do. This agent must ask before it starts a server.")
        .call("spawn", json!({"command": "python3 -u -m http.server 8000 --bind 127.0.0.1"}));
    let url = results.lines().next().unwrap_or_default();
    let report = format!(
        "The page is at {url}. The server keeps the sandbox awake until you stop it, under \
         **Processes**."
    );
    vec![
        (draw, SUCCESS),
        (serve, "Process running"),
        (Reply::say("").call("port_url", json!({"port": 8000})), "http"),
        (Reply::say(report), ""),
    ]
}
