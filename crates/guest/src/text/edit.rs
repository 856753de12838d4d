use memchr::{memchr, memchr_iter, memmem, memrchr};

use super::decode;
use super::encoding::{Utf16, to_latin};
use crate::protocol::{Edit, Edited, Fault, FaultKind};

/// How much one edit may add to a file.
const MAX_GROWTH: usize = 64 << 20;

/// Applies an edit to a file's bytes. The encoding, the byte order mark and the ends of untouched lines stay as they are.
pub fn edit(file: &[u8], edit: &Edit) -> Result<(Vec<u8>, Edited), Fault> {
    let path = &edit.path;
    let (old, new) = (edit.old.replace("\r\n", "\n"), edit.new.replace("\r\n", "\n"));
    if old.is_empty() {
        return Err(Fault::invalid(
            "`old` is empty; give the text to replace, or write the whole file",
        ));
    }
    if old == new {
        return Err(Fault::invalid(
            "`old` and `new` are the same, line ends aside, so there is nothing to change",
        ));
    }
    if let Some(order) = Utf16::detect(file) {
        let text = order.decode(file);
        if order.encode(&text) != file {
            return Err(Fault::invalid(format!(
                "{path:?} is damaged UTF-16, and an edit would lose some of its bytes"
            )));
        }
        let (bytes, edited) = replace(text.as_bytes(), old.as_bytes(), new.as_bytes(), edit)?;
        return Ok((order.encode(&String::from_utf8_lossy(&bytes)), edited));
    }
    if str::from_utf8(file).is_ok() {
        return replace(file, old.as_bytes(), new.as_bytes(), edit);
    }
    let as_latin = |old: &[u8]| {
        let new = to_latin(&new).map_err(|character| {
            Fault::invalid(format!("{path:?} is in Latin-1, which has no {character:?}; leave it out, or convert the file"))
        })?;
        replace(file, old, &new, edit)
    };
    // A file can also be UTF-8 with a few stray bytes.
    let has_utf8 = file.utf8_chunks().any(|chunk| !chunk.valid().is_ascii());
    match to_latin(&old) {
        Ok(old) if !has_utf8 => as_latin(&old),
        Ok(latin)
            if !old.is_ascii()
                && memmem::find(&without_returns(file).0, old.as_bytes()).is_none() =>
        {
            as_latin(&latin)
        }
        _ => replace(file, old.as_bytes(), new.as_bytes(), edit),
    }
}

/// The text with `\n` for every `\r\n`, and the offsets in it of those `\n`.
fn without_returns(file: &[u8]) -> (Vec<u8>, Vec<usize>) {
    let (mut plain, mut returns, mut from) = (Vec::with_capacity(file.len()), Vec::new(), 0);
    for at in memmem::find_iter(file, b"\r\n") {
        plain.extend_from_slice(&file[from..at]);
        returns.push(plain.len());
        from = at + 1;
    }
    plain.extend_from_slice(&file[from..]);
    (plain, returns)
}

fn replace(file: &[u8], old: &[u8], new: &[u8], edit: &Edit) -> Result<(Vec<u8>, Edited), Fault> {
    let (plain, returns) = without_returns(file);
    let line_of = |at: usize| memchr_iter(b'\n', &plain[..at]).count() + 1;
    let Some(first) = memmem::find(&plain, old) else {
        return Err(Fault::invalid(format!(
            "`old` was not found in {:?}. {}",
            edit.path,
            hint(&plain, old, new)
        )));
    };
    let count = memmem::find_iter(&plain, old).count();
    // The second match may overlap the first.
    if let (false, Some(gap)) = (edit.all, memmem::find(&plain[first + 1..], old)) {
        let places = match count {
            1 => vec![first, first + 1 + gap],
            _ => memmem::find_iter(&plain, old).take(10).collect(),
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
        return Err(Fault::new(
            FaultKind::TooLarge,
            format!("the edit would add over 64 MiB to {:?}", edit.path),
        ));
    }

    // What both texts share at either end is copied from the file, so those lines keep their own ends.
    let prefix = old.iter().zip(new).take_while(|(a, b)| a == b).count();
    let suffix = old[prefix..]
        .iter()
        .rev()
        .zip(new[prefix..].iter().rev())
        .take_while(|(a, b)| a == b)
        .count();
    let in_file = |at: usize| at + returns.partition_point(|&newline| newline < at);
    let last_newline = memrchr(b'\n', &plain);
    let (mut result, mut copied, mut newline) =
        (Vec::with_capacity(file.len()), 0, memchr(b'\n', &plain));
    for at in memmem::find_iter(&plain, old) {
        let (mut from, to) = (at + prefix, at + old.len() - suffix);
        result.extend_from_slice(&file[copied..in_file(from)]);
        copied = in_file(to);
        // Each new line ends as the one it replaces did, and extra ones as the line they are put into.
        for (index, line) in
            new[prefix..new.len() - suffix].split(|&byte| byte == b'\n').enumerate()
        {
            if index > 0 {
                if newline.is_some_and(|newline| newline < from) && newline != last_newline {
                    newline = memchr(b'\n', &plain[from..]).map(|gap| from + gap).or(last_newline);
                }
                let has_return =
                    newline.is_some_and(|newline| returns.binary_search(&newline).is_ok());
                result.extend_from_slice(if has_return { b"\r\n" } else { b"\n" });
                from = newline.map_or(to, |newline| (newline + 1).clamp(from, to));
            }
            result.extend_from_slice(line);
        }
    }
    result.extend_from_slice(&file[copied..]);
    Ok((result, Edited { replacements: count as u64, line: line_of(first) as u64 }))
}

/// Says what to try when `old` is not there, showing the likeliest place.
fn hint(plain: &[u8], old: &[u8], new: &[u8]) -> String {
    let squeeze = |text: &[u8]| {
        text.iter().copied().filter(|byte| !byte.is_ascii_whitespace()).collect::<Vec<_>>()
    };
    let lines = || plain.split(|&byte| byte == b'\n');
    let excerpt = |line: usize| {
        let shown = lines().skip(line).take(memchr_iter(b'\n', old).count().min(19) + 1);
        shown
            .map(|line| decode(line).chars().take(200).collect::<String>())
            .collect::<Vec<_>>()
            .join("\n")
    };
    let wanted = squeeze(old);
    if let Some(at) = memmem::find(&squeeze(plain), &wanted).filter(|_| !wanted.is_empty()) {
        let mut passed = 0;
        let line = lines().position(|line| {
            passed += squeeze(line).len();
            passed > at
        });
        let line = line.unwrap_or_default();
        return format!(
            "It matches at line {} but for white space. The file has:\n{}",
            line + 1,
            excerpt(line)
        );
    }
    if new.len() >= 16 && memmem::find(plain, new).is_some() {
        return "The file already has `new`, so this edit may have been made.".to_owned();
    }
    let opening =
        old.trim_ascii().split(|&byte| byte == b'\n').next().unwrap_or_default().trim_ascii();
    match lines().position(|line| !opening.is_empty() && line.trim_ascii() == opening) {
        Some(line) => format!(
            "Its first line is at line {}, where the file has:\n{}",
            line + 1,
            excerpt(line)
        ),
        None => "Read the file again and copy the text exactly, without line numbers.".to_owned(),
    }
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
        ] {
            assert_eq!(apply(file, old, new, false).unwrap(), expected.as_bytes(), "{file:?}");
        }
    }

    #[test]
    fn encodings_are_kept() {
        for order in [Utf16::Little, Utf16::Big] {
            let edited = apply(order.encode("\u{feff}café\r\n"), "é", "é\n🦀", false);
            assert_eq!(edited.unwrap(), order.encode("\u{feff}café\r\n🦀\r\n"));
        }
        assert_eq!(apply(b"caf\xe9 \xff", "café", "thé €", false).unwrap(), b"th\xe9 \x80 \xff");
        assert_eq!(apply(b"\xc3\xa9 \xff", "é", "ü", false).unwrap(), b"\xc3\xbc \xff");
        assert_eq!(apply(b"\xc3\xa9 \xff", "ÿ", "ü", false).unwrap(), b"\xc3\xa9 \xfc");
        assert!(apply(b"caf\xe9", "caf", "🦀", false).unwrap_err().contains("Latin-1"));
        assert!(apply(b"\xff\xfea\0b", "a", "c", false).unwrap_err().contains("damaged"));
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
    fn replacing_all_agrees_with_plain_replacement_under_either_line_end() {
        let mut random = fastrand::Rng::with_seed(3);
        let mut text = |most| {
            (0..random.usize(..most)).map(|_| ['a', 'é', 'è', '\n'][random.usize(..4)]).collect()
        };
        for _ in 0..5000 {
            let (file, old, new): (String, String, String) = (text(30), text(4), text(6));
            if old.is_empty() || old == new || !file.contains(&old) || !file.contains('\n') {
                continue;
            }
            for end in ["\n", "\r\n"] {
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
