//! All that the scripted model can say.

pub(super) const CHAT: &str = "What is Outboard?";
pub(super) const LOOK: &str = "Look around your computer.";
pub(super) const BUILD: &str = "Run the slow build.";

const LOOK_COMMAND: &str =
    r#"echo "uid $(id -u), in $PWD"; touch /etc/passwd 2>/dev/null || echo "/etc is read-only""#;
/// Each start adds a line to `runs`, so that a second one would show.
const BUILD_COMMAND: &str =
    "echo x >> runs; echo building; sleep 3; echo built; echo \"runs: $(wc -l < runs)\"";

pub(super) struct Reply {
    pub text: String,
    /// For `exec`.
    pub command: Option<&'static str>,
}

/// `result` is that of the command that this prompt led to, once there is one.
pub(super) fn reply(prompt: &str, result: Option<&str>) -> Reply {
    let say = |text: &str| Reply { text: text.to_owned(), command: None };
    let run = |text: &str, command| Reply { command: Some(command), ..say(text) };
    let has = |words: &str| prompt.to_lowercase().contains(words);
    match result {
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
