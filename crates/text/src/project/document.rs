use std::borrow::Cow;
use std::io::{self, Cursor};

use encoding_rs::WINDOWS_1252;
use memchr::{memchr, memchr_iter, memmem, memrchr};

use super::encoding::Encoding;
use super::reader::{Format, TextReader};
use super::{detect, diff};

/// A whole file as text, in which changes can be made that leave every other byte as it is.
pub struct Document<'a> {
    mark: &'a [u8],
    body: &'a [u8],
    format: Format,
    /// `body`, decoded. It is borrowed if offsets in the two are the same.
    decoded: Cow<'a, str>,
    /// `decoded` with `\n` for each line end, if it has others.
    plain: Option<String>,
    /// The offsets in `plain` of the line ends that stand for CRLF.
    crlf: Vec<usize>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum CannotWrite {
    /// The file's encoding has no such character.
    Lacks { encoding: &'static str, character: char },
    /// The change would cut a character in two, or join new bytes to a damaged one.
    SplitsCharacter { encoding: &'static str },
}

impl<'a> Document<'a> {
    /// Reads the file as [`TextReader`] does.
    pub fn new(file: &'a [u8]) -> Self {
        let read = TextReader::new(Cursor::new(file))
            .and_then(|mut reader| io::copy(&mut reader, &mut io::sink()).map(|_| reader.format));
        Self::with_format(file, read.expect("reading from memory does not fail"))
    }

    /// Like [`new`](Self::new), but every CR is a line end, however few there are.
    pub fn split_at_every_return(file: &'a [u8]) -> Self {
        Self::with_format(file, Format { splits_at_cr: Some(true), ..Self::new(file).format })
    }

    fn with_format(file: &'a [u8], format: Format) -> Self {
        let (mark, body) = file.split_at(format.bom_bytes);
        let decoded = format.encoding.unwrap_or(Encoding::Utf8).decode(body, true).text;
        let crlf = memmem::find_iter(decoded.as_bytes(), b"\r\n");
        let crlf = crlf.enumerate().map(|(before, at)| at - before).collect();
        let mut document = Self { mark, body, format, decoded, plain: None, crlf };
        document.plain =
            document.decoded.contains('\r').then(|| document.with_newlines(&document.decoded));
        document
    }

    /// The text, with `\n` for each line end.
    pub fn text(&self) -> &str {
        self.plain.as_deref().unwrap_or(&self.decoded)
    }

    /// Other text, with `\n` for all that would end a line in this file.
    pub fn with_newlines(&self, text: &str) -> String {
        match self.format.splits_at_cr {
            Some(true) => crate::input::with_newlines(text),
            _ => text.replace("\r\n", "\n"),
        }
    }

    pub fn is_binary(&self) -> bool {
        self.format.is_binary
    }

    /// The encoding that `text` gets as this file's new content, unless that is UTF-8.
    pub fn encoding_for(&self, text: &str) -> Option<&'static str> {
        Some(self.encoding_to_write(text)).filter(|it| *it != Encoding::Utf8).map(Encoding::name)
    }

    /// Whether it starts with a byte order mark.
    pub fn has_mark(&self) -> bool {
        !self.mark.is_empty()
    }

    /// `LF`, `CRLF`, `CR` or `mixed`, unless there are none.
    pub fn line_ends(&self) -> Option<&'static str> {
        let count = |text: &str| memchr_iter(b'\n', text.as_bytes()).count();
        let (all, with_lf) = (count(self.text()), count(&self.decoded));
        match (with_lf - self.crlf.len(), self.crlf.len(), all - with_lf) {
            (0, 0, 0) => None,
            (_, 0, 0) => Some("LF"),
            (0, _, 0) => Some("CRLF"),
            (0, 0, _) => Some("CR"),
            _ => Some("mixed"),
        }
    }

    /// The file with `new` in place of every match of `old` in the [text](Self::text), which may be all of it.
    pub fn replace(&self, old: &str, new: &str) -> Result<Vec<u8>, CannotWrite> {
        if self.format.encoding == Some(Encoding::Iso2022Jp) {
            return self.replace_in_iso_2022_jp(old, new);
        }
        let text = self.text();
        let is_whole = old == text;
        let most = if is_whole { 1 } else { usize::MAX };
        let starts = || memmem::find_iter(text.as_bytes(), old).take(most);
        let encoding = match self.format {
            Format { encoding: None, declared: Some(_), .. } if !is_whole => {
                self.encoding_to_write(&text.replace(old, new))
            }
            _ => self.encoding_to_write(new),
        };
        self.check_starts(starts())?;
        let changes = match self.is_uniform() {
            true => vec![(0..old.len(), 0..new.len())],
            false => diff::changes(old, new),
        };

        let mut result = self.mark.to_vec();
        let (mut offset, mut line_end) = (Offset::default(), None);
        // What the result must read as. Only a character of several bytes can be misread because of its neighbours.
        let mut expected = matches!(encoding, Encoding::Standard(_)).then(String::new);
        let mut add = |bytes: &[u8], text: &str| {
            result.extend_from_slice(bytes);
            expected.iter_mut().for_each(|expected| expected.push_str(text));
        };
        for start in starts() {
            for (from, to) in &changes {
                let end = self.advance(offset, start + from.start);
                add(&self.body[offset.byte..end.byte], &self.decoded[offset.decoded..end.decoded]);
                let ending = self.ending_at(start + from.start, &mut line_end);
                let added = new[to.clone()].replace('\n', ending);
                add(&encode(encoding, &added)?, &added);
                offset = self.advance(end, start + from.end);
                let is_at = |offset: Offset, at| offset.decoded == self.in_decoded(start + at);
                if !is_at(end, from.start) || !is_at(offset, from.end) {
                    return Err(CannotWrite::SplitsCharacter { encoding: encoding.name() });
                }
            }
        }
        add(&self.body[offset.byte..], &self.decoded[offset.decoded..]);
        match expected {
            Some(text) if encoding.decode(&result[self.mark.len()..], true).text != text => {
                Err(CannotWrite::SplitsCharacter { encoding: encoding.name() })
            }
            _ => Ok(result),
        }
    }

    /// The encoding is stateful, so no bytes can be kept, and the whole text is encoded again.
    fn replace_in_iso_2022_jp(&self, old: &str, new: &str) -> Result<Vec<u8>, CannotWrite> {
        let format = Format { encoding: Some(Encoding::Utf8), ..self.format };
        let changed = Document::with_format(self.decoded.as_bytes(), format).replace(old, new)?;
        encode(Encoding::Iso2022Jp, &String::from_utf8_lossy(&changed)).map(Cow::into_owned)
    }

    /// A file that is all ASCII is in the encoding that it declares, for as long as it does.
    fn encoding_to_write(&self, text: &str) -> Encoding {
        let declared =
            || self.format.declared.filter(|it| detect::declared(text.as_bytes()) == Some(*it));
        self.format.encoding.or_else(declared).unwrap_or(Encoding::Utf8)
    }

    /// Whether writing the text anew would give the same bytes.
    fn is_uniform(&self) -> bool {
        let encoding = self.format.encoding.unwrap_or(Encoding::Utf8);
        self.line_ends() != Some("mixed")
            && encoding.encode(&self.decoded).is_ok_and(|bytes| bytes == self.body)
    }

    /// One or two Japanese or Chinese characters pass for Windows-1252, and their second byte for a sign such as `\`.
    fn check_starts(&self, starts: impl Iterator<Item = usize>) -> Result<(), CannotWrite> {
        if self.format.encoding != Some(Encoding::Standard(WINDOWS_1252)) {
            return Ok(());
        }
        let text = self.text().as_bytes();
        let mut starts = starts.filter(|&at| at > 0 && !text[at - 1].is_ascii());
        if !starts.any(|at| text.get(at).is_some_and(|byte| b"@[\\]^_`{|}~".contains(byte))) {
            return Ok(());
        }
        let mut others = detect::MULTI_BYTE.map(Encoding::Standard).into_iter();
        match others.find(|other| other.decode(self.body, true).is_valid) {
            Some(other) => Err(CannotWrite::SplitsCharacter { encoding: other.name() }),
            None => Ok(()),
        }
    }

    /// New lines end as the one that they are put into does. `found` spares looking again within one line.
    fn ending_at(&self, at: usize, found: &mut Option<(usize, &'static str)>) -> &'static str {
        let (_, ending) = *found.insert(found.filter(|(end, _)| at <= *end).unwrap_or_else(|| {
            let text = self.text().as_bytes();
            let next = memchr(b'\n', &text[at..]).map(|gap| at + gap);
            let end = next.or_else(|| memrchr(b'\n', text));
            let ending = match end.map(|end| &self.decoded.as_bytes()[self.in_decoded(end)..]) {
                Some([b'\r', b'\n', ..]) => "\r\n",
                Some([b'\r', ..]) => "\r",
                _ => "\n",
            };
            (next.unwrap_or(text.len()), ending)
        }));
        ending
    }

    fn in_decoded(&self, at: usize) -> usize {
        at + self.crlf.partition_point(|&line_end| line_end < at)
    }

    /// Goes on to the first character that starts at or after an offset in the text.
    fn advance(&self, mut offset: Offset, at: usize) -> Offset {
        let target = self.in_decoded(at);
        if matches!(self.decoded, Cow::Borrowed(_)) {
            return Offset { decoded: target, byte: target };
        }
        let encoding = self.format.encoding.unwrap_or(Encoding::Utf8);
        while offset.decoded < target {
            let character = encoding.first_character(&self.body[offset.byte..]);
            offset.decoded += character.text.len();
            offset.byte += character.length;
        }
        offset
    }
}

fn encode(encoding: Encoding, text: &str) -> Result<Cow<'_, [u8]>, CannotWrite> {
    encoding
        .encode(text)
        .map_err(|character| CannotWrite::Lacks { encoding: encoding.name(), character })
}

/// The same position in the decoded text and in the bytes.
#[derive(Clone, Copy, Default)]
struct Offset {
    decoded: usize,
    byte: usize,
}
