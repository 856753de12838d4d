use std::io::{self, IsTerminal};
use std::sync::LazyLock;

use crate::settings::variable;

/// A colour or a weight. It is left out for pipes, for dumb terminals and under `NO_COLOR`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Style(&'static str);

impl Style {
    pub(crate) const PLAIN: Self = Self("");
    pub(crate) const BOLD: Self = Self("1");
    pub(crate) const DIM: Self = Self("2");
    pub(crate) const ITALIC: Self = Self("3");
    pub(crate) const LINK: Self = Self("4");
    pub(crate) const STRIKETHROUGH: Self = Self("9");
    pub(crate) const HEADING: Self = Self("1;35");
    pub(crate) const BAD: Self = Self("1;31");
    pub(crate) const REMOVED: Self = Self("31");
    pub(crate) const GOOD: Self = Self("32");
    pub(crate) const WARN: Self = Self("33");
    pub(crate) const ACCENT: Self = Self("36");

    pub(crate) fn on_stdout(self, text: &str) -> String {
        static STYLED: LazyLock<bool> = LazyLock::new(|| Style::is_supported(&io::stdout()));
        self.paint(text, *STYLED)
    }

    pub(crate) fn on_stderr(self, text: &str) -> String {
        static STYLED: LazyLock<bool> = LazyLock::new(|| Style::is_supported(&io::stderr()));
        self.paint(text, *STYLED)
    }

    /// Whether `stream` may be sent escape sequences.
    pub(crate) fn is_supported(stream: &impl IsTerminal) -> bool {
        let is_dumb = variable("TERM").is_some_and(|term| term == "dumb");
        stream.is_terminal() && !is_dumb && variable("NO_COLOR").is_none()
    }

    fn paint(self, text: &str, is_styled: bool) -> String {
        if is_styled && !self.0.is_empty() {
            format!("\x1b[{}m{text}\x1b[0m", self.0)
        } else {
            text.to_owned()
        }
    }
}
