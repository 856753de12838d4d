//! Exit codes, and the message that goes with one.

use std::fmt;
use std::process::ExitCode;

use outboard::ErrorKind;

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

    /// Ends with `code`, when all there is to say has been said.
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

impl From<outboard::Error> for Failure {
    fn from(error: outboard::Error) -> Self {
        match error.kind() {
            ErrorKind::Invalid | ErrorKind::NotFound | ErrorKind::TooLarge => Self::usage(error),
            _ => Self::failed(error),
        }
    }
}

impl From<outboard::sandbox::Error> for Failure {
    fn from(error: outboard::sandbox::Error) -> Self {
        outboard::Error::from(error).into()
    }
}
