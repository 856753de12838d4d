//! Styled text, from which escape sequences and control characters are removed as it is built.

use std::iter::repeat_n;

use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use super::{Style, plain, visible};

/// The columns that a tab takes in wrapped text.
pub(crate) const TAB: usize = 4;

#[derive(Clone, Default)]
pub(crate) struct Line(Vec<(Style, String)>);

impl Line {
    pub(crate) fn new(style: Style, text: &str) -> Self {
        Self::default().then(style, text)
    }

    pub(crate) fn note(text: &str) -> Self {
        Self::new(Style::DIM, &format!("· {text}"))
    }

    pub(crate) fn warning(text: &str) -> Self {
        Self::new(Style::WARN, &format!("! {text}"))
    }

    /// One line of a patch, in its colour and with nothing hidden.
    pub(crate) fn of_patch(line: &str) -> Self {
        let style = match line.as_bytes() {
            [b'+', b'+', b'+', ..] | [b'-', b'-', b'-', ..] | [b'd', b'i', b'f', b'f', ..] => {
                Style::BOLD
            }
            [b'+', ..] => Style::GOOD,
            [b'-', ..] => Style::REMOVED,
            [b'@', ..] => Style::ACCENT,
            _ => Style::PLAIN,
        };
        Self::new(style, &visible(line))
    }

    #[must_use]
    pub(crate) fn then(mut self, style: Style, text: &str) -> Self {
        self.0.push((style, plain(text)));
        self
    }

    #[must_use]
    pub(crate) fn join(mut self, more: Self) -> Self {
        self.0.extend(more.0);
        self
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.iter().all(|(_, text)| text.is_empty())
    }

    pub(crate) fn width(&self) -> usize {
        self.graphemes().map(|(_, grapheme)| grapheme.width()).sum()
    }

    /// Rows of at most `columns`, broken between words where they can be. The first starts with
    /// `lead`, and the others with `indent`.
    pub(crate) fn wrapped(&self, columns: usize, lead: &Self, indent: &Self) -> Vec<Self> {
        let graphemes: Vec<_> = self.graphemes().collect();
        let (mut rows, mut rest) = (Vec::new(), &graphemes[..]);
        while rows.is_empty() || !rest.is_empty() {
            let mut row = if rows.is_empty() { lead } else { indent }.clone();
            let (end, next) = row_end(rest, columns.saturating_sub(row.width()));
            let runs = rest[..end].chunk_by(|one, other| one.0 == other.0);
            row.0.extend(
                runs.map(|run| (run[0].0, run.iter().map(|(_, grapheme)| *grapheme).collect())),
            );
            rows.push(row);
            rest = &rest[next..];
        }
        rows
    }

    /// Like [`Self::wrapped`], with no margin.
    pub(crate) fn rows(&self, columns: usize) -> Vec<Self> {
        self.wrapped(columns, &Self::default(), &Self::default())
    }

    /// With its newline. `paint` is [`Style::on_stdout`] or [`Style::on_stderr`].
    pub(crate) fn render(&self, paint: fn(Style, &str) -> String) -> String {
        self.0.iter().map(|(style, text)| paint(*style, text)).chain(["\n".into()]).collect()
    }

    fn graphemes(&self) -> impl Iterator<Item = (Style, &str)> {
        self.0.iter().flat_map(|(style, text)| {
            text.graphemes(true).flat_map(|grapheme| match grapheme {
                "\t" => repeat_n((*style, " "), TAB),
                _ => repeat_n((*style, grapheme), 1),
            })
        })
    }
}

/// Where a row ends, and where the next one starts. A row takes at least one grapheme.
fn row_end(graphemes: &[(Style, &str)], columns: usize) -> (usize, usize) {
    let (mut used, mut last_break) = (0, None);
    for (at, (_, grapheme)) in graphemes.iter().enumerate() {
        match *grapheme {
            "\n" => return (at, at + 1),
            _ if at == 0 => {}
            " " => last_break = Some((at, at + 1)),
            // Chinese and Japanese have no spaces to break at.
            _ if grapheme.width() > 1 => last_break = Some((at, at)),
            _ => {}
        }
        used += grapheme.width();
        if used > columns && at > 0 {
            return last_break.unwrap_or((at, at));
        }
    }
    (graphemes.len(), graphemes.len())
}

#[cfg(test)]
impl Line {
    pub(crate) fn text_of(lines: &[Self]) -> String {
        lines.iter().map(|line| line.render(|_, text| text.to_owned())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_break_between_words_and_wide_characters_and_inside_long_words() {
        let line = Line::new(Style::PLAIN, "one tw").then(Style::BOLD, "o 界界界界 abcdefghij\nz");
        let rows = line.wrapped(9, &Line::new(Style::DIM, "> "), &Line::new(Style::DIM, "  "));
        assert_eq!(Line::text_of(&rows), "> one two\n  界界界\n  界\n  abcdefg\n  hij\n  z\n");
        assert_eq!(Line::text_of(&Line::new(Style::PLAIN, "界界").rows(0)), "界\n界\n");
    }
}
