use std::io::{self, BufRead, Read, Seek};

use outboard_text::TextReader;

use super::whole_characters;
use crate::protocol::{Line, Lines, MAX_FOUND_BYTES, MAX_FOUND_ITEMS, ReadLines};

/// How far past the window to read in order to count the lines.
const COUNTED_BYTES: u64 = 16 << 20;

/// Reads a window of lines from a file of `size` bytes, holding no more than the window in memory.
pub fn lines(file: impl Read + Seek, size: u64, request: &ReadLines) -> io::Result<Lines> {
    let mut text = TextReader::new(file)?;
    let mut window = Lines { size, binary: text.is_binary(), ..Lines::default() };
    if window.binary {
        return Ok(window);
    }

    let mut seen = 0;
    while seen + 1 < request.first && text.skip_until(b'\n')? > 0 {
        seen += 1;
    }
    let mut remaining = (request.max_bytes as usize).min(MAX_FOUND_BYTES);
    let widest = (request.max_line_bytes as usize).min(remaining);
    while let Some(line) = next_line(&mut text, widest)? {
        seen += 1;
        let full = window.lines.len() >= (request.limit as usize).min(MAX_FOUND_ITEMS);
        if full || line.text.len() >= remaining && !window.lines.is_empty() {
            window.more = true;
            break;
        }
        remaining = remaining.saturating_sub(line.text.len() + 1);
        window.lines.push(line);
    }

    let mut rest = text.by_ref().take(COUNTED_BYTES);
    while rest.skip_until(b'\n')? > 0 {
        seen += 1;
    }
    window.total = (rest.limit() > 0).then_some(seen);
    window.encoding = text.encoding().map(Into::into);
    window.has_invalid_bytes = text.has_invalid_bytes();
    Ok(window)
}

fn next_line(text: &mut impl BufRead, widest: usize) -> io::Result<Option<Line>> {
    let (mut kept, mut length, mut last) = (Vec::new(), 0, None);
    loop {
        let available = text.fill_buf()?;
        if available.is_empty() && length == 0 {
            return Ok(None);
        }
        let end = memchr::memchr(b'\n', available);
        let part = &available[..end.unwrap_or(available.len())];
        kept.extend_from_slice(&part[..part.len().min(widest - kept.len())]);
        length += part.len();
        last = part.last().copied().or(last);
        let used = end.map_or(part.len(), |end| end + 1);
        text.consume(used);
        if end.is_some() || used == 0 {
            break;
        }
    }
    length -= usize::from(last == Some(b'\r'));
    let kept = if length > kept.len() { whole_characters(&kept) } else { &kept[..length] };
    let cut = (length - kept.len()) as u64;
    Ok(Some(Line { text: String::from_utf8_lossy(kept).into_owned(), cut }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(file: &[u8], first: u64, limit: u32) -> Lines {
        lines(
            io::Cursor::new(file),
            0,
            &ReadLines { path: String::new(), first, limit, max_bytes: 20, max_line_bytes: 8 },
        )
        .unwrap()
    }

    fn texts(window: &Lines) -> Vec<&str> {
        window.lines.iter().map(|line| line.text.as_str()).collect()
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        for file in [
            "first\ncafé€\n\nend\n".into(),
            "\u{feff}first\r\ncafé€\r\n\r\nend".into(),
            b"first\ncaf\xe9\x80\n\nend\n".to_vec(),
            "first\rcafé€\r\rend\r".into(),
            "first\r\ncafé€\r\n\r\nend\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect(),
            "\u{feff}first\ncafé€\n\nend".encode_utf16().flat_map(u16::to_be_bytes).collect(),
        ] {
            let window = read(&file[..], 1, 9);
            assert_eq!(texts(&window), ["first", "café€", "", "end"]);
            assert_eq!((window.more, window.total), (false, Some(4)));
        }
    }

    #[test]
    fn a_window_is_bounded_by_lines_width_and_bytes() {
        let file = "1\n2\n€€€€\n12345678\n12345678\n".as_bytes();
        let window = read(file, 2, 2);
        assert_eq!((texts(&window), window.lines[1].cut), (vec!["2", "€€"], 6));
        assert_eq!((window.more, window.total), (true, Some(5)));
        assert_eq!(read(file, 1, 9).lines.len(), 4);
        assert_eq!((read(file, 70, 9).lines, read(file, 70, 9).total), (vec![], Some(5)));
    }

    #[test]
    fn a_huge_file_is_not_read_to_its_end_and_a_binary_one_is_named() {
        let window = read(&[&b"a\nb\nc\n"[..], &vec![b'x'; 17 << 20]].concat(), 1, 1);
        assert_eq!((texts(&window), window.more, window.total), (vec!["a"], true, None));
        assert!(read(&b"\x7fELF\0\0"[..], 1, 1).binary);
    }
}
