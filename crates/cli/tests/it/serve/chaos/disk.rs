//! A small file system that can really be filled.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

pub(super) struct Disk {
    pub path: PathBuf,
}

impl Disk {
    pub(super) fn mount(path: PathBuf, megabytes: usize) -> Self {
        fs::create_dir_all(&path).unwrap();
        let options = format!("size={megabytes}m,nr_inodes=3000,mode=755");
        let mut mount = Command::new("mount");
        mount.args(["-t", "tmpfs", "-o", &options, "tmpfs"]).arg(&path);
        assert!(mount.status().unwrap().success());
        Self { path }
    }

    /// Takes all the room, and all that comes free, until `meanwhile` ends. With `files_too`, not even
    /// a folder can be made.
    pub(super) async fn full_while(&self, files_too: bool, meanwhile: impl Future<Output = ()>) {
        let folder = self.path.join("filler");
        fs::create_dir(&folder).unwrap();
        let mut filler = File::create(folder.join("bytes")).unwrap();
        let (zeros, mut files) = (vec![0; 1 << 20], 0);
        let keep_full = async {
            loop {
                until_full(|| filler.write_all(&zeros));
                if files_too {
                    until_full(|| File::create(folder.join(files.to_string())).map(|_| files += 1));
                }
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        tokio::select! {
            biased;
            () = keep_full => {}
            () = meanwhile => {}
        }
        drop(filler);
        fs::remove_dir_all(folder).unwrap();
    }
}

fn until_full(take: impl FnMut() -> io::Result<()>) {
    let error = std::iter::repeat_with(take).find_map(Result::err).unwrap();
    assert_eq!(error.kind(), io::ErrorKind::StorageFull);
}
