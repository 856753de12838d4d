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
    /// Decoded, and given out up to `given`.
    text: Vec<u8>,
    given: usize,
    /// Whether the last block ended in a CR, which is held back until it is known whether an LF follows.
    holds_return: bool,
    pub(super) form: Form,
}

/// What is known so far of how a file was saved.
#[derive(Clone, Copy, Default)]
pub(super) struct Form {
    /// `None` while all has been ASCII.
    pub encoding: Option<Encoding>,
    pub declared: Option<Encoding>,
    pub mark_bytes: usize,
    /// Whether a CR alone ends a line. `None` until the first line end.
    pub splits_at_return: Option<bool>,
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
            given: 0,
            holds_return: false,
            form: Form::default(),
        };
        reader.read_block()?;
        let (head, form) = (&reader.raw, &mut reader.form);
        let is_text = |&(encoding, length): &(Encoding, usize)| {
            !detect::is_binary(encoding.decode(&head[length..], reader.is_at_end).text.as_bytes())
        };
        if let Some((encoding, length)) = detect::marked(head).filter(is_text) {
            (form.encoding, form.mark_bytes) = (Some(encoding), length);
            reader.raw.drain(..length);
        } else {
            form.encoding = detect::unmarked_utf16(head)
                .or_else(|| detect::iso_2022_jp(head, reader.is_at_end));
            form.is_binary = form.encoding.is_none() && detect::is_binary(head);
            form.declared = detect::declared(head);
        }
        Ok(reader)
    }

    /// Whether the file is something other than text.
    pub fn is_binary(&self) -> bool {
        self.form.is_binary
    }

    /// The encoding of what has been read, unless that is UTF-8.
    pub fn encoding(&self) -> Option<&'static str> {
        self.form.encoding.filter(|it| *it != Encoding::Utf8).map(Encoding::name)
    }

    /// Whether some of what has been read is not valid in the file's encoding.
    pub fn has_invalid_bytes(&self) -> bool {
        self.form.has_invalid_bytes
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
        Ok(sample.encoding(self.form.declared))
    }

    fn decode_block(&mut self) -> io::Result<()> {
        self.text.clear();
        self.given = 0;
        if self.form.is_binary {
            self.text.append(&mut self.raw);
            return Ok(());
        }
        if self.form.encoding.is_none() && !self.raw.is_ascii() {
            self.form.encoding = Some(self.detect()?);
        }
        let decoded =
            self.form.encoding.unwrap_or(Encoding::Utf8).decode(&self.raw, self.is_at_end);
        self.form.has_invalid_bytes |= !decoded.is_valid;
        self.text.extend(self.holds_return.then_some(b'\r'));
        self.text.extend_from_slice(decoded.text.as_bytes());
        self.raw.drain(..decoded.length);
        self.holds_return = !self.is_at_end && self.text.pop_if(|last| *last == b'\r').is_some();

        if self.form.splits_at_return.is_none() {
            self.form.splits_at_return = splits_at_return(&self.text);
        }
        if self.form.splits_at_return == Some(true) {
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
fn splits_at_return(text: &[u8]) -> Option<bool> {
    let is_alone = |at: &usize| !matches!(text[at + 1..], [b'\n', ..] | [b'\r', b'\n', ..]);
    match memchr_iter(b'\r', text).filter(is_alone).count() {
        0 => text.contains(&b'\n').then_some(false),
        returns => Some(returns >= memchr_iter(b'\n', text).count()),
    }
}

impl<R: Read + Seek> BufRead for TextReader<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.given == self.text.len()
            && !(self.is_at_end && self.raw.is_empty() && !self.holds_return)
        {
            // Only the first block is waiting here whole.
            if !self.is_at_end && self.raw.len() < BLOCK_BYTES / 2 {
                self.read_block()?;
            }
            self.decode_block()?;
        }
        Ok(&self.text[self.given..])
    }

    fn consume(&mut self, amount: usize) {
        self.given += amount;
    }
}

impl<R: Read + Seek> Read for TextReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}
