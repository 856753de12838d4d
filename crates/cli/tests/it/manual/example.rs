//! The blocks of one section, and how they are run.

use tokio::process::Child;

use super::{not_run, pages};
use crate::test_env::{Exited, TestEnv};

/// A command that serves until Ctrl-C is stopped once the first URL that it prints has answered.
const PRELUDE: &str = r#"
outboard() {
  case "$*" in serve* | "demo --serve"* | "sandbox forward"*) ;; *) "$BINARY" "$@"; return ;; esac
  local line= pid
  exec 3< <(exec "$BINARY" "$@"); pid=$!
  until [[ $line =~ http://[0-9.:]+ ]]; do read -r line <&3; echo "$line"; done
  until curl -fsS "$BASH_REMATCH"; do kill -0 $pid; sleep 0.05; done
  kill $pid; cat <&3; wait $pid || [ $? = 130 ]
}
"#;

#[must_use]
pub(super) struct Example {
    pub text: String,
}

impl Example {
    pub(super) fn of(section: &str, language: &str) -> Self {
        let blocks = pages().iter().flat_map(|page| &page.blocks);
        let blocks = blocks.filter(|block| block.section == section && block.language == language);
        let text: String = blocks.map(|block| &*block.text).collect();
        assert!(!text.is_empty(), "there is no {language} block in {section}");
        Self { text }
    }

    /// Puts something of the test's own in place of an address, an image or the like.
    #[track_caller]
    pub(super) fn with(self, shown: &str, used: &str) -> Self {
        assert!(self.text.contains(shown), "no {shown:?} in {}", self.text);
        Self { text: self.text.replace(shown, used) }
    }

    /// Runs it in bash, where each command must succeed.
    pub(super) async fn run(&self, env: &TestEnv) -> Exited {
        let ran = Exited::of(self.start(env)).await.succeeded();
        env.model.assert_sound();
        ran
    }

    /// `NAME=…` keeps the value that the test environment has for it.
    pub(super) fn start(&self, env: &TestEnv) -> Child {
        let filled = |word: &str| match word.strip_suffix("=…") {
            Some(name) => format!("{name}=${name}"),
            None => word.to_owned(),
        };
        let lines = self.text.lines().filter(|line| !not_run::has(line));
        let lines =
            lines.map(|line| line.split(' ').map(filled).collect::<Vec<_>>().join(" ") + "\n");
        let script = PRELUDE.to_owned() + &lines.collect::<String>();
        let mut bash = env.program("bash".as_ref());
        bash.env("BINARY", env!("CARGO_BIN_EXE_outboard"));
        bash.args(["-euo", "pipefail", "-c", &script]).spawn().unwrap()
    }

    /// Of a transcript: the arguments in its first line, `$ outboard …`.
    pub(super) fn arguments(&self) -> Vec<&str> {
        let command = self.text.lines().next().unwrap().strip_prefix("$ outboard ").unwrap();
        let parts = command.split('"').enumerate();
        let words = |(at, part): (_, _)| match at % 2 {
            0 => str::split_whitespace(part).collect(),
            _ => vec![part],
        };
        parts.flat_map(words).collect()
    }

    /// Of a transcript: asserts that its other lines were shown, in order. `…` stands for anything.
    #[track_caller]
    pub(super) fn assert_shown_in(&self, screen: &str) {
        let pieces: Vec<_> = self.text.lines().skip(1).flat_map(|line| line.split('…')).collect();
        assert_in_order(screen, &pieces);
    }
}

#[track_caller]
pub(super) fn assert_in_order(text: &str, pieces: &[&str]) {
    let mut rest = text;
    for piece in pieces {
        let Some((_, after)) = rest.split_once(piece) else { panic!("no {piece:?} in {text}") };
        rest = after;
    }
}
