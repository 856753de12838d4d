//! A module's memory. Every address in it is the module's choice, and so is checked.

use crate::wasm::Error;

pub(crate) struct Memory<'a>(pub &'a mut [u8]);

impl Memory<'_> {
    pub(crate) fn bytes(&mut self, at: u32, length: u32) -> Result<&mut [u8], Error> {
        let rest = self.0.get_mut(at as usize..);
        rest.and_then(|rest| rest.get_mut(..length as usize))
            .ok_or_else(|| Error::Protocol("it passed an address outside its memory".into()))
    }

    pub(crate) fn text(&mut self, at: u32, length: u32) -> Result<String, Error> {
        Ok(String::from_utf8_lossy(self.bytes(at, length)?).into_owned())
    }

    pub(crate) fn write(&mut self, at: u32, bytes: &[u8]) -> Result<(), Error> {
        self.bytes(at, size(bytes.len()))?.copy_from_slice(bytes);
        Ok(())
    }

    pub(crate) fn write_size(&mut self, at: u32, count: usize) -> Result<(), Error> {
        self.write(at, &size(count).to_le_bytes())
    }

    /// Writes all of `bytes` and gives their length, or gives `too_small`.
    pub(crate) fn fill(
        &mut self,
        (at, capacity): (u32, u32),
        bytes: &[u8],
        too_small: i32,
    ) -> Result<i32, Error> {
        let length = i32::try_from(bytes.len()).ok().filter(|_| bytes.len() <= capacity as usize);
        length.map_or(Ok(too_small), |length| self.write(at, bytes).map(|()| length))
    }

    /// The address and length of each buffer in one of WASI's lists.
    pub(crate) fn buffers(&mut self, at: u32, count: u32) -> Result<Vec<(u32, u32)>, Error> {
        let (words, _) = self.bytes(at, count.min(1024) * 8)?.as_chunks::<4>();
        let pair =
            |[at, length]: &[[u8; 4]; 2]| (u32::from_le_bytes(*at), u32::from_le_bytes(*length));
        Ok(words.as_chunks::<2>().0.iter().map(pair).collect())
    }
}

pub(crate) fn size(length: usize) -> u32 {
    u32::try_from(length).unwrap_or(u32::MAX)
}
