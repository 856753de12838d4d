//! A table whose widest columns are wrapped until it fits.

use pulldown_cmark::Alignment;

use crate::terminal::{Line, Style};

const GAP: usize = 2;
const MIN_WIDTH: usize = 4;

pub(super) struct Table {
    alignments: Vec<Alignment>,
    /// Row by row, the head first. The parser fills out short rows.
    cells: Vec<Line>,
}

impl Table {
    pub(super) fn new(alignments: Vec<Alignment>) -> Self {
        Self { alignments, cells: Vec::new() }
    }

    pub(super) fn push(&mut self, cell: Line) {
        self.cells.push(cell);
    }

    pub(super) fn rows(&self, columns: usize) -> Vec<Line> {
        let widths = self.widths(columns);
        let mut rows = Vec::new();
        for (number, cells) in self.cells.chunks(widths.len().max(1)).enumerate() {
            let cells: Vec<_> =
                cells.iter().zip(&widths).map(|(cell, width)| cell.rows(*width)).collect();
            for depth in 0..cells.iter().map(Vec::len).max().unwrap_or_default() {
                rows.push(self.row(cells.iter().map(|cell| cell.get(depth)), &widths));
            }
            if number == 0 {
                let rules: Vec<_> = widths.iter().map(|width| "─".repeat(*width)).collect();
                rows.push(Line::new(Style::DIM, &rules.join(&" ".repeat(GAP))));
            }
        }
        rows
    }

    fn row<'a>(&self, cells: impl Iterator<Item = Option<&'a Line>>, widths: &[usize]) -> Line {
        let (mut row, mut padding) = (Line::default(), 0);
        for ((cell, width), alignment) in cells.zip(widths).zip(&self.alignments) {
            let spare = width.saturating_sub(cell.map_or(0, Line::width));
            let before = match alignment {
                Alignment::Right => spare,
                Alignment::Center => spare / 2,
                Alignment::Left | Alignment::None => 0,
            };
            padding += before;
            if let Some(cell) = cell {
                row = row.then(Style::PLAIN, &" ".repeat(padding)).join(cell.clone());
                padding = 0;
            }
            padding += spare - before + GAP;
        }
        row
    }

    fn widths(&self, columns: usize) -> Vec<usize> {
        let count = self.alignments.len();
        let mut widths = vec![1; count];
        for (column, cell) in (0..count).cycle().zip(&self.cells) {
            widths[column] = cell.width().max(widths[column]);
        }
        let total = |cap: usize| widths.iter().map(|width| cap.min(*width) + GAP).sum::<usize>();
        let cap =
            (MIN_WIDTH..=columns).rfind(|cap| total(*cap) <= columns + GAP).unwrap_or(MIN_WIDTH);
        widths.iter().map(|width| cap.min(*width)).collect()
    }
}
