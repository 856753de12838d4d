//! The small files that stand for LFS objects in git, and finding them.

use std::collections::HashMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::git::Git;
use crate::repo::is_object_id;

/// No pointer is this large.
const SIZE_LIMIT: u64 = 1024;
const VERSIONS: [&str; 2] =
    ["version https://git-lfs.github.com/spec/v1", "version https://hawser.github.com/spec/v1"];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Pointer {
    /// The SHA-256 of the content.
    pub(crate) oid: String,
    pub(crate) size: u64,
}

impl Pointer {
    fn parse(blob: &[u8]) -> Option<Self> {
        let mut lines = str::from_utf8(blob).ok()?.trim_end().lines();
        lines.next().filter(|line| VERSIONS.contains(line))?;
        let mut lines = lines.skip_while(|line| line.starts_with("ext-"));
        let oid = lines.next()?.strip_prefix("oid sha256:")?.to_owned();
        let size = lines.next()?.strip_prefix("size ")?.parse().ok()?;
        (oid.len() == 64 && is_object_id(&oid) && lines.next().is_none())
            .then_some(Self { oid, size })
    }

    /// Whether this is the start of a pointer, whatever follows it.
    pub(crate) fn begins(content: &[u8]) -> bool {
        VERSIONS.iter().any(|version| content.starts_with(version.as_bytes()))
    }

    /// Where git-lfs keeps the content, relative to the git folder.
    pub(crate) fn object_path(&self) -> String {
        format!("lfs/objects/{}/{}/{}", &self.oid[..2], &self.oid[2..4], self.oid)
    }
}

/// The files of a commit that have the attribute `filter=lfs`.
#[derive(Default)]
pub(crate) struct Files {
    pub(crate) pointers: Vec<(String, Pointer)>,
    /// Those that were committed as they are.
    pub(crate) plain: Vec<String>,
}

impl Files {
    /// Leaves the commit in the index of the scratch repository.
    pub(crate) async fn of_commit(scratch: &Path, commit: &str) -> Result<Self> {
        Git::new(scratch, "read-tree").args([commit]).output().await?;
        let git = Git::on_index(scratch, "ls-files -z -s -- :(attr:filter=lfs)")?;
        let entries = git.records().await?;
        let files = Vec::from_iter(entries.iter().filter_map(|entry| {
            let (details, path) = entry.strip_prefix("100")?.split_once('\t')?;
            Some((path, details.split(' ').nth(1)?))
        }));
        let ids: Vec<_> = files.iter().map(|(_, id)| *id).collect();
        let pointers = pointers_among(scratch, &ids).await?;
        let mut found = Self::default();
        for (path, id) in files {
            match pointers.get(id) {
                Some(Some(pointer)) => found.pointers.push((path.to_owned(), pointer.clone())),
                Some(None) => {}
                None => found.plain.push(path.to_owned()),
            }
        }
        Ok(found)
    }
}

/// The objects among these that are pointers, by their ids. An empty file is its own pointer, and needs no object.
pub(crate) async fn pointers_among(
    git_dir: &Path,
    ids: &[&str],
) -> Result<HashMap<String, Option<Pointer>>> {
    let mut found = HashMap::new();
    // Bounds the output.
    for ids in ids.chunks(10_000) {
        let git = Git::new(git_dir, "cat-file --batch-check");
        let listing = git.input(&(ids.join("\n") + "\n"))?.text().await?;
        let small: Vec<(&str, usize)> = listing
            .lines()
            .filter_map(|line| line.split_once(" blob "))
            .filter_map(|(id, size)| Some((id, size.parse().ok()?)))
            .filter(|(_, size)| (*size as u64) < SIZE_LIMIT)
            .collect();
        let wanted: String = small.iter().map(|(id, _)| format!("{id}\n")).collect();
        let contents = Git::new(git_dir, "cat-file --batch=").input(&wanted)?.output().await?;
        // Each blob has a newline before it and after it.
        let mut at = 1;
        for (id, size) in small {
            let pointer = contents.get(at..at + size).and_then(Pointer::parse);
            if size == 0 || pointer.is_some() {
                found.insert(id.to_owned(), pointer.filter(|pointer| pointer.size > 0));
            }
            at += size + 2;
        }
    }
    Ok(found)
}

#[cfg(test)]
mod fuzz {
    #[test]
    fn any_pointer_names_a_file_in_the_store() {
        let seed = format!("{}\noid sha256:{}\nsize 12\n", super::VERSIONS[0], "ab".repeat(32));
        outboard_fuzz::Target::new([seed.as_str()]).run(|input| {
            if let Some(pointer) = super::Pointer::parse(input) {
                let path = pointer.object_path();
                assert!(path.matches('/').count() == 4 && !path.contains('.'));
            }
        });
    }
}
