//! Markdown into rows of a given width.

use std::mem::take;

use pulldown_cmark::{Event, HeadingLevel, Options, Parser, Tag, TagEnd};

use super::table::Table;
use crate::terminal::{Line, Style};

#[derive(Default)]
pub(super) struct Rendered {
    /// Each with the offset in the text of the last thing that it depends on.
    pub rows: Vec<(usize, Line)>,
    /// Where the outermost blocks start.
    pub blocks: Vec<usize>,
}

/// The rows of `text` from the offset `from` on. A blank row comes before each block.
pub(super) fn render(text: &str, from: usize, columns: usize) -> Rendered {
    let options =
        Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
    let parser = Parser::new_ext(text, options);
    let mut layout = Layout { from, columns, wants_gap: true, ..Layout::default() };
    // The parser swallows these, and the links that use them may be in scrollback already.
    for (label, link) in parser.reference_definitions().iter() {
        layout.at = link.span.start;
        layout.line = Line::new(Style::DIM, &format!("[{label}]: {}", link.dest));
        layout.wants_gap = text[..layout.at].ends_with("\n\n");
        layout.end_line();
    }
    layout.wants_gap = true;
    let mut depth = 0_usize;
    for (event, range) in parser.into_offset_iter() {
        if depth == 0 {
            layout.rendered.blocks.push(range.start);
        }
        let last = range.end.saturating_sub(1);
        match event {
            Event::Start(tag) => {
                depth += 1;
                layout.start(tag);
            }
            Event::End(tag) => {
                depth = depth.saturating_sub(1);
                layout.end(tag, last);
            }
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => {
                let mut at = range.start;
                for part in text.split_inclusive('\n') {
                    layout.add(layout.style(), part.trim_end_matches('\n'), at.min(last));
                    if part.ends_with('\n') {
                        layout.break_line();
                    }
                    at += part.len();
                }
            }
            Event::Code(code) if has_colour() => layout.add(Style::ACCENT, &code, last),
            Event::Code(code) => layout.add(Style::PLAIN, &format!("`{code}`"), last),
            Event::SoftBreak | Event::HardBreak => layout.end_line(),
            Event::TaskListMarker(is_done) => {
                layout.add(Style::DIM, if is_done { "[x] " } else { "[ ] " }, range.start);
            }
            Event::Rule => {
                layout.end_line();
                layout.add(Style::DIM, &"─".repeat(layout.text_width().min(40)), range.start);
                layout.end_block();
            }
            _ => {}
        }
    }
    layout.rendered.rows.sort_by_key(|(at, _)| *at);
    layout.rendered
}

#[derive(Default)]
struct Layout {
    rendered: Rendered,
    from: usize,
    columns: usize,
    /// The line that is being filled, and the offset of its latest piece.
    line: Line,
    at: usize,
    wants_gap: bool,
    is_code: bool,
    styles: Vec<Style>,
    /// For each open quote and item: what its next row starts with, and what those after it do.
    margins: Vec<(String, String)>,
    /// For each open list, the number of its next item.
    lists: Vec<Option<u64>>,
    /// For each open link, its address, unless its text is the same.
    links: Vec<Option<String>>,
    table: Option<Table>,
}

impl Layout {
    fn start(&mut self, tag: Tag<'_>) {
        match tag {
            Tag::Emphasis => self.styles.push(Style::ITALIC),
            Tag::Strong | Tag::TableHead => self.styles.push(Style::BOLD),
            Tag::Strikethrough => self.styles.push(Style::STRIKETHROUGH),
            Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => {
                self.styles.push(Style::LINK);
                self.links.push(Some(dest_url.into_string()));
            }
            Tag::TableRow | Tag::TableCell => {}
            block => {
                // The text of an item in a tight list has no paragraph to end it.
                self.end_line();
                self.start_block(block);
            }
        }
    }

    fn start_block(&mut self, tag: Tag<'_>) {
        match tag {
            Tag::Heading { level, .. } => {
                self.styles.push(if level <= HeadingLevel::H2 {
                    Style::HEADING
                } else {
                    Style::BOLD
                });
            }
            Tag::BlockQuote(_) => self.margins.push(("│ ".into(), "│ ".into())),
            Tag::CodeBlock(_) => {
                self.is_code = true;
                self.styles.push(Style::ACCENT);
                self.margins.push(("  ".into(), "  ".into()));
            }
            Tag::List(first) => {
                self.wants_gap &= self.margins.is_empty();
                self.lists.push(first);
            }
            Tag::Item => {
                let mark = match self.lists.last_mut() {
                    Some(Some(number)) => {
                        *number += 1;
                        format!("{}. ", *number - 1)
                    }
                    _ => "• ".into(),
                };
                let indent = " ".repeat(mark.chars().count());
                self.margins.push((mark, indent));
            }
            Tag::Table(alignments) => self.table = Some(Table::new(alignments)),
            _ => {}
        }
    }

    fn end(&mut self, tag: TagEnd, last: usize) {
        match tag {
            TagEnd::Emphasis | TagEnd::Strong | TagEnd::Strikethrough | TagEnd::TableHead => {
                self.styles.pop();
            }
            TagEnd::Link | TagEnd::Image => {
                self.styles.pop();
                if let Some(address) = self.links.pop().flatten() {
                    self.add(Style::DIM, &format!(" ({address})"), last);
                }
            }
            TagEnd::TableCell => {
                let cell = take(&mut self.line);
                self.table.iter_mut().for_each(|table| table.push(cell.clone()));
            }
            TagEnd::TableRow => {}
            TagEnd::Table => {
                // A later row can widen a column, so all of them wait for the last.
                for row in
                    self.table.take().map(|table| table.rows(self.text_width())).unwrap_or_default()
                {
                    (self.line, self.at) = (row, last);
                    self.break_line();
                }
                self.wants_gap = true;
            }
            TagEnd::Item => {
                self.end_line();
                self.margins.pop();
                self.wants_gap = false;
            }
            TagEnd::List(_) => {
                self.lists.pop();
                self.wants_gap = self.lists.is_empty();
            }
            block => {
                self.end_block();
                self.is_code = false;
                if matches!(block, TagEnd::Heading(_) | TagEnd::CodeBlock) {
                    self.styles.pop();
                }
                if matches!(block, TagEnd::BlockQuote(_) | TagEnd::CodeBlock) {
                    self.margins.pop();
                }
            }
        }
    }

    fn style(&self) -> Style {
        self.styles.last().copied().unwrap_or(Style::PLAIN)
    }

    fn add(&mut self, style: Style, text: &str, at: usize) {
        if let Some(address) = self.links.last_mut() {
            address.take_if(|address| address == text);
        }
        (self.line, self.at) = (take(&mut self.line).then(style, text), at);
    }

    fn end_block(&mut self) {
        self.end_line();
        self.wants_gap = true;
    }

    fn end_line(&mut self) {
        if !self.line.is_empty() {
            self.break_line();
        }
    }

    fn break_line(&mut self) {
        let (line, has_gap) = (take(&mut self.line), take(&mut self.wants_gap));
        let (mut lead, mut indent) = (Line::default(), Line::default());
        let depth = self.depth();
        for (next, later) in &mut self.margins[..depth] {
            lead = lead.then(Style::DIM, &std::mem::replace(next, later.clone()));
            indent = indent.then(Style::DIM, later);
        }
        if self.at < self.from {
            return;
        }
        // Code is left for the terminal to wrap, so that it can be copied as it is.
        let rows = match self.is_code {
            true => vec![lead.join(line)],
            false => line.wrapped(self.columns, &lead, &indent),
        };
        let rows = has_gap.then(Line::default).into_iter().chain(rows);
        self.rendered.rows.extend(rows.map(|row| (self.at, row)));
    }

    /// How many margins are drawn. Deeper ones would leave no room for the text.
    fn depth(&self) -> usize {
        self.margins.len().min(self.columns / 8)
    }

    fn text_width(&self) -> usize {
        let margins = self.margins[..self.depth()].iter().map(|(_, later)| later.chars().count());
        self.columns.saturating_sub(margins.sum())
    }
}

fn has_colour() -> bool {
    !Style::ACCENT.on_stdout("").is_empty()
}
