//! A folder as a tar archive, for forks.

use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use outboard_driver::{Error, Result};
use outboard_guest::protocol::{EntryKind, Root};
use tar::{Archive, Builder, EntryType, Header};

use super::disk::{Disk, HOME, WORKSPACE};

enum Content {
    File(Vec<u8>),
    Folder,
    Link(PathBuf),
    /// Another name for an earlier file.
    Copy(PathBuf),
}

pub(super) async fn pack(disk: &Disk, root: &Root) -> Result<Vec<u8>> {
    let root = path_of(root).display().to_string();
    let (mut archive, mut folders) = (Builder::new(Vec::new()), vec![String::new()]);
    while let Some(folder) = folders.pop() {
        for entry in disk.list(&format!("{root}/{folder}")).await? {
            let name = format!("{folder}{}", entry.name);
            let path = format!("{root}/{name}");
            let mut header = Header::new_gnu();
            header.set_mode(entry.mode);
            header.set_mtime(entry.modified_ms.unsigned_abs() / 1000);
            header.set_size(0);
            let appended = match entry.kind {
                EntryKind::File => {
                    let content = disk.read(&path).await?;
                    header.set_size(content.len() as u64);
                    archive.append_data(&mut header, &name, &content[..])
                }
                EntryKind::Directory => {
                    folders.push(format!("{name}/"));
                    header.set_entry_type(EntryType::Directory);
                    archive.append_data(&mut header, &name, io::empty())
                }
                EntryKind::Symlink => {
                    let target = disk.files.read_link(Path::new(&path)).await;
                    let target = target.map_err(disk.failed("read", &path))?;
                    header.set_entry_type(EntryType::Symlink);
                    archive.append_link(&mut header, &name, target)
                }
                EntryKind::Other => Ok(()),
            };
            appended.map_err(failed)?;
        }
    }
    archive.into_inner().map_err(failed)
}

pub(super) async fn unpack(disk: &Disk, root: &Root, archive: &[u8]) -> Result<()> {
    let root = &path_of(root);
    for (name, mode, content) in entries(archive).map_err(failed)? {
        let path = root.join(name);
        let create = async {
            disk.files.mkdir(path.parent().unwrap_or(root), true).await?;
            match content {
                Content::File(bytes) => disk.files.write_file(&path, &bytes).await?,
                Content::Folder => disk.files.mkdir(&path, true).await?,
                Content::Copy(original) => disk.files.copy(&root.join(original), &path).await?,
                Content::Link(target) => return disk.files.symlink(&target, &path).await,
            }
            disk.files.chmod(&path, mode).await
        };
        create.await.map_err(disk.failed("write", &path.to_string_lossy()))?;
    }
    Ok(())
}

/// The archive comes from another sandbox. Special files are left out, and a sparse one, which can be of any size, is refused.
fn entries(archive: &[u8]) -> io::Result<Vec<(PathBuf, u32, Content)>> {
    let mut found = Vec::new();
    for entry in Archive::new(archive).entries()? {
        let mut entry = entry?;
        let (name, mode) = (inside(entry.path()?.into_owned())?, entry.header().mode()? & 0o777);
        let target = entry.link_name()?.unwrap_or_default().into_owned();
        let content = match entry.header().entry_type() {
            EntryType::Regular => {
                let mut bytes = Vec::new();
                entry.read_to_end(&mut bytes)?;
                Content::File(bytes)
            }
            EntryType::Directory => Content::Folder,
            EntryType::Symlink => Content::Link(target),
            EntryType::Link => Content::Copy(inside(target)?),
            EntryType::GNUSparse => {
                return Err(io::Error::other(format!("{name:?} is a sparse file")));
            }
            _ => continue,
        };
        found.push((name, mode, content));
    }
    Ok(found)
}

fn inside(name: PathBuf) -> io::Result<PathBuf> {
    if name.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
        return Ok(name);
    }
    Err(io::Error::other(format!("{name:?} lies outside its folder")))
}

fn path_of(root: &Root) -> PathBuf {
    bashkit::normalize_path(&Path::new(WORKSPACE).join(match root {
        Root::Workspace => WORKSPACE,
        Root::Home => HOME,
        Root::Folder(path) => path,
    }))
}

fn failed(error: io::Error) -> Error {
    Error::Failed(format!("cannot copy the files: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    pub(super) fn archive_of(kind: EntryType, name: &str, target: &str) -> Vec<u8> {
        let (mut archive, mut header) = (Builder::new(Vec::new()), Header::new_gnu());
        header.set_entry_type(kind);
        header.set_mode(0o4755);
        header.set_size(1);
        header.set_link_name_literal(target).unwrap();
        archive.append_data(&mut header, name, &b"a"[..]).unwrap();
        archive.get_ref()[..archive.get_ref().len() - 511].to_vec()
    }

    #[test]
    fn a_hard_link_to_a_file_outside_is_refused() {
        let mut archive = archive_of(EntryType::Link, "a", "../b");
        archive.resize(1024, 0);
        assert!(entries(&archive).is_err_and(|error| error.to_string().contains("outside")));
    }
}

#[cfg(test)]
mod fuzz {
    use super::{tests::archive_of, *};

    #[test]
    fn an_archive_names_nothing_outside_its_folder_and_holds_no_more_than_its_size() {
        let seeds = [
            archive_of(EntryType::Regular, &"long/".repeat(30), ""),
            archive_of(EntryType::Link, "a/b", "./a/c"),
            archive_of(EntryType::Symlink, "a/b", "../../c"),
        ];
        outboard_fuzz::Target::new(seeds).words_in(r#""../a" "/a""#).run(|input| {
            let mut archive = input.to_vec();
            archive.resize(input.len().next_multiple_of(512), 0);
            // Few mutations would get past the checksums.
            for block in archive.as_chunks_mut::<512>().0.iter_mut().filter(|it| it[148] != 0) {
                let mut header = Header::from_byte_slice(block).clone();
                header.set_cksum();
                *block = *header.as_bytes();
            }
            let is_inside =
                |path: &Path| path.is_relative() && path.iter().all(|part| part != "..");
            for (name, mode, content) in entries(&archive).unwrap_or_default() {
                assert!(is_inside(&name) && mode <= 0o777);
                match content {
                    Content::File(bytes) => assert!(bytes.len() < archive.len()),
                    Content::Copy(original) => assert!(is_inside(&original), "{original:?}"),
                    Content::Folder | Content::Link(_) => {}
                }
            }
        });
    }
}
