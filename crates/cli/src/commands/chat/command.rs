//! Slash commands.

use outboard_client::Effort;

use crate::backend::is_id;
use crate::terminal::{Line, Style};

#[derive(Debug, PartialEq)]
pub(super) enum Command {
    Model(Option<String>),
    Effort(Effort),
    Compact,
    Diff,
    Processes,
    /// The output of a process.
    Output(String),
    Stop(String),
    Help,
    Exit,
}

/// Name, arguments and purpose.
const COMMANDS: [(&str, &str, &str); 7] = [
    ("/model", "[PROVIDER/ID]", "list the models, or change to one"),
    ("/effort", "LEVEL", "none, low, medium, high, xhigh or max"),
    ("/compact", "", "summarise the conversation to make room"),
    ("/diff", "", "show what has changed in the files"),
    ("/processes", "[[stop] ID]", "list background processes; read or stop one"),
    ("/help", "", "list the commands and keys"),
    ("/exit", "", "leave; the session is kept"),
];

const KEYS: [(&str, &str); 7] = [
    ("Enter", "send; during a turn, steer it"),
    ("Ctrl-J, Alt-Enter, \\ Enter", "start a new line"),
    ("Ctrl-C", "cancel the turn, else clear the line, else leave"),
    ("Esc", "cancel the turn"),
    ("Up, Down", "earlier messages"),
    ("Ctrl-R", "earlier messages that contain what is typed"),
    ("Tab", "complete a command"),
];

impl Command {
    /// `None` for a message, such as one that starts with a path or a space.
    pub(super) fn parse(text: &str) -> Option<Result<Self, String>> {
        let mut words = text.strip_prefix('/')?.split_whitespace();
        let name = words.next().unwrap_or("help").to_lowercase();
        if !name.chars().all(|letter| letter.is_ascii_alphabetic()) {
            return None;
        }
        Some(match (name.as_str(), &words.take(3).collect::<Vec<_>>()[..]) {
            ("model", []) => Ok(Self::Model(None)),
            ("model", [model]) if model.contains('/') => Ok(Self::Model(Some((*model).into()))),
            ("effort", [level]) => level.parse().map(Self::Effort).map_err(|why| format!("{why}")),
            ("compact", []) => Ok(Self::Compact),
            ("diff", []) => Ok(Self::Diff),
            ("processes", []) => Ok(Self::Processes),
            ("processes", ["stop", id]) if is_id(id) => Ok(Self::Stop((*id).into())),
            ("processes", [id]) if is_id(id) && *id != "stop" => Ok(Self::Output((*id).into())),
            ("help", []) => Ok(Self::Help),
            ("exit" | "quit", []) => Ok(Self::Exit),
            _ => Err(match COMMANDS.iter().find(|(known, ..)| known[1..] == name) {
                Some((name, arguments, _)) => format!("write it as: {name} {arguments}"),
                None => format!(
                    "there is no /{name:.40}; see /help, or put a space first to send it as it is"
                ),
            }),
        })
    }
}

pub(super) fn help() -> Vec<Line> {
    let keys = KEYS.iter().map(|(key, purpose)| entry(key, purpose));
    suggestions("/").into_iter().chain([Line::default()]).chain(keys).collect()
}

/// The commands that `typed` could become.
pub(super) fn suggestions(typed: &str) -> Vec<Line> {
    let row = |(name, arguments, purpose)| entry(&format!("{name} {arguments}"), purpose);
    matching(typed).map(row).collect()
}

/// What `typed` lacks to be the first of its [`suggestions`].
pub(super) fn completion(typed: &str) -> Option<String> {
    let (name, arguments, _) = matching(typed).next()?;
    Some(name[typed.len()..].to_owned() + if arguments.is_empty() { "" } else { " " })
}

fn matching(typed: &str) -> impl Iterator<Item = (&'static str, &'static str, &'static str)> {
    COMMANDS.into_iter().filter(move |(name, ..)| !typed.is_empty() && name.starts_with(typed))
}

fn entry(name: &str, purpose: &str) -> Line {
    Line::new(Style::ACCENT, &format!("  {name:28}")).then(Style::DIM, purpose)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_a_message_and_a_mistyped_command_is_not() {
        for message in ["/etc/hosts is empty", " /diff", "what does /diff do?", "/a.out fails"] {
            assert_eq!(Command::parse(message), None);
        }
        assert_eq!(Command::parse("/DIFF "), Some(Ok(Command::Diff)));
        for (typed, advice) in
            [("/dif", "/help"), ("/model x", "PROVIDER/ID"), ("/processes stop ..", "[[stop] ID]")]
        {
            assert!(Command::parse(typed).unwrap().unwrap_err().contains(advice), "{typed}");
        }
    }
}
