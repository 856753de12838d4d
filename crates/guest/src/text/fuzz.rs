//! Reading, searching and editing files of any content.

use outboard_fuzz::{Target, fields};

use super::encoding::Utf16;
use super::{decode, edit, lines};
use crate::protocol::{Edit, ReadLines};

const FILES: [&[u8]; 4] = [
    b"\xef\xbb\xbfcaf\xc3\xa9\r\n\r\n\tb\nend",
    b"a\r\ncaf\xe9\x80\nend\n",
    b"\xff\xfea\0\r\0\n\0\xe9\0\x3d\xd8\x42\xde",
    b"\0c\0a\0f\0\xe9\0\n\0a\0b",
];

fn text_of(file: &[u8]) -> String {
    Utf16::detect(file).map_or_else(|| decode(file).into_owned(), |order| order.decode(file))
}

fn window(file: &[u8], first: u64, max_line_bytes: u32) -> crate::protocol::Lines {
    let request =
        ReadLines { path: String::new(), first, limit: 9999, max_bytes: 1 << 20, max_line_bytes };
    lines(file, 0, &request).unwrap()
}

#[test]
fn any_window_shows_the_lines_of_the_whole_text() {
    Target::new(FILES).run(|file| {
        let text = text_of(file);
        let all = text.strip_prefix('\u{feff}').unwrap_or(&text).split_terminator('\n');
        let all: Vec<_> = all.map(|line| line.strip_suffix('\r').unwrap_or(line)).collect();
        for (skipped, widest) in [(0, 1 << 20), (file.len() % 3, file.len() % 9)] {
            let window = window(file, skipped as u64 + 1, widest as u32);
            if text.contains('\0') {
                return assert!(window.binary || text.len() > 8192);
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
    use std::path::Path;

    use crate::protocol::Grep;
    use crate::search::LineSearch;

    Target::new(FILES).rounds(300).run(|file| {
        let request = Grep { pattern: "é".into(), path: None, glob: None, limit: 9999 };
        let mut search = LineSearch::new(&request, Path::new("/"), Path::new("/")).unwrap();
        search.read(Path::new("/file"), file);
        let found = search.finish().items;
        assert!(found.iter().all(|found| found.text.contains('é') && found.text.len() < 500));

        let read = (1..).zip(window(file, 1, 1 << 20).lines);
        let read = read.filter(|(_, line)| line.text.contains('é')).map(|(number, _)| number);
        if !text_of(file).contains('\0') {
            assert!(found.iter().map(|found| found.line).eq(read), "{found:?}");
        }
    });
}

#[test]
fn an_edit_changes_what_was_asked_and_nothing_else() {
    let seeds = FILES.iter().flat_map(|file| {
        ["é|€\nü|", "a\n|\n\na|", "caf\n\tb|b|"].map(|edit| [edit.as_bytes(), file].concat())
    });
    Target::new(seeds).rounds(3000).run(|input| {
        let [old, new, file] = fields(input);
        let [old, new] = [old, new].map(|text| decode(text).replace("\r\n", "\n"));
        let all = input.len() % 2 == 0;
        let request = Edit { path: "f".into(), old: old.clone(), new: new.clone(), all };
        let order = Utf16::detect(file);
        let before = text_of(file).replace("\r\n", "\n");
        let is_unicode =
            order.map_or(str::from_utf8(file).is_ok(), |it| it.encode(&text_of(file)) == file);
        let Ok((bytes, edited)) = edit(file, &request) else {
            let must_work = is_unicode && all && !old.is_empty() && old != new;
            return assert!(!(must_work && before.contains(&old)));
        };
        assert!(all || edited.replacements == 1);
        // A lone CR beside a new line joins it, and stray bytes can join into a character.
        let after = order.map_or_else(|| decode(&bytes).into_owned(), |order| order.decode(&bytes));
        let is_latin = |bytes: &[u8]| bytes.utf8_chunks().all(|chunk| chunk.valid().is_ascii());
        if is_unicode || is_latin(file) && is_latin(&bytes) {
            assert_eq!(after.replace('\r', ""), before.replace(&old, &new).replace('\r', ""));
            assert_eq!(edited.replacements as usize, before.matches(&old).count());
        }
        if is_unicode && !input.contains(&b'\r') {
            assert_eq!(after, before.replace(&old, &new));
        }
    });
}
