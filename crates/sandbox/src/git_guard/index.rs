//! The submodules in git's index.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, PathBuf};

use outboard_guest::git_index::entries;

use super::{config::MAX_CONFIG_BYTES, paths, repository::Repository};

const MAX_INDEX_BYTES: u64 = 256 << 20;
const SUBMODULE_MODE: u32 = 0o160_000;

/// The paths that a repository's index records as submodules.
pub(super) fn submodules_of(repository: &Repository) -> Vec<PathBuf> {
    let config =
        paths::read(&repository.common_dir.join("config"), MAX_CONFIG_BYTES).unwrap_or_default();
    let is_sha256 =
        String::from_utf8_lossy(&config).to_ascii_lowercase().contains("objectformat = sha256");
    let mut found = Vec::new();
    for entry in paths::entries(&repository.git_dir) {
        let name = entry.file_name();
        if (name == "index" || name.as_bytes().starts_with(b"sharedindex."))
            && let Some(index) = paths::read(&entry.path(), MAX_INDEX_BYTES)
        {
            found.extend(submodules(&index, if is_sha256 { 32 } else { 20 }));
        }
    }
    found
}

/// The paths that are recorded as submodules, as far as the index is well-formed.
fn submodules(index: &[u8], hash_bytes: usize) -> impl Iterator<Item = PathBuf> {
    let submodules = entries(index, hash_bytes).filter(|entry| entry.mode == SUBMODULE_MODE);
    let is_normal = |part: Component| matches!(part, Component::Normal(_));
    let paths = submodules.map(|entry| PathBuf::from(OsString::from_vec(entry.name)));
    paths.filter(move |path| path.file_name().is_some() && path.components().all(is_normal))
}

#[cfg(test)]
mod fuzz {
    use super::*;

    #[test]
    fn any_index_names_only_paths_beneath_the_repository() {
        let entry =
            |rest: &[u8]| [&[0; 24][..], &SUBMODULE_MODE.to_be_bytes(), &[0; 34], rest].concat();
        let seeds = [
            [&b"DIRC\0\0\0\x02\0\0\0\x02"[..], &entry(b"lib/a\0\0\0\0\0"), &entry(b"b\0")].concat(),
            [&b"DIRC\0\0\0\x04\0\0\0\x02"[..], &entry(b"\0lib/a\0"), &entry(b"\x01b\0")].concat(),
        ];
        assert!(seeds.iter().all(|index| submodules(index, 20).count() == 2));
        outboard_fuzz::Target::new(seeds).words_in(r#""../a" "/a""#).run(|index| {
            for path in submodules(index, 20).chain(submodules(index, 32)) {
                assert!(path.is_relative() && path.iter().all(|part| part != ".."), "{path:?}");
                assert!(path.as_os_str().len() <= 4096);
            }
        });
    }
}
