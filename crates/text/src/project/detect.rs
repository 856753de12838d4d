//! Detects a file's encoding. `chardetng` names the legacy encodings; the rest covers what it does not detect:
//! binary files, UTF-16 and UTF-32, declared encodings, and UTF-8 with a few invalid bytes.

use std::collections::BTreeSet;
use std::io::{self, BufRead, Read};

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{
    BIG5, EUC_JP, EUC_KR, GB18030, GBK, SHIFT_JIS, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252,
};

use super::encoding::Encoding;
use super::western;

/// As much as git looks at to tell whether a file is binary.
const HEAD_BYTES: usize = 8000;
/// The most that is sampled, and how far it is looked for.
const SAMPLE_BYTES: usize = 64 << 10;
const SCANNED_BYTES: u64 = 32 << 20;

pub(super) const MULTI_BYTE: [&encoding_rs::Encoding; 5] = [SHIFT_JIS, GBK, EUC_KR, EUC_JP, BIG5];

/// The encoding that a byte order mark names, and the length of the mark.
pub(super) fn from_bom(head: &[u8]) -> Option<(Encoding, usize)> {
    let (encoding, length) = match (head, encoding_rs::Encoding::for_bom(head)) {
        ([0xff, 0xfe, 0, 0, ..], _) => (Encoding::Utf32Le, 4),
        ([0, 0, 0xfe, 0xff, ..], _) => (Encoding::Utf32Be, 4),
        (_, Some((encoding, length))) if encoding == UTF_8 => (Encoding::Utf8, length),
        (_, found) => found.map(|(encoding, length)| (Encoding::Standard(encoding), length))?,
    };
    // Converting a file can leave its old mark behind the new one.
    let marks = head.chunks(length).take_while(|mark| *mark == &head[..length]).count();
    Some((encoding, marks * length))
}

/// UTF-16 without a mark, where spaces, line ends and Latin letters have a zero byte each.
pub(super) fn unmarked_utf16(head: &[u8]) -> Option<Encoding> {
    let head = &head[..head.len().min(HEAD_BYTES)];
    if !head.contains(&0) || is_pdf(head) {
        return None;
    }
    let readings = [UTF_16LE, UTF_16BE].map(Encoding::Standard);
    let readings = readings.map(|it| (it, it.decode(head, head.len() < HEAD_BYTES).text));
    let is_printable = |it: char| !it.is_control() || it.is_ascii_whitespace() || it == '\x1b';
    let starts_in_ascii = |text: &str| {
        let start = || text.chars().take(32);
        start().all(is_printable)
            && 2 * start().filter(char::is_ascii).count() > start().count().max(3)
    };
    if let Some((encoding, _)) = readings.iter().find(|(_, text)| starts_in_ascii(text)) {
        return Some(*encoding);
    }

    let spaces = |bytes: &[u8]| bytes.iter().filter(|byte| byte.is_ascii_whitespace()).count();
    let (encoding, text) = readings.iter().max_by_key(|(_, text)| spaces(text.as_bytes()))?;
    let is_prose = text.chars().all(is_printable) && spaces(text.as_bytes()) > 0;
    // Any other text with a stray zero byte would pass for Chinese, but would lose most of its white space.
    let is_other_text = has_only_stray_zeros(head)
        && (spaces(head) > 2 * spaces(text.as_bytes()) || str::from_utf8(head).is_ok());
    (is_prose && !is_other_text).then_some(*encoding)
}

/// ISO-2022-JP has only ASCII bytes, and shifts to Japanese with an escape sequence.
pub(super) fn iso_2022_jp(head: &[u8], is_last: bool) -> Option<Encoding> {
    let shifts = [b"\x1b$B", b"\x1b$@"].iter().any(|it| memchr::memmem::find(head, *it).is_some());
    Some(Encoding::Iso2022Jp).filter(|it| shifts && it.decode(head, is_last).is_valid)
}

/// For a file that is not in UTF-16 or UTF-32.
pub(super) fn is_binary(head: &[u8]) -> bool {
    let head = &head[..head.len().min(HEAD_BYTES)];
    if is_pdf(head) {
        return true;
    }
    if head.contains(&0) {
        return !has_only_stray_zeros(head);
    }
    // Text may have a few kinds of control character as separators. Compressed data has them all.
    str::from_utf8(head).is_err_and(|error| error.error_len().is_some())
        && head.iter().filter(|&&byte| is_control(byte)).collect::<BTreeSet<_>>().len() > 12
}

/// Unlike other formats, it need have no zero bytes.
fn is_pdf(head: &[u8]) -> bool {
    head.trim_ascii_start().starts_with(b"%PDF-")
}

fn has_only_stray_zeros(head: &[u8]) -> bool {
    4 * memchr::memchr_iter(0, head).count() < head.len()
        && !head.iter().any(|&byte| is_control(byte))
}

/// Other than zero, white space, and the bell, backspace and escape that a terminal's log has.
fn is_control(byte: u8) -> bool {
    byte.is_ascii_control()
        && !byte.is_ascii_whitespace()
        && !matches!(byte, 0 | 0x07 | 0x08 | 0x1b)
}

/// The legacy encoding that an XML declaration, a `coding` comment or HTML's `<meta>` names.
pub(super) fn declared(head: &[u8]) -> Option<Encoding> {
    let head = String::from_utf8_lossy(&head[..head.len().min(1024)]).to_ascii_lowercase();
    let comments = head.lines().take(2).filter(|line| line.starts_with('#'));
    let xml = head.strip_prefix("<?xml").and_then(|rest| rest.split('>').next());
    let codings = comments.chain(xml).filter_map(|line| line.split_once("coding"));
    let tags = head.split("<meta ").skip(1).filter(|_| head.trim_start().starts_with('<'));
    let charsets = tags.filter_map(|tag| tag.split('>').next()?.split_once("charset"));
    let (_, value) = codings.chain(charsets).next()?;
    let label = value.trim_start().strip_prefix([':', '='])?.trim_start_matches([' ', '"', '\'']);
    let label = label.split(|it: char| !it.is_ascii_alphanumeric() && !"-_".contains(it)).next()?;
    // Python writes `latin-1` and `euc_jp`.
    let encoding = [label.to_owned(), label.replace('-', ""), label.replace('_', "-")]
        .iter()
        .find_map(|label| encoding_rs::Encoding::for_label(label.as_bytes()))?;
    (encoding != UTF_8 && encoding.is_ascii_compatible()).then_some(Encoding::Standard(encoding))
}

/// The words of a file that are not plain ASCII.
#[derive(Default)]
pub(super) struct Sample {
    /// Each has a space after it.
    words: Vec<u8>,
    is_partial: bool,
}

impl Sample {
    pub(super) fn read(file: impl BufRead) -> io::Result<Self> {
        let (mut file, mut sample) = (file.take(SCANNED_BYTES), Self::default());
        let mut line = Vec::new();
        loop {
            let count = file.by_ref().take(SAMPLE_BYTES as u64).read_until(b'\n', &mut line)?;
            // A long line comes in parts, and its last word so far may stop inside a character.
            let last_space = || line.iter().rposition(u8::is_ascii_whitespace);
            let end =
                (count == SAMPLE_BYTES).then(last_space).flatten().map_or(line.len(), |at| at + 1);
            if !line.is_ascii() {
                for word in line[..end].split(u8::is_ascii_whitespace).filter(|it| !it.is_ascii()) {
                    sample.words.extend(word.iter().chain(b" "));
                }
            }
            if count == 0 || sample.words.len() >= SAMPLE_BYTES {
                return Ok(Self { is_partial: count > 0 || file.limit() == 0, ..sample });
            }
            line.drain(..end);
        }
    }

    pub(super) fn encoding(&self, declared: Option<Encoding>) -> Encoding {
        // Bytes of UTF-8 characters beyond ASCII, and places that are not UTF-8.
        let (mut in_utf8, mut invalid) = (0, 0);
        for chunk in self.words.utf8_chunks() {
            in_utf8 += chunk.valid().bytes().filter(|byte| !byte.is_ascii()).count();
            invalid += usize::from(!chunk.invalid().is_empty());
        }
        if invalid == 0 {
            return Encoding::Utf8;
        }
        // Other encodings form UTF-8 characters by chance, but seldom this many.
        let is_by_chance = western::is_utf8_by_chance(&self.words);
        if !is_by_chance && (in_utf8 >= 5 * invalid || invalid == 1 && has_likely_utf8(&self.words))
        {
            return Encoding::Utf8;
        }
        if let Some(declared) = declared.filter(|it| it.decode(&self.words, true).is_valid) {
            return declared;
        }
        let words: BTreeSet<_> = self.words.split(|&byte| byte == b' ').collect();
        let words: Vec<_> = words.into_iter().filter(|word| !word.is_empty()).collect();
        let valid = words.iter().filter(|word| str::from_utf8(word).is_ok());
        // The detector knows no files of two encodings, and would spoil both parts.
        let is_partly_utf8 = 6 * valid.filter(|word| has_likely_utf8(word)).count() >= words.len();
        match (!is_partly_utf8).then(|| legacy(&words)).flatten() {
            Some(encoding) if encoding == GBK && has_four_byte_character(&self.words) => {
                Encoding::Standard(GB18030)
            }
            Some(encoding) => Encoding::Standard(encoding),
            // Past the end of a partial sample there may still be UTF-8, as in a log that two programs wrote.
            None if is_by_chance && (in_utf8 > 0 || !self.is_partial) => {
                Encoding::Standard(WINDOWS_1252)
            }
            None if in_utf8 >= 2 * invalid => Encoding::Utf8,
            None => Encoding::Mostly1252,
        }
    }
}

/// What forms by chance is one or two characters from the range of Greek, Cyrillic and Arabic.
fn has_likely_utf8(bytes: &[u8]) -> bool {
    bytes.utf8_chunks().map(|chunk| chunk.valid()).any(|text| {
        high_bytes(text.as_bytes()) >= 8
            || text.contains(|it| matches!(it, '\u{80}'..'\u{180}' | '\u{2000}'..))
    })
}

/// The encoding of different words that are not all UTF-8, unless it is Windows-1252.
fn legacy(words: &[&[u8]]) -> Option<&'static encoding_rs::Encoding> {
    let text = words.join(&b' ');
    let first = guess(&text);
    // One damaged character rules an encoding out, so ask again without it.
    let despite_damage = MULTI_BYTE.into_iter().filter(|_| first.is_single_byte()).find(|&it| {
        let decoded = it.decode_without_bom_handling(&text).0;
        let damaged = decoded.matches(char::REPLACEMENT_CHARACTER).count();
        (1..=high_bytes(&text) / 30).contains(&damaged)
            && guess(&it.encode(&decoded.replace(char::REPLACEMENT_CHARACTER, "")).0) == it
    });
    Some(despite_damage.unwrap_or(first)).filter(|it| western::is_less_likely_than(it, words))
}

fn guess(text: &[u8]) -> &'static encoding_rs::Encoding {
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(text, false);
    detector.feed(b" ", true);
    detector.guess(None, Utf8Detection::Deny)
}

/// GBK is read as GB18030, of which it is the part with one or two bytes to a character.
fn has_four_byte_character(words: &[u8]) -> bool {
    let text = GBK.decode_without_bom_handling(words).0;
    Encoding::Standard(GBK).encode(&text.replace(char::REPLACEMENT_CHARACTER, "")).is_err()
}

pub(super) fn high_bytes(word: &[u8]) -> usize {
    word.iter().filter(|byte| !byte.is_ascii()).count()
}
