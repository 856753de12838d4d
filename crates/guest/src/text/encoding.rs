use std::borrow::Cow;
use std::io::{self, Read};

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
    /// Goes by the byte order mark or, failing that, by a start that is plain ASCII in every other byte.
    pub(super) fn detect(bytes: &[u8]) -> Option<Self> {
        let (pairs, _) = bytes[..bytes.len().min(32)].as_chunks();
        [Self::Little, Self::Big].into_iter().find(|order| {
            let mut units = pairs.iter().map(|pair| order.unit(*pair)).peekable();
            units.peek() == Some(&0xfeff)
                || pairs.len() >= 4 && units.all(|unit| matches!(unit, 9 | 10 | 13 | 32..127))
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

    /// Turns a reader of UTF-16 into one of UTF-8.
    pub(super) fn reader(self, source: impl Read) -> impl Read {
        Transcoder { order: self, source, decoded: io::Cursor::default() }
    }
}

struct Transcoder<R> {
    order: Utf16,
    source: R,
    decoded: io::Cursor<String>,
}

impl<R: Read> Read for Transcoder<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.decoded.position() == self.decoded.get_ref().len() as u64 {
            let mut block = Vec::new();
            self.source.by_ref().take(32 << 10).read_to_end(&mut block)?;
            if block
                .last_chunk()
                .is_some_and(|pair| (0xd800..0xdc00).contains(&self.order.unit(*pair)))
            {
                self.source.by_ref().take(2).read_to_end(&mut block)?;
            }
            self.decoded = io::Cursor::new(self.order.decode(&block));
        }
        self.decoded.read(buffer)
    }
}
