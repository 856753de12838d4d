//! Files for output that does not fit in a result.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::quota::Quota;
use crate::protocol::{Captured, Spill};
use crate::text::Capture;

/// In the home folder, which outlasts sleep and is no part of the project.
const FOLDER: &str = ".outboard/output";
const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_TOTAL_BYTES: u64 = 64 << 20;

pub(super) struct Spills {
    folder: PathBuf,
    /// Begins this boot's file names.
    prefix: String,
    quota: &'static Quota,
    made: Cell<u64>,
    /// Paths and sizes, the oldest first.
    finished: RefCell<VecDeque<(PathBuf, u64)>>,
}

impl Spills {
    pub(super) fn new(home: &Path, prefix: &str, quota: &'static Quota) -> Self {
        let (made, finished) = Default::default();
        Self { folder: home.join(FOLDER), prefix: prefix.to_owned(), quota, made, finished }
    }

    fn create(&self) -> io::Result<(PathBuf, File)> {
        self.quota.admit_path(&self.folder, 0)?;
        fs::create_dir_all(&self.folder)?;
        if self.made.get() == 0 {
            self.finished.replace(self.of_earlier_boots()?);
        }
        self.made.update(|made| made + 1);
        let path = self.folder.join(format!("{}-{}.log", self.prefix, self.made.get()));
        File::create_new(&path).map(|file| (path, file))
    }

    fn of_earlier_boots(&self) -> io::Result<VecDeque<(PathBuf, u64)>> {
        let mut found = Vec::new();
        for entry in fs::read_dir(&self.folder)?.flatten() {
            let metadata = entry.metadata()?;
            found.push((metadata.modified()?, entry.path(), metadata.len()));
        }
        found.sort();
        Ok(found.into_iter().map(|(_, path, bytes)| (path, bytes)).collect())
    }

    /// Removes the oldest files to make room for this one.
    fn keep(&self, spill: &Spill) {
        let mut finished = self.finished.borrow_mut();
        finished.push_back((spill.path.clone().into(), spill.bytes));
        while finished.iter().map(|(_, bytes)| bytes.max(&4096)).sum::<u64>() > MAX_TOTAL_BYTES
            && let Some((oldest, _)) = finished.pop_front()
        {
            let _ = fs::remove_file(oldest);
        }
    }
}

/// One channel of a command's output: its two ends in memory and, if wanted, its start in a file.
#[derive(Default)]
pub(super) struct Recording {
    pub(super) capture: Capture,
    spills: Option<&'static Spills>,
    file: Option<(File, Spill)>,
    overflowed: bool,
}

impl Recording {
    pub(super) fn new(keep: u32, spills: Option<&'static Spills>) -> Self {
        Self { capture: Capture::new(keep), spills, ..Self::default() }
    }

    pub(super) fn push(&mut self, bytes: &[u8]) {
        if !self.overflowed && bytes.len() > self.capture.remaining() {
            self.overflowed = true;
            if let Some(Ok((path, file))) = self.spills.map(Spills::create) {
                let spill = Spill { path: path.display().to_string(), bytes: 0, complete: true };
                self.file = Some((file, spill));
                self.write(&self.capture.finish().head);
            }
        }
        self.write(bytes);
        self.capture.push(bytes);
    }

    fn write(&mut self, bytes: &[u8]) {
        if let Some((file, spill)) = self.file.as_mut().filter(|(_, spill)| spill.complete)
            && let Some(spills) = self.spills
        {
            let fitting = &bytes[..bytes.len().min((MAX_FILE_BYTES - spill.bytes) as usize)];
            let admitted = spills.quota.admit(file, fitting.len());
            let written =
                admitted.and_then(|()| file.write_all(fitting)).map_or(0, |()| fitting.len());
            spill.bytes += written as u64;
            spill.complete = written == bytes.len();
        }
    }

    pub(super) fn finish(&mut self) -> Captured {
        let spill = self.file.take().map(|(_, spill)| spill);
        if let (Some(spills), Some(spill)) = (self.spills, &spill) {
            spills.keep(spill);
        }
        Captured { spill, ..self.capture.finish() }
    }
}
