//! Reading, searching and editing files of any content.

use std::io::Cursor;

use outboard_fuzz::{Target, fields};
use outboard_text::Document;

use super::{edit, lines, save};
use crate::protocol::{Edit, ReadLines};

const FILES: [&[u8]; 6] = [
    b"\xef\xbb\xbfcaf\xc3\xa9\r\n\r\n\tb\nend",
    b"a\r\ncaf\xe9\x80\nend\n",
    b"\xff\xfea\0\r\0\n\0\xe9\0\x3d\xd8\x42\xde",
    b"\0c\0a\0f\0\xe9\0\n\0a\0b",
    b"# \x95\x5c\x8e\xa6\x82\xcc\x90\xdd\x92\xe8\r\na\n\x87\x90",
    b"a\rcaf\xc3\xa9\r\r\tb\r",
];

fn window(file: &[u8], first: u64, max_line_bytes: u32) -> crate::protocol::Lines {
    let request =
        ReadLines { path: String::new(), first, limit: 9999, max_bytes: 1 << 20, max_line_bytes };
    lines(Cursor::new(file), 0, &request).unwrap()
}

#[test]
fn any_window_shows_the_lines_of_the_whole_text() {
    Target::new(FILES).run(|file| {
        let document = Document::new(file);
        let mut all: Vec<_> = document.text().split_terminator('\n').collect();
        if let Some(last) = all.last_mut().filter(|_| !document.text().ends_with('\n')) {
            *last = last.strip_suffix('\r').unwrap_or(last);
        }
        for (skipped, widest) in [(0, 1 << 20), (file.len() % 3, file.len() % 9)] {
            let window = window(file, skipped as u64 + 1, widest as u32);
            assert_eq!(window.binary, document.is_binary());
            if window.binary {
                return;
            }
            assert_eq!(window.total, Some(all.len() as u64));
            assert_eq!(window.lines.len(), all.len().saturating_sub(skipped));
            for (shown, line) in window.lines.iter().zip(all.iter().skip(skipped)) {
                assert_eq!(shown.text, line[..line.floor_char_boundary(widest)]);
                assert_eq!(shown.cut as usize, line.len() - shown.text.len());
            }
        }
    });
}

#[cfg(feature = "search")]
#[test]
fn a_search_finds_what_reading_shows() {
    use crate::search::LineSearch;

    Target::new(FILES).rounds(300).run(|file| {
        if Document::new(file).is_binary() {
            return;
        }
        let mut search = LineSearch::new("\\u{e9}", 9999).unwrap();
        search.read("file", outboard_text::TextReader::new(Cursor::new(file)).unwrap()).unwrap();
        let found = search.results.found.items;
        assert!(found.iter().all(|found| found.text.contains('é') && found.text.len() < 500));

        let read = (1..).zip(window(file, 1, 1 << 20).lines);
        let read = read.filter(|(_, line)| line.text.contains('é')).map(|(number, _)| number);
        assert!(found.iter().map(|found| found.line).eq(read), "{found:?}");
    });
}

#[test]
fn an_edit_changes_what_was_asked_and_nothing_else() {
    let seeds = FILES.iter().flat_map(|file| {
        ["é|€\nü|", "a\n|\n\na|", "caf\n\tb|b|"].map(|edit| [edit.as_bytes(), file].concat())
    });
    Target::new(seeds).rounds(3000).run(|input| {
        let [old, new, file] = fields(input);
        let document = Document::new(file);
        let [old, new] =
            [old, new].map(|text| document.with_newlines(&String::from_utf8_lossy(text)));
        let all = input.len() % 2 == 0;
        let request = Edit { path: "f".into(), old: old.clone(), new: new.clone(), all };
        let (before, outcome) = (document.text(), edit(file, &request));
        let is_plain_utf8 = |bytes: &[u8]| str::from_utf8(bytes).is_ok() && !bytes.contains(&0);
        if !is_plain_utf8(input)
            || !before.contains(&old)
            || [&old, &new].iter().any(|it| it.contains("\r\n"))
        {
            return;
        }
        let Ok((bytes, edited)) = outcome else {
            return assert!(!all || old.is_empty() || old == new);
        };
        assert_eq!(edited.replacements as usize, before.matches(&old).count());
        assert!(all || edited.replacements == 1);
        // A lone CR beside a new line joins it.
        let bare = |text: &str| text.replace(['\r', '\n', '\u{feff}'], "");
        let (after, expected) = (str::from_utf8(&bytes).unwrap(), before.replace(&old, &new));
        assert_eq!(bare(after), bare(&expected));
        assert!(input.contains(&b'\r') || document.has_mark() || after == expected);
    });
}

#[test]
fn saving_what_was_read_changes_no_byte() {
    Target::new(FILES).rounds(3000).run(|file| {
        let document = Document::new(file);
        // A CR before a line end would be taken for part of it.
        if !document.is_binary() && !document.text().contains("\r\n") {
            assert_eq!(save(Some(file), "f", document.text()).unwrap().0, file);
        }
    });
}
