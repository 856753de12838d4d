use std::borrow::Cow;
use std::io::{self, Cursor, Read};
use std::mem;

use super::whole_characters;

const BLOCK_BYTES: usize = 32 << 10;
pub(super) const UTF8_MARK: &[u8] = b"\xef\xbb\xbf";

/// Bytes 0x80 to 0x9f in Windows-1252, which is what files called Latin-1 really use.
const WINDOWS: &str = "€\u{81}‚ƒ„…†‡ˆ‰Š‹Œ\u{8d}Ž\u{8f}\u{90}‘’“”•–—˜™š›œ\u{9d}žŸ";

/// Reads bytes as UTF-8, and those that are not as Latin-1.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    if let Ok(text) = str::from_utf8(bytes) {
        return Cow::Borrowed(text);
    }
    let latin = |&byte: &u8| {
        WINDOWS.chars().nth(usize::from(byte).wrapping_sub(0x80)).unwrap_or(char::from(byte))
    };
    bytes
        .utf8_chunks()
        .flat_map(|chunk| chunk.valid().chars().chain(chunk.invalid().iter().map(latin)))
        .collect()
}

/// Fails with the first character that Latin-1 lacks.
pub(super) fn to_latin(text: &str) -> Result<Vec<u8>, char> {
    let windows = |wanted| {
        WINDOWS.chars().zip(0x80..).find_map(|(other, byte)| (other == wanted).then_some(byte))
    };
    text.chars()
        .map(|character| {
            u8::try_from(character).ok().or_else(|| windows(character)).ok_or(character)
        })
        .collect()
}

/// The byte order of a UTF-16 file.
#[derive(Clone, Copy)]
pub(super) enum Utf16 {
    Little,
    Big,
}

impl Utf16 {
    /// Goes by the byte order mark or, failing that, by a start that is mostly ASCII in every other byte.
    pub(super) fn detect(bytes: &[u8]) -> Option<Self> {
        let (pairs, _) = bytes[..bytes.len().min(64)].as_chunks();
        [Self::Little, Self::Big].into_iter().find(|order| {
            let units = || pairs.iter().map(|pair| order.unit(*pair));
            let ascii = units().filter(|unit| *unit < 127).count();
            let is_printable = units().all(|unit| matches!(unit, 9 | 10 | 13 | 32..127 | 160..));
            units().next() == Some(0xfeff) || is_printable && ascii >= 4 && 2 * ascii > pairs.len()
        })
    }

    fn unit(self, pair: [u8; 2]) -> u16 {
        match self {
            Self::Little => u16::from_le_bytes(pair),
            Self::Big => u16::from_be_bytes(pair),
        }
    }

    /// A byte order mark stays in the text.
    pub(super) fn decode(self, bytes: &[u8]) -> String {
        let units = bytes.as_chunks().0.iter().map(|pair| self.unit(*pair));
        char::decode_utf16(units)
            .map(|character| character.unwrap_or(char::REPLACEMENT_CHARACTER))
            .collect()
    }

    pub(super) fn encode(self, text: &str) -> Vec<u8> {
        text.encode_utf16().flat_map(|unit| self.unit(unit.to_le_bytes()).to_le_bytes()).collect()
    }
}

/// Reads UTF-8, UTF-16 or Latin-1 as UTF-8. A byte order mark stays, and so do the bytes of a binary file.
pub(crate) fn as_utf8(source: impl Read) -> impl Read {
    Transcoder {
        source: Some(source),
        order: None,
        unfinished: Vec::new(),
        decoded: Cursor::default(),
    }
}

struct Transcoder<R> {
    /// `None` once it has ended.
    source: Option<R>,
    /// Whether it is UTF-16, which the first block tells.
    order: Option<Option<Utf16>>,
    /// The start of a character that the last block cut.
    unfinished: Vec<u8>,
    decoded: Cursor<Vec<u8>>,
}

impl<R: Read> Transcoder<R> {
    fn next_block(&mut self) -> io::Result<Vec<u8>> {
        let Some(source) = &mut self.source else { return Ok(Vec::new()) };
        let mut block = mem::take(self.decoded.get_mut());
        block.clone_from(&self.unfinished);
        block.reserve(BLOCK_BYTES);
        let is_last = source.take(BLOCK_BYTES as u64).read_to_end(&mut block)? < BLOCK_BYTES;
        self.source.take_if(|_| is_last);

        let order = *self.order.get_or_insert_with(|| Utf16::detect(&block));
        let whole = match order.zip(block.last_chunk()) {
            _ if is_last => block.len(),
            Some((order, pair)) if (0xd800..0xdc00).contains(&order.unit(*pair)) => block.len() - 2,
            Some(_) => block.len(),
            None => whole_characters(&block).len(),
        };
        self.unfinished = block.split_off(whole);
        Ok(match order {
            Some(order) => order.decode(&block).into_bytes(),
            None if str::from_utf8(&block).is_ok() || block.contains(&0) => block,
            None => decode(&block).into_owned().into_bytes(),
        })
    }
}

impl<R: Read> Read for Transcoder<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.decoded.position() >= self.decoded.get_ref().len() as u64 {
            self.decoded = Cursor::new(self.next_block()?);
        }
        self.decoded.read(buffer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_character_survives_the_edge_of_a_block() {
        let text = format!("\u{feff}ab{}", "🦀".repeat(20_000));
        for saved in [text.clone().into(), Utf16::Big.encode(&text), Utf16::Little.encode(&text)] {
            assert!(io::read_to_string(as_utf8(&saved[..])).unwrap() == text);
        }
    }
}
