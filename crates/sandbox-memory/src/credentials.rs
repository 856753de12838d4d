//! Finds the files in memory that hold credentials.

use std::collections::VecDeque;

use outboard_guest::protocol::{
    CredentialFile, Credentials, EntryKind, MAX_CREDENTIAL_FILE_BYTES, MAX_CREDENTIAL_FILES,
    is_credential_file, is_package_folder,
};

use super::disk::{Disk, HOME, WORKSPACE};

pub(super) async fn find(disk: &Disk) -> Credentials {
    let (mut files, mut folders) =
        (Vec::new(), VecDeque::from([WORKSPACE, HOME].map(String::from)));
    while let Some(folder) = folders.pop_front() {
        let holds_packages = folder.rsplit('/').next().is_some_and(is_package_folder);
        for entry in disk.list(&folder).await.unwrap_or_default() {
            let path = format!("{folder}/{}", entry.name);
            if entry.kind == EntryKind::Directory {
                folders.extend((!holds_packages).then_some(path));
            } else if (is_credential_file(&entry.name) || path.ends_with("/.git/config"))
                && files.len() < MAX_CREDENTIAL_FILES
                && let Ok(bytes) = disk.read(&path).await
                && bytes.len() <= MAX_CREDENTIAL_FILE_BYTES
            {
                files.push(CredentialFile { name: entry.name, bytes });
            }
        }
        tokio::task::yield_now().await;
    }
    // Nothing is sent over a pipe here, so a digest would save nothing.
    Credentials { digest: 0, files }
}
