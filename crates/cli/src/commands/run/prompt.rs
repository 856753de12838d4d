//! The message that `run` sends: its argument, stdin and images.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};

use clap::Args;
use outboard_client::Message;

use crate::commands::{MAX_MESSAGE_BYTES, stdin};
use crate::failure::Failure;
use crate::terminal;

/// More than any prompt or image that a session takes, in any encoding. It stops an endless input.
const MAX_BYTES: usize = 24 << 20;
const TOO_LARGE: &str = "it is too large; show large files to the agent with --dir or --mount";

#[derive(Args)]
pub(super) struct Prompt {
    /// What to ask; piped input is sent with it. With neither, --session finishes an interrupted turn
    prompt: Option<String>,
    /// Send a PNG, JPEG, GIF or WebP image with the prompt; - is stdin (repeatable)
    #[arg(long, value_name = "IMAGE")]
    attach: Vec<PathBuf>,
    /// Leave stdin unread, as in a `while read` loop
    #[arg(short, long)]
    no_stdin: bool,
    /// Wait for stdin, although it is silent for over 3 seconds
    #[arg(long, conflicts_with = "no_stdin")]
    wait_for_stdin: bool,
}

impl Prompt {
    /// `None` asks to finish the open turn of the session.
    pub(super) fn read(&self, has_session: bool) -> Result<Option<Message>, Failure> {
        let is_dash = self.prompt.as_deref() == Some("-");
        let typed = self.prompt.as_deref().filter(|text| !is_dash && !text.trim().is_empty());
        let is_stdin_free = !self.no_stdin && !self.attach.iter().any(|path| is_stdin(path));
        let input = match (is_dash, is_stdin_free) {
            (true, true) => read_text()?,
            (true, false) => {
                return Err(Failure::usage(
                    "- reads the prompt from stdin, so it cannot go with -n or with --attach -",
                ));
            }
            (false, true) if self.wait_for_stdin || !io::stdin().is_terminal() => {
                self.read_piped(typed.is_some() || has_session || !self.attach.is_empty())?
            }
            (false, _) => String::new(),
        };
        let text = match (typed, input.trim().is_empty()) {
            (Some(typed), true) => typed.to_owned(),
            (Some(typed), false) => {
                format!("{typed}\n\n<stdin>\n{}\n</stdin>", input.trim_end_matches('\n'))
            }
            (None, false) => input,
            (None, true) if !self.attach.is_empty() => String::new(),
            (None, true) if has_session && self.prompt.is_none() => return Ok(None),
            (None, true) => {
                return Err(Failure::usage(
                    "there is no prompt; give one, as in: outboard run \"Hello\"",
                ));
            }
        };
        let attach = |message: Message, path: &PathBuf| match read_image(path) {
            Ok(image) => Ok(message.image(image)),
            Err(cause) => Err(Failure::usage(format!("cannot attach {}: {cause}", path.display()))),
        };
        self.attach.iter().try_fold(Message::new(text), attach).map(Some)
    }

    /// Piped input that `-` did not ask for. If the command can do without it, stderr says whether it was sent.
    fn read_piped(&self, is_optional: bool) -> Result<String, Failure> {
        if !is_optional {
            return read_text();
        }
        if !self.wait_for_stdin && !stdin::becomes_readable() {
            terminal::warn(&format!(
                "stdin was silent for {} s, so it is skipped; --wait-for-stdin waits for it, and -n skips it at once",
                stdin::TIMEOUT.as_secs()
            ));
            return Ok(String::new());
        }
        let text = read_text()?;
        if !text.trim().is_empty() {
            terminal::note(&format!(
                "sending {} bytes from stdin; -n leaves it unread",
                text.len()
            ));
        }
        Ok(text)
    }
}

fn is_stdin(path: &Path) -> bool {
    ["-", "/dev/stdin", "/dev/fd/0"].iter().any(|name| path == Path::new(name))
}

fn read_text() -> Result<String, Failure> {
    let unreadable = |cause: &dyn Display| {
        let advice = "-n leaves stdin unread, and --attach - sends it as an image";
        Failure::usage(format!("cannot send stdin: {cause}\n{advice}."))
    };
    let bytes = read_stdin().map_err(|cause| unreadable(&cause))?;
    let text = outboard::input::decode_text(&bytes).map_err(|cause| unreadable(&cause))?;
    if text.len() > MAX_MESSAGE_BYTES {
        return Err(unreadable(&format!("a message holds 4 MiB, so {TOO_LARGE}")));
    }
    Ok(text)
}

/// Reads to the end, since the start of a log could be taken for the whole.
fn read_stdin() -> io::Result<Vec<u8>> {
    let (mut bytes, mut has_warned) = (Vec::new(), io::stdin().is_terminal());
    while bytes.len() <= MAX_BYTES {
        if !has_warned && !stdin::becomes_readable() {
            terminal::warn("waiting for the end of stdin");
            has_warned = true;
        }
        match stdin::read()? {
            more if more.is_empty() => return Ok(bytes),
            more => bytes.extend(more),
        }
    }
    Err(io::Error::other(TOO_LARGE))
}

fn read_image(path: &Path) -> io::Result<Vec<u8>> {
    if is_stdin(path) {
        return read_stdin();
    }
    let mut bytes = Vec::new();
    if File::open(path)?.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)? > MAX_BYTES {
        return Err(io::Error::other(TOO_LARGE));
    }
    Ok(bytes)
}
