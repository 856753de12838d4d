use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};

use memchr::memchr_iter;

use super::detect::{self, Sample};
use super::encoding::Encoding;

const BLOCK_BYTES: usize = 32 << 10;

/// Reads a file of any size and encoding as UTF-8, without its byte order mark. Lines end in `\n` or `\r\n`.
/// A binary file's bytes stay as they are.
pub struct TextReader<R> {
    source: R,
    /// Read, but not yet decoded.
    raw: Vec<u8>,
    is_at_end: bool,
    /// Decoded, and returned up to `consumed`.
    text: Vec<u8>,
    consumed: usize,
    /// Whether the last block ended in a CR, which is held back until it is known whether an LF follows.
    has_pending_cr: bool,
    pub(super) format: Format,
}

/// What is known so far of how a file was saved.
#[derive(Clone, Copy, Default)]
pub(super) struct Format {
    /// `None` while all has been ASCII.
    pub encoding: Option<Encoding>,
    pub declared: Option<Encoding>,
    pub bom_bytes: usize,
    /// Whether a CR alone ends a line. `None` until the first line end.
    pub splits_at_cr: Option<bool>,
    pub is_binary: bool,
    pub has_invalid_bytes: bool,
}

impl<R: Read + Seek> TextReader<R> {
    /// Reads the start of the file.
    pub fn new(source: R) -> io::Result<Self> {
        let mut reader = Self {
            source,
            raw: Vec::new(),
            is_at_end: false,
            text: Vec::new(),
            consumed: 0,
            has_pending_cr: false,
            format: Format::default(),
        };
        reader.read_block()?;
        let (head, format) = (&reader.raw, &mut reader.format);
        let is_text = |&(encoding, length): &(Encoding, usize)| {
            !detect::is_binary(encoding.decode(&head[length..], reader.is_at_end).text.as_bytes())
        };
        if let Some((encoding, length)) = detect::from_bom(head).filter(is_text) {
            (format.encoding, format.bom_bytes) = (Some(encoding), length);
            reader.raw.drain(..length);
        } else {
            format.encoding = detect::unmarked_utf16(head)
                .or_else(|| detect::iso_2022_jp(head, reader.is_at_end));
            format.is_binary = format.encoding.is_none() && detect::is_binary(head);
            format.declared = detect::declared(head);
        }
        Ok(reader)
    }

    pub fn is_binary(&self) -> bool {
        self.format.is_binary
    }

    /// The encoding of what has been read, unless that is UTF-8.
    pub fn encoding(&self) -> Option<&'static str> {
        self.format.encoding.filter(|it| *it != Encoding::Utf8).map(Encoding::name)
    }

    /// Whether some of what has been read is not valid in the file's encoding.
    pub fn has_invalid_bytes(&self) -> bool {
        self.format.has_invalid_bytes
    }

    fn read_block(&mut self) -> io::Result<()> {
        self.raw.reserve(BLOCK_BYTES);
        let count = self.source.by_ref().take(BLOCK_BYTES as u64).read_to_end(&mut self.raw)?;
        self.is_at_end = count < BLOCK_BYTES;
        Ok(())
    }

    /// Looks ahead from the first block that is not ASCII, and comes back.
    fn detect(&mut self) -> io::Result<Encoding> {
        let sample = match self.is_at_end {
            true if str::from_utf8(&self.raw).is_ok() => return Ok(Encoding::Utf8),
            true => Sample::read(&self.raw[..])?,
            false => {
                let position = self.source.stream_position()?;
                let rest = BufReader::with_capacity(BLOCK_BYTES, &mut self.source);
                let sample = Sample::read(self.raw.chain(rest))?;
                self.source.seek(SeekFrom::Start(position))?;
                sample
            }
        };
        Ok(sample.encoding(self.format.declared))
    }

    fn decode_block(&mut self) -> io::Result<()> {
        self.text.clear();
        self.consumed = 0;
        if self.format.is_binary {
            self.text.append(&mut self.raw);
            return Ok(());
        }
        if self.format.encoding.is_none() && !self.raw.is_ascii() {
            self.format.encoding = Some(self.detect()?);
        }
        let decoded =
            self.format.encoding.unwrap_or(Encoding::Utf8).decode(&self.raw, self.is_at_end);
        self.format.has_invalid_bytes |= !decoded.is_valid;
        self.text.extend(self.has_pending_cr.then_some(b'\r'));
        self.text.extend_from_slice(decoded.text.as_bytes());
        self.raw.drain(..decoded.length);
        self.has_pending_cr = !self.is_at_end && self.text.pop_if(|last| *last == b'\r').is_some();

        if self.format.splits_at_cr.is_none() {
            self.format.splits_at_cr = splits_at_cr(&self.text);
        }
        if self.format.splits_at_cr == Some(true) {
            for at in 0..self.text.len() {
                if self.text[at] == b'\r' && self.text.get(at + 1) != Some(&b'\n') {
                    self.text[at] = b'\n';
                }
            }
        }
        Ok(())
    }
}

/// Where most lines end in LF, a CR is part of its line, as it is to git and to compilers.
fn splits_at_cr(text: &[u8]) -> Option<bool> {
    let is_alone = |at: &usize| !matches!(text[at + 1..], [b'\n', ..] | [b'\r', b'\n', ..]);
    match memchr_iter(b'\r', text).filter(is_alone).count() {
        0 => text.contains(&b'\n').then_some(false),
        returns => Some(returns >= memchr_iter(b'\n', text).count()),
    }
}

impl<R: Read + Seek> BufRead for TextReader<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.consumed == self.text.len()
            && !(self.is_at_end && self.raw.is_empty() && !self.has_pending_cr)
        {
            // Only the first block is waiting here whole.
            if !self.is_at_end && self.raw.len() < BLOCK_BYTES / 2 {
                self.read_block()?;
            }
            self.decode_block()?;
        }
        Ok(&self.text[self.consumed..])
    }

    fn consume(&mut self, amount: usize) {
        self.consumed += amount;
    }
}

impl<R: Read + Seek> Read for TextReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}
