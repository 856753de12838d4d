//! Reads git's index, versions 2 to 4, without running git.

/// An entry starts with ten numbers about its file, of which the seventh is the mode.
const STAT_BYTES: usize = 40;
const MODE_AT: usize = 24;
const HAS_MORE_FLAGS: u8 = 0x40;
const LONGEST_PATH: usize = 4096;

/// A tracked file or a submodule.
pub struct Entry {
    /// As git records it, such as `0o100644`.
    pub mode: u32,
    /// Its path from the repository's root. It is unchecked, and may lead elsewhere.
    pub name: Vec<u8>,
}

/// The entries, as far as the index is well-formed. `hash_bytes` is 20, or 32 in a SHA-256 repository.
pub fn entries(index: &[u8], hash_bytes: usize) -> impl Iterator<Item = Entry> {
    let (version, count) = (number(index, 4), number(index, 8).unwrap_or(0));
    let (flags_at, shares_prefixes) = (STAT_BYTES + hash_bytes, version == Some(4));
    let mut rest = index.get(12..).filter(|_| index.starts_with(b"DIRC")).unwrap_or_default();
    let mut name = Vec::new();
    (0..count).map_while(move |_| {
        let entry = rest;
        let flag_bytes = if entry.get(flags_at)? & HAS_MORE_FLAGS == 0 { 2 } else { 4 };
        let (mut at, mut kept) = (flags_at + flag_bytes, 0);
        if shares_prefixes {
            // How much of the last name to drop, seven bits at a time.
            let mut dropped = 0usize;
            loop {
                let byte = *entry.get(at)?;
                at += 1;
                dropped = dropped.checked_mul(128)?.checked_add((byte & 0x7f).into())?;
                if byte & 0x80 == 0 {
                    break;
                }
                dropped = dropped.checked_add(1)?;
            }
            kept = name.len().checked_sub(dropped)?;
        }
        let end = at + entry.get(at..)?.iter().position(|&byte| byte == 0)?;
        name.truncate(kept);
        name.extend_from_slice(&entry[at..end]);
        let padding = if shares_prefixes { 1 } else { 8 };
        rest = entry.get((end + 1).next_multiple_of(padding)..)?;
        let mode = number(entry, MODE_AT)?;
        (name.len() <= LONGEST_PATH).then(|| Entry { mode, name: name.clone() })
    })
}

fn number(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}
