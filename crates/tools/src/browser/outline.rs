//! A page's outline, as `agent-browser` writes it: `- combobox "Size" [expanded=false, ref=e3]`.

use super::plan::Target;
use crate::output::Page;
use crate::text::{count, shown};

/// Many a page's editor has no role of its own, so only these are known to take no text.
const NO_FIELDS: [&str; 11] = [
    "button", "checkbox", "heading", "Iframe", "image", "link", "menuitem", "option", "radio",
    "switch", "tab",
];
const LINE_BYTES: usize = 4000;

pub(super) fn target(outline: &str, reference: &str) -> Target {
    let mark = format!("ref={reference}]");
    let lines = outline.lines().skip_while(|line| !line.contains(&mark));
    let mut roles = lines.map(|line| line.split_whitespace().nth(1).unwrap_or_default());
    match (roles.next().unwrap_or_default(), roles.next()) {
        ("combobox", Some("MenuListPopup")) | ("listbox", _) => Target::Dropdown,
        (role, _) => {
            NO_FIELDS.into_iter().find(|it| *it == role).map_or(Target::Field, Target::Other)
        }
    }
}

/// As many lines as fit, from the one numbered `first`, beneath a heading.
pub(super) fn page(heading: String, outline: &str, first: u64) -> Result<String, String> {
    let total = outline.lines().count() as u64;
    if first > total.max(1) {
        let lines = count(total, "line");
        return Err(format!("Offset {first} is past the end: the snapshot has {lines}."));
    }
    let lines =
        outline.lines().skip(first as usize - 1).map(|line| match shown(line, LINE_BYTES) {
            (whole, 0) => whole,
            (start, cut) => format!("{start}[… {cut} more bytes, which browser_get_text shows]"),
        });
    let page = Page::of([heading].into_iter().chain(lines));
    let next = first + page.lines as u64 - 1;
    let more = (next <= total)
        .then(|| format!("Lines {first}-{} of {total}. To go on, use offset {next}.", next - 1));
    Ok(page.with_notes(more).text)
}
