//! Exit codes, and the message that goes with one.

use std::fmt;
use std::process::ExitCode;

use outboard_client::{Error, ErrorCode, ErrorKind};

use crate::terminal::{self, Style};

/// Why a command ends with a code other than 0.
#[derive(Debug)]
pub(crate) struct Failure {
    code: u8,
    message: String,
}

impl Failure {
    pub(crate) const CANCELLED: u8 = 130;

    /// The work was tried and did not succeed: exit code 1.
    pub(crate) fn failed(message: impl fmt::Display) -> Self {
        Self { code: 1, message: message.to_string() }
    }

    /// The command line or a setting is wrong: exit code 2.
    pub(crate) fn usage(message: impl fmt::Display) -> Self {
        Self { code: 2, message: message.to_string() }
    }

    pub(crate) fn cancelled() -> Self {
        Self::silent(Self::CANCELLED)
    }

    /// Ends with `code` and no message.
    pub(crate) fn silent(code: u8) -> Self {
        Self { code, message: String::new() }
    }

    pub(crate) fn is_silent(&self) -> bool {
        self.message.is_empty()
    }

    pub(crate) fn report(self) -> ExitCode {
        if !self.is_silent() {
            let (label, message) = (Style::BAD.on_stderr("error:"), terminal::plain(&self.message));
            terminal::write_stderr(&format!("{label} {message}\n"));
        }
        self.code.into()
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        // The client's own errors end with advice for programs, which is replaced here.
        let advice = match error.error_code() {
            ErrorCode::Unreachable => {
                "start `outboard serve`, or unset OUTBOARD_URL to work without a server"
            }
            ErrorCode::Unauthorized => "set OUTBOARD_TOKEN to its own",
            ErrorCode::BadResponse => {
                "check OUTBOARD_URL, and that this command is as new as the server"
            }
            _ => "",
        };
        let message = match error.to_string().rsplit_once("; ") {
            Some((cause, _)) if !advice.is_empty() => format!("{cause}; {advice}"),
            _ => error.to_string(),
        };
        match error.kind() {
            ErrorKind::Invalid | ErrorKind::NotFound | ErrorKind::TooLarge => Self::usage(message),
            _ => Self::failed(message),
        }
    }
}

impl From<outboard::sandbox::Error> for Failure {
    fn from(error: outboard::sandbox::Error) -> Self {
        Error::from(error).into()
    }
}
