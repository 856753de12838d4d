//! The message that `run` sends.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::PathBuf;

use outboard::Message;

use crate::failure::Failure;

/// More than any prompt or image that a session takes, in any encoding. It stops an endless input.
const MAX_BYTES: u64 = 24 << 20;

/// `None` asks to finish the open turn of the session.
pub(super) fn read(
    prompt: Option<&str>,
    images: &[PathBuf],
    has_session: bool,
) -> Result<Option<Message>, Failure> {
    let text = match prompt {
        None if has_session && images.is_empty() => return Ok(None),
        None if has_session || io::stdin().is_terminal() => String::new(),
        None | Some("-") => {
            let unreadable = |cause: &dyn std::fmt::Display| {
                Failure::usage(format!("cannot read the prompt from stdin: {cause}"))
            };
            let bytes = read_bounded(io::stdin()).map_err(|cause| unreadable(&cause))?;
            outboard::input::decode_text(&bytes).map_err(|cause| unreadable(&cause))?
        }
        Some(text) => text.to_owned(),
    };
    if text.trim().is_empty() && images.is_empty() {
        return Err(Failure::usage("there is no prompt; give one, as in: outboard run \"Hello\""));
    }
    let attach = |message: Message, path: &PathBuf| match File::open(path).and_then(read_bounded) {
        Ok(image) => Ok(message.image(image)),
        Err(cause) => Err(Failure::usage(format!("cannot attach {}: {cause}", path.display()))),
    };
    images.iter().try_fold(Message::new(text), attach).map(Some)
}

fn read_bounded(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if source.take(MAX_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_BYTES {
        return Err(io::Error::other(
            "it is too large; show large files to the agent with --dir or --mount",
        ));
    }
    Ok(bytes)
}
