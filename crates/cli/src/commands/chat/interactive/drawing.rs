//! Putting a frame together.

use super::{Interactive, Unread};
use crate::client::Answer;
use crate::commands::chat::canvas::{Frame, Size};
use crate::commands::chat::command::suggestions;
use crate::failure::Failure;
use crate::terminal::{Line, Style, fit};

const MOST_INPUT_ROWS: usize = 12;

impl Interactive<'_> {
    pub(super) fn draw(&mut self) -> Result<(), Failure> {
        let size @ Size { columns, rows } = Size::now();
        if let Some(progress) = self.conversation.client.take_progress() {
            self.status.note_progress(progress);
        }
        while let Some(trusted) = self.questions.take_trusted() {
            self.deliver(trusted, Answer::Approve);
        }
        let activity = self.status.activity(self.is_busy(), columns);

        let question = self.questions.unshown();
        let is_new = question.is_some();
        self.transcript.show(question.unwrap_or_default());
        let (done, mut above) = self.transcript.advance(columns);
        let is_displaced = !above.is_empty() || !(is_new || done.is_empty());
        let asked = self.questions.put(!self.editor.text().is_empty(), is_displaced, columns);
        above.push(Line::default());
        above.extend(self.unread.iter().map(|Unread { text, is_stored }| {
            let mark = if *is_stored { "↳ " } else { "… " };
            Line::new(Style::DIM, mark).then(Style::DIM, &fit(text, columns.saturating_sub(2)))
        }));
        let asked = asked.filter(|_| !self.status.is_offline && !self.status.is_cancelling);
        above.extend(asked.unwrap_or_else(|| Vec::from_iter(activity)));

        let prompt = match self.questions.is_put() {
            true => Line::new(Style::WARN, "? "),
            false => Line::new(Style::ACCENT, "> "),
        };
        let height = (rows / 2).clamp(1, MOST_INPUT_ROWS);
        let (input, cursor) = self.editor.rows(&prompt, columns, height);
        let mut below = suggestions(self.editor.text());
        below.push(self.status.summary(&self.conversation.model(), columns));
        self.canvas.draw(&done, Frame { above, input, cursor, below }, size)
    }

    /// Leaves only what is final on the screen, with the cursor beneath it.
    pub(super) fn wipe(&mut self) -> Result<(), Failure> {
        let size = Size::now();
        let (mut done, _) = self.transcript.advance(size.columns);
        done.push(Line::default());
        self.canvas.draw(&done, Frame::default(), size)
    }
}
