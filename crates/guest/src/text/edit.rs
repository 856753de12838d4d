use memchr::{memchr_iter, memmem};
use outboard_text::Document;
use unicode_normalization::UnicodeNormalization;

use super::save::{with_controls_of, write_fault};
use crate::protocol::{Edit, Edited, Fault, FaultKind};

/// How much one edit may add to a file.
const MAX_GROWTH: usize = 64 << 20;

/// The ways to store accents, which look alike, in the order in which they are tried.
const NORMAL_FORMS: [fn(&str) -> String; 3] =
    [str::to_owned, |text| text.nfd().collect(), |text| text.nfc().collect()];

/// Applies an edit to a file's bytes. The encoding, the byte order mark and all that is not replaced stay as they are.
pub fn edit(file: &[u8], edit: &Edit) -> Result<(Vec<u8>, Edited), Fault> {
    if edit.old.is_empty() {
        let message = "`old` is empty; give the text to replace, or write the whole file";
        return Err(Fault::invalid(message));
    }
    let document = Document::new(file);
    let attempt = |document: &Document| {
        NORMAL_FORMS.iter().find_map(|normalize| {
            let plain =
                |text| document.with_newlines(&with_controls_of(document.text(), &normalize(text)));
            let old = plain(&edit.old);
            document.text().contains(&old).then(|| replace(document, &old, &plain(&edit.new), edit))
        })
    };
    let across_returns = || {
        document.text().contains('\r').then(|| attempt(&Document::split_at_every_return(file)))?
    };
    attempt(&document).or_else(across_returns).unwrap_or_else(|| {
        let [old, new] = [&edit.old, &edit.new].map(|text| document.with_newlines(text));
        let hint = hint(document.text().as_bytes(), old.as_bytes(), new.as_bytes());
        Err(Fault::invalid(format!("`old` was not found in {:?}. {hint}", edit.path)))
    })
}

/// `old` is in the text.
fn replace(
    document: &Document,
    old: &str,
    new: &str,
    edit: &Edit,
) -> Result<(Vec<u8>, Edited), Fault> {
    if old == new {
        let message =
            "`old` and `new` are the same, line ends aside, so there is nothing to change";
        return Err(Fault::invalid(message));
    }
    let text = document.text().as_bytes();
    let line_of = |at: usize| memchr_iter(b'\n', &text[..at]).count() + 1;
    let matches = || memmem::find_iter(text, old);
    let (first, count) = (matches().next().unwrap_or_default(), matches().count());
    // The second match may overlap the first.
    if let (false, Some(gap)) = (edit.all, memmem::find(&text[first + 1..], old.as_bytes())) {
        let places = match count {
            1 => vec![first, first + 1 + gap],
            _ => matches().take(10).collect(),
        };
        let lines: Vec<_> = places.into_iter().map(|at| line_of(at).to_string()).collect();
        return Err(Fault::invalid(format!(
            "`old` matches {} times in {:?}, at lines {}{}. Add nearby text to pick one, or set `all`.",
            count.max(2),
            edit.path,
            lines.join(", "),
            if count > 10 { ", …" } else { "" },
        )));
    }
    if count.saturating_mul(new.len().saturating_sub(old.len())) > MAX_GROWTH {
        let message = format!("the edit would add over 64 MiB to {:?}", edit.path);
        return Err(Fault::new(FaultKind::TooLarge, message));
    }
    let bytes = document.replace(old, new).map_err(|cause| write_fault(&edit.path, &cause))?;
    Ok((bytes, Edited { replacements: count as u64, line: line_of(first) as u64 }))
}

/// Says what to try when `old` is not there, showing the likeliest place.
fn hint(plain: &[u8], old: &[u8], new: &[u8]) -> String {
    let squeeze = |text: &[u8]| {
        text.iter().copied().filter(|byte| !byte.is_ascii_whitespace()).collect::<Vec<_>>()
    };
    let lines = || plain.split(|&byte| byte == b'\n');
    let excerpt = |line: usize| {
        let shown = lines().skip(line).take(memchr_iter(b'\n', old).count().min(19) + 1);
        let shortened = shown.map(String::from_utf8_lossy).map(|line| {
            let cut = line.char_indices().nth(200).map(|(at, _)| format!("{}…", &line[..at]));
            cut.unwrap_or_else(|| line.into_owned())
        });
        shortened.collect::<Vec<_>>().join("\n")
    };
    let wanted = squeeze(old);
    if let Some(at) = memmem::find(&squeeze(plain), &wanted).filter(|_| !wanted.is_empty()) {
        let mut passed = 0;
        let line = lines().position(|line| {
            passed += squeeze(line).len();
            passed > at
        });
        let line = line.unwrap_or_default();
        let (number, text) = (line + 1, excerpt(line));
        return format!("It matches at line {number} but for white space. The file has:\n{text}");
    }
    if new.len() >= 16 && memmem::find(plain, new).is_some() {
        return "The file already has `new`, so this edit may have been made.".to_owned();
    }
    let opening =
        old.trim_ascii().split(|&byte| byte == b'\n').next().unwrap_or_default().trim_ascii();
    let Some(line) = lines().position(|it| !opening.is_empty() && it.trim_ascii() == opening)
    else {
        return "Read the file again and copy the text exactly, without line numbers.".to_owned();
    };
    format!("Its first line is at line {}, where the file has:\n{}", line + 1, excerpt(line))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn apply(file: impl AsRef<[u8]>, old: &str, new: &str, all: bool) -> Result<Vec<u8>, String> {
        let request = Edit { path: "f".into(), old: old.into(), new: new.into(), all };
        edit(file.as_ref(), &request).map(|(bytes, _)| bytes).map_err(|fault| fault.message)
    }

    #[test]
    fn line_ends_are_kept_even_when_mixed() {
        for (file, old, new, expected) in [
            ("a\r\nb\r\n", "a\nb", "a\nx\nb", "a\r\nx\r\nb\r\n"),
            ("a\nb\n", "a\r\nb", "x\r\ny", "x\ny\n"),
            ("a\r\nb\nc\r\nd\n", "a\nb\nc\nd", "1\n2\n3\n4", "1\r\n2\n3\r\n4\n"),
            ("a\r\nb\nc\r\n", "a\nb\nc\n", "a\nc\n", "a\r\nc\r\n"),
            ("a\r\nb", "b", "b\nc", "a\r\nb\r\nc"),
            ("\u{feff}a\r\n", "a", "b", "\u{feff}b\r\n"),
            ("a,1\rb,2\r", "a,1\nb,2", "a,1\nx\nb,3", "a,1\rx\rb,3\r"),
            ("a\rb\r", "a\rb", "x\ry", "x\ry\r"),
            ("a\rb\nc\r\nd\n", "a\nb\nc", "1\n2\n3", "1\r2\n3\r\nd\n"),
            ("a\rb\nc\n", "b", "b\nx", "a\rb\nx\nc\n"),
        ] {
            assert_eq!(apply(file, old, new, false).unwrap(), expected.as_bytes(), "{file:?}");
        }
    }

    #[test]
    fn encodings_are_kept() {
        assert_eq!(apply(b"caf\xe9 \xff", "café", "thé €", false).unwrap(), b"th\xe9 \x80 \xff");
        assert_eq!(apply(b"\xc3\xa9 \xff", "é", "ü", false).unwrap(), b"\xc3\xbc \xff");
        assert_eq!(apply(b"\xff\xfea\0b", "a", "c", false).unwrap(), b"\xff\xfec\0b");
        let write_fault = apply(b"caf\xe9", "caf", "🦀", false).unwrap_err();
        assert!(
            write_fault.contains("no '🦀'") && write_fault.contains("iconv -f windows-1252"),
            "{write_fault}"
        );
    }

    #[test]
    fn old_is_found_as_it_looks_and_new_is_spelled_like_it() {
        for (file, old, new, expected) in [
            ("menu\u{301} 1", "menú 1", "menú 2", "menu\u{301} 2"),
            ("menú 1", "menu\u{301} 1", "menu\u{301} 2", "menú 2"),
            ("\x1b[1mbold", "␛[1mbold", "␛[2mdim", "\x1b[2mdim"),
            ("␛ \x1b", "␛", "␛␀", "␛␀ \x1b"),
        ] {
            assert_eq!(apply(file, old, new, false).unwrap(), expected.as_bytes(), "{file:?}");
        }
    }

    #[test]
    fn a_failed_edit_says_what_to_do() {
        for (file, old, advice) in [
            ("x\ny\nx\n", "x", "2 times in \"f\", at lines 1, 3"),
            ("aaa", "aa", "2 times"),
            ("a\n\tif x {\n", "    if x {", "line 2 but for white space. The file has:\n\tif x {"),
            ("fn a() {\n  1\n}", "fn a() {\n  2", "first line is at line 1"),
            ("the replacement text", "gone", "may have been made"),
            ("a", "b", "Read the file again"),
            ("a", "", "empty"),
        ] {
            let error = apply(file, old, "the replacement text", false).unwrap_err();
            assert!(error.contains(advice), "{error}");
        }
    }

    #[test]
    fn replacing_all_agrees_with_plain_replacement_under_any_line_end() {
        let mut random = fastrand::Rng::with_seed(3);
        let mut text = |most| {
            (0..random.usize(..most)).map(|_| ['a', 'é', 'è', '\n'][random.usize(..4)]).collect()
        };
        for _ in 0..5000 {
            let (file, old, new): (String, String, String) = (text(30), text(4), text(6));
            if old.is_empty() || old == new || !file.contains(&old) || !file.contains('\n') {
                continue;
            }
            for end in ["\n", "\r\n", "\r"] {
                let edited = apply(file.replace('\n', end), &old, &new, true).unwrap();
                assert_eq!(
                    edited,
                    file.replace(&old, &new).replace('\n', end).as_bytes(),
                    "{file:?} {old:?} {new:?}"
                );
            }
        }
    }
}
