//! The model's reply as it streams. Scrollback cannot be changed, so a row goes there only once no
//! later text can alter it.

mod render;
mod table;

use self::render::render;
use crate::terminal::{Line, Sanitizer, plain};

#[derive(Default)]
pub(super) struct StreamingReply {
    text: String,
    sanitizer: Sanitizer,
    /// How much of the text is from stored messages. The rest is from deltas, and may prove wrong.
    stored: usize,
    /// How much of it is in scrollback.
    committed: usize,
    /// The start of the block that `committed` is in. Nothing before it is parsed again.
    block: usize,
    /// Some of this step's deltas were missed, so the rest must stay out of scrollback.
    has_gap: bool,
}

/// The rows of a whole text. The first is blank.
pub(super) fn rows(text: &str, columns: usize) -> Vec<Line> {
    render(&plain(text), 0, columns).rows.into_iter().map(|(_, row)| row).collect()
}

impl StreamingReply {
    pub(super) fn push(&mut self, delta: &str) {
        self.text += &self.sanitizer.push(delta);
    }

    /// The rows that have become final, and those that may yet change.
    pub(super) fn advance(&mut self, columns: usize) -> (Vec<Line>, Vec<Line>) {
        // A line can turn the one before it into a heading, or into the head of a table.
        let last_two = self.text.rmatch_indices('\n').nth(1).map_or(0, |(at, _)| at + 1);
        self.commit(if self.has_gap { 0 } else { last_two }, columns)
    }

    /// Takes the step's stored text in place of its deltas.
    pub(super) fn confirm(&mut self, text: &str) -> Option<Line> {
        let whole = self.text[..self.stored].to_owned() + &plain(text);
        let is_wrong = !whole.starts_with(&self.text[..self.committed]);
        let (committed, block) = if is_wrong { (0, 0) } else { (self.committed, self.block) };
        *self = Self { stored: whole.len(), text: whole, committed, block, ..Self::default() };
        is_wrong.then(|| Line::note("the text above had a gap; here is the whole reply"))
    }

    /// All the rows that are left. The next text starts a new reply.
    pub(super) fn finish(&mut self, columns: usize) -> Vec<Line> {
        std::mem::take(self).commit(usize::MAX, columns).0
    }

    /// Forgets the step's deltas, since the model is asked again.
    pub(super) fn discard_deltas(&mut self) -> Option<Line> {
        let is_shown = self.committed > self.stored;
        if is_shown {
            (self.committed, self.block) = (0, 0);
        }
        self.text.truncate(self.stored);
        (self.sanitizer, self.has_gap) = (Sanitizer::default(), false);
        is_shown.then(|| Line::note("the unfinished text above is void"))
    }

    /// Deltas may be missed or repeated from here to the step's end.
    pub(super) fn expect_gap(&mut self) {
        self.text.truncate(self.committed.max(self.stored));
        self.has_gap = true;
    }

    fn commit(&mut self, until: usize, columns: usize) -> (Vec<Line>, Vec<Line>) {
        let start = self.block;
        let rendered = render(&self.text[start..], self.committed - start, columns);
        self.committed = until.min(self.text.len()).max(self.committed);
        let blocks = rendered.blocks.iter().map(|block| start + block);
        if let Some(block) = blocks.take_while(|block| *block < self.committed).last() {
            self.block = self.text[..block].rfind('\n').map_or(0, |newline| newline + 1);
        }
        let (mut done, mut live) = (Vec::new(), Vec::new());
        for (at, row) in rendered.rows {
            if start + at < until { &mut done } else { &mut live }.push(row);
        }
        (done, live)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &str = "\
Title
=====
Some **bold** words, a [link](https://example.com) and enough text to wrap.
A second line &#27;[2J.

1. first item, which is long enough to wrap around
   - nested
2. second

   ```sh
   make

   make test
   ```
> quoted
> - [x] done

| Name | Count |
|---|--:|
| 界界 | 7 |
| a long cell that has to be folded | 1000 |

    indented code
---
The end.";

    #[test]
    fn markdown_is_laid_out_for_the_width() {
        let wanted = "
Title

Some bold words, a link
(https://example.com) and enough
text to wrap.
A second line [2J.

1. first item, which is long
   enough to wrap around
   • nested
2. second

     make
     
     make test

│ quoted
│ • [x] done

Name                       Count
─────────────────────────  ─────
界界                           7
a long cell that has to     1000
be folded

  indented code

────────────────────────────────

The end.
";
        assert_eq!(Line::text_of(&rows(SAMPLE, 32)), wanted);
    }

    #[test]
    fn a_reply_looks_the_same_however_it_was_split() {
        for seed in 0..40 {
            let (mut random, mut reply) =
                (fastrand::Rng::with_seed(seed), StreamingReply::default());
            let (mut shown, mut rest) = (Vec::new(), SAMPLE);
            while !rest.is_empty() {
                let (delta, more) =
                    rest.split_at(rest.ceil_char_boundary(random.usize(1..2 + seed as usize)));
                reply.push(delta);
                shown.extend(reply.advance(32).0);
                rest = more;
            }
            assert!(shown.len() > 20, "most rows are final before the end");
            assert!(reply.confirm(SAMPLE).is_none());
            shown.extend(reply.finish(32));
            assert_eq!(Line::text_of(&shown), Line::text_of(&rows(SAMPLE, 32)), "seed {seed}");
        }
    }

    #[test]
    fn missed_deltas_never_cost_a_line_of_the_reply() {
        let (mut reply, whole) = (StreamingReply::default(), "a\nb\nc\nd\ne");
        reply.push("a\nb\nc");
        assert_eq!(Line::text_of(&reply.advance(80).0), "\na\n");
        reply.expect_gap();
        reply.push(whole);
        assert!(reply.advance(80).0.is_empty() && reply.confirm(whole).is_none());
        assert_eq!(Line::text_of(&reply.finish(80)), "b\nc\nd\ne\n");

        reply.push("c\nd\ne");
        reply.advance(80);
        assert!(reply.confirm(whole).is_some());
        assert_eq!(Line::text_of(&reply.finish(80)), "\na\nb\nc\nd\ne\n");
    }

    #[test]
    fn no_depth_of_nesting_leaves_the_screen() {
        let rows = rows(&format!("{} word\n\n[1]: https://example.com", ">".repeat(20_000)), 40);
        assert!(rows.iter().all(|row| row.width() <= 40));
        assert!(Line::text_of(&rows).ends_with("word\n\n[1]: https://example.com\n"));
    }
}

#[cfg(test)]
mod fuzz {
    use super::*;

    #[test]
    fn no_reply_steers_the_terminal_whole_or_as_it_streams() {
        let seeds = [
            "Title\n===\n**a** [b](c) ![d][1] `e` &#27;[2J <b>\n\n[1]: f\n",
            "1. a\n   - [x] 界\n\n     ```sh\n     \tb\n     ```\n> > c\n---\n",
            "| a | b |\n|:-:|--:|\n| 界界 | a cell that has to be folded |\n",
        ];
        outboard_fuzz::Target::new(seeds).rounds(300).run(|input| {
            let (text, mut reply) = (String::from_utf8_lossy(input), StreamingReply::default());
            let mut shown = rows(&text, 30);
            for line in text.split_inclusive('\n').take(20) {
                reply.push(line);
                shown.extend(reply.advance(30).0);
            }
            reply.confirm(&text);
            shown.extend(reply.finish(30));
            let shown = Line::text_of(&shown);
            assert!(!shown.contains(|it: char| it.is_control() && !"\n\t".contains(it)));
        });
    }
}
