//! The small tar files in which Docker takes and gives files.

use std::io::Read;

use tar::{Archive, Builder, EntryType, Header};

/// A user id and a group id.
pub(super) type Owner = (u32, u32);

pub(super) enum Item<'a> {
    /// A file of root's that anyone may read and run.
    File(&'static str, &'a [u8]),
    Folder(&'static str, Owner),
}

pub(super) fn pack(items: &[Item]) -> Vec<u8> {
    let mut archive = Builder::new(Vec::new());
    for item in items {
        let (name, kind, content, owner) = match *item {
            Item::File(name, content) => (name, EntryType::Regular, content, (0, 0)),
            Item::Folder(name, owner) => (name, EntryType::Directory, &[][..], owner),
        };
        let mut header = Header::new_gnu();
        header.set_path(name).expect("each name is short and relative");
        header.set_entry_type(kind);
        header.set_size(content.len() as u64);
        header.set_mode(0o755);
        header.set_uid(owner.0.into());
        header.set_gid(owner.1.into());
        header.set_mtime(jiff::Timestamp::now().as_second().unsigned_abs());
        header.set_cksum();
        archive.append(&header, content).expect("writing to memory cannot fail");
    }
    archive.into_inner().expect("writing to memory cannot fail")
}

/// The text of an archive's first file.
pub(super) fn first_text(archive: &[u8]) -> Option<String> {
    let (mut archive, mut content) = (Archive::new(archive), Vec::new());
    archive.entries().ok()?.next()?.ok()?.take(1 << 20).read_to_end(&mut content).ok()?;
    Some(String::from_utf8_lossy(&content).into_owned())
}
