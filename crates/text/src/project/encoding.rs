//! Converting between bytes and text, in steps that keep track of which bytes made which character.

use std::borrow::Cow;

use encoding_rs::{ISO_2022_JP, UTF_16BE, UTF_16LE, WINDOWS_1252};

const MAX_CHARACTER_BYTES: usize = 4;
const MAX_LINE_BYTES: usize = 8 << 10;

/// In all but ISO-2022-JP, decoding can start at any character.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Encoding {
    /// A byte that is not UTF-8 is read as Windows-1252.
    Utf8,
    /// Read like `Utf8`, but new text is written as Windows-1252, which most of the file is in.
    Mostly1252,
    Standard(&'static encoding_rs::Encoding),
    /// It has a shift state, which is ASCII at the start of each line.
    Iso2022Jp,
    /// `encoding_rs` has no UTF-32.
    Utf32Le,
    Utf32Be,
}

/// Text, and how many bytes it was made from.
pub(super) struct Decoded<'a> {
    pub text: Cow<'a, str>,
    pub length: usize,
    pub is_valid: bool,
}

impl Encoding {
    /// As `iconv` knows it.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Utf8 => "UTF-8",
            Self::Mostly1252 => WINDOWS_1252.name(),
            Self::Standard(encoding) => encoding.name(),
            Self::Iso2022Jp => ISO_2022_JP.name(),
            Self::Utf32Le => "UTF-32LE",
            Self::Utf32Be => "UTF-32BE",
        }
    }

    /// Unless the bytes end the file, this leaves those at their end that may be part of a character.
    pub(super) fn decode(self, bytes: &[u8], is_last: bool) -> Decoded<'_> {
        if self == Self::Iso2022Jp {
            // With a long rest, the reader would not fetch more.
            let line_end = bytes.iter().rev().take(MAX_LINE_BYTES).position(|&byte| byte == b'\n');
            let length = bytes.len() - line_end.filter(|_| !is_last).unwrap_or(0);
            let (text, is_malformed) = ISO_2022_JP.decode_without_bom_handling(&bytes[..length]);
            return Decoded { text, length, is_valid: !is_malformed };
        }
        let spare = if is_last { 0 } else { (MAX_CHARACTER_BYTES - 1).min(bytes.len()) };
        let end = bytes.len() - spare;
        if let Some(whole) = (end..=bytes.len()).rev().find_map(|end| self.strict(&bytes[..end])) {
            return whole;
        }
        let (mut text, mut length) = (String::with_capacity(bytes.len()), 0);
        while length < end {
            let character = self.first_character(&bytes[length..]);
            text.push_str(&character.text);
            length += character.length;
        }
        Decoded { text: text.into(), length, is_valid: self == Self::Mostly1252 }
    }

    /// `bytes` must not be empty.
    pub(super) fn first_character(self, bytes: &[u8]) -> Decoded<'_> {
        let unit = self.unit_bytes();
        let mut lengths = (unit..=MAX_CHARACTER_BYTES.min(bytes.len())).step_by(unit);
        lengths.find_map(|length| self.strict(&bytes[..length])).unwrap_or_else(|| {
            let text = match self {
                Self::Utf8 | Self::Mostly1252 => {
                    WINDOWS_1252.decode_without_bom_handling(&bytes[..1]).0
                }
                _ => "\u{fffd}".into(),
            };
            Decoded { text, length: unit.min(bytes.len()), is_valid: false }
        })
    }

    /// Fails with the first character that would not read back as itself.
    pub(super) fn encode(self, text: &str) -> Result<Cow<'_, [u8]>, char> {
        let utf16 = |unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect();
        let utf32 = |unit: fn(u32) -> [u8; 4]| text.chars().map(u32::from).flat_map(unit).collect();
        match self {
            Self::Utf8 => Ok(text.as_bytes().into()),
            Self::Mostly1252 => Self::Standard(WINDOWS_1252).encode(text),
            Self::Iso2022Jp => Self::Standard(ISO_2022_JP).encode(text),
            Self::Utf32Le => Ok(utf32(u32::to_le_bytes)),
            Self::Utf32Be => Ok(utf32(u32::to_be_bytes)),
            // `encoding_rs` reads UTF-16, but does not write it.
            Self::Standard(encoding) if encoding == UTF_16LE => Ok(utf16(u16::to_le_bytes)),
            Self::Standard(encoding) if encoding == UTF_16BE => Ok(utf16(u16::to_be_bytes)),
            // Its own report of errors is not enough: Shift_JIS, for one, takes `¥` and writes `\`.
            Self::Standard(encoding) => {
                let bytes = encoding.encode(text).0;
                let read_back = encoding.decode_without_bom_handling(&bytes).0;
                match text.chars().zip(read_back.chars()).find(|(wanted, got)| wanted != got) {
                    Some((lacking, _)) => Err(lacking),
                    None => Ok(bytes),
                }
            }
        }
    }

    fn strict(self, bytes: &[u8]) -> Option<Decoded<'_>> {
        let utf32 = |unit: fn([u8; 4]) -> u32| {
            let (units, []) = bytes.as_chunks() else { return None };
            units.iter().copied().map(unit).map(char::from_u32).collect()
        };
        let text = match self {
            Self::Utf8 | Self::Mostly1252 => str::from_utf8(bytes).ok().map(Cow::from),
            Self::Standard(encoding) => {
                encoding.decode_without_bom_handling_and_without_replacement(bytes)
            }
            // A character makes no sense by itself.
            Self::Iso2022Jp => None,
            Self::Utf32Le => utf32(u32::from_le_bytes),
            Self::Utf32Be => utf32(u32::from_be_bytes),
        };
        text.map(|text| Decoded { text, length: bytes.len(), is_valid: true })
    }

    fn unit_bytes(self) -> usize {
        match self {
            Self::Utf32Le | Self::Utf32Be => 4,
            Self::Standard(encoding) if !encoding.is_ascii_compatible() => 2,
            _ => 1,
        }
    }
}
