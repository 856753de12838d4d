//! Reads git's index, versions 2 to 4, without running git.

use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Component, Path, PathBuf},
};

use super::{config::MOST_CONFIG_BYTES, paths, repository::Repository};

const MOST_INDEX_BYTES: u64 = 256 << 20;
const SUBMODULE_MODE: u32 = 0o160_000;
/// An entry starts with ten numbers about its file, of which the seventh is the mode.
const STAT_BYTES: usize = 40;
const MODE_AT: usize = 24;
const HAS_MORE_FLAGS: u8 = 0x40;
const LONGEST_PATH: usize = 4096;

/// The paths that a repository's index records as submodules.
pub(super) fn submodules_of(repository: &Repository) -> Vec<PathBuf> {
    let config =
        paths::read(&repository.common_dir.join("config"), MOST_CONFIG_BYTES).unwrap_or_default();
    let is_sha256 =
        String::from_utf8_lossy(&config).to_ascii_lowercase().contains("objectformat = sha256");
    let mut found = Vec::new();
    for entry in paths::entries(&repository.git_dir) {
        let name = entry.file_name();
        if (name == "index" || name.as_bytes().starts_with(b"sharedindex."))
            && let Some(index) = paths::read(&entry.path(), MOST_INDEX_BYTES)
        {
            found.extend(submodules(&index, if is_sha256 { 32 } else { 20 }));
        }
    }
    found
}

/// The paths that are recorded as submodules, as far as the index is well-formed.
fn submodules(index: &[u8], hash_bytes: usize) -> impl Iterator<Item = PathBuf> {
    let (version, count) = (number(index, 4), number(index, 8).unwrap_or(0));
    let mut entries = Entries {
        rest: index.get(12..).filter(|_| index.starts_with(b"DIRC")).unwrap_or_default(),
        flags_at: STAT_BYTES + hash_bytes,
        shares_prefixes: version == Some(4),
        name: Vec::new(),
    };
    let paths = (0..count).map_while(move |_| {
        let is_submodule = entries.advance()? == SUBMODULE_MODE;
        Some(is_submodule.then(|| PathBuf::from(OsStr::from_bytes(&entries.name))))
    });
    paths.flatten().filter(|path| is_beneath(path))
}

struct Entries<'a> {
    rest: &'a [u8],
    flags_at: usize,
    shares_prefixes: bool,
    /// That of the entry last read.
    name: Vec<u8>,
}

impl Entries<'_> {
    /// Reads an entry, and returns its mode.
    fn advance(&mut self) -> Option<u32> {
        let entry = self.rest;
        let flag_bytes = if entry.get(self.flags_at)? & HAS_MORE_FLAGS == 0 { 2 } else { 4 };
        let (mut at, mut kept) = (self.flags_at + flag_bytes, 0);
        if self.shares_prefixes {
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
            kept = self.name.len().checked_sub(dropped)?;
        }
        let end = at + entry.get(at..)?.iter().position(|&byte| byte == 0)?;
        self.name.truncate(kept);
        self.name.extend_from_slice(&entry[at..end]);
        let padding = if self.shares_prefixes { 1 } else { 8 };
        self.rest = entry.get((end + 1).next_multiple_of(padding)..)?;
        number(entry, MODE_AT).filter(|_| self.name.len() <= LONGEST_PATH)
    }
}

fn number(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn is_beneath(path: &Path) -> bool {
    path.file_name().is_some() && path.components().all(|part| matches!(part, Component::Normal(_)))
}

#[cfg(test)]
mod fuzz {
    use super::*;

    #[test]
    fn any_index_names_only_paths_beneath_the_repository() {
        let entry = |rest: &[u8]| {
            [&[0; MODE_AT][..], &SUBMODULE_MODE.to_be_bytes(), &[0; 34], rest].concat()
        };
        let seeds = [
            [&b"DIRC\0\0\0\x02\0\0\0\x02"[..], &entry(b"lib/a\0\0\0\0\0"), &entry(b"b\0")].concat(),
            [&b"DIRC\0\0\0\x04\0\0\0\x02"[..], &entry(b"\0lib/a\0"), &entry(b"\x01b\0")].concat(),
        ];
        assert!(seeds.iter().all(|index| submodules(index, 20).count() == 2));
        outboard_fuzz::Target::new(seeds).words_in(r#""../a" "/a""#).run(|index| {
            for path in submodules(index, 20).chain(submodules(index, 32)) {
                assert!(path.is_relative() && path.iter().all(|part| part != ".."), "{path:?}");
                assert!(path.as_os_str().len() <= LONGEST_PATH);
            }
        });
    }
}
