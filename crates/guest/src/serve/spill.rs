//! Files for output that does not fit in a result.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

use crate::protocol::{Captured, Spill};
use crate::text::Capture;

/// The scratch folder is usually memory, and counts against the sandbox's cap.
const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_TOTAL_BYTES: u64 = 32 << 20;

pub(super) struct Spills {
    folder: PathBuf,
    made: Cell<u64>,
    finished: RefCell<VecDeque<Spill>>,
}

impl Spills {
    pub(super) fn new(folder: PathBuf) -> Self {
        Self { folder, made: Cell::new(0), finished: RefCell::default() }
    }

    pub(super) fn folder(&self) -> String {
        self.folder.display().to_string()
    }

    pub(super) fn create(&self, extension: &str) -> io::Result<(PathBuf, File)> {
        fs::create_dir_all(&self.folder)?;
        self.made.update(|made| made + 1);
        let path = self.folder.join(format!("{}.{extension}", self.made.get()));
        File::create_new(&path).map(|file| (path, file))
    }

    pub(super) fn remove_all(&self) {
        let _ = fs::remove_dir_all(&self.folder);
    }

    /// Removes the oldest files to make room for this one.
    fn keep(&self, spill: Spill) {
        let mut finished = self.finished.borrow_mut();
        finished.push_back(spill);
        while finished.iter().map(|spill| spill.bytes.max(4096)).sum::<u64>() > MAX_TOTAL_BYTES
            && let Some(oldest) = finished.pop_front()
        {
            let _ = fs::remove_file(oldest.path);
        }
    }
}

/// One channel of a command's output: its two ends in memory and, if wanted, its start in a file.
pub(super) struct Recording {
    pub(super) capture: Capture,
    spills: Option<&'static Spills>,
    file: Option<(File, Spill)>,
    overflowed: bool,
}

impl Recording {
    pub(super) fn new(keep: u32, spills: Option<&'static Spills>) -> Self {
        Self { capture: Capture::new(keep), spills, file: None, overflowed: false }
    }

    pub(super) fn push(&mut self, bytes: &[u8]) {
        if !self.overflowed && bytes.len() > self.capture.room() {
            self.overflowed = true;
            if let Some(Ok((path, file))) = self.spills.map(|spills| spills.create("log")) {
                self.file = Some((
                    file,
                    Spill { path: path.display().to_string(), bytes: 0, complete: true },
                ));
                self.write(&self.capture.finish().head);
            }
        }
        self.write(bytes);
        self.capture.push(bytes);
    }

    fn write(&mut self, bytes: &[u8]) {
        if let Some((file, spill)) = self.file.as_mut().filter(|(_, spill)| spill.complete) {
            let fitting = &bytes[..bytes.len().min((MAX_FILE_BYTES - spill.bytes) as usize)];
            let written = file.write_all(fitting).map_or(0, |()| fitting.len());
            spill.bytes += written as u64;
            spill.complete = written == bytes.len();
        }
    }

    pub(super) fn finish(&mut self) -> Captured {
        let spill = self.file.take().map(|(_, spill)| spill);
        if let (Some(spills), Some(spill)) = (self.spills, &spill) {
            spills.keep(spill.clone());
        }
        Captured { spill, ..self.capture.finish() }
    }
}
