//! Earlier messages, in a file that only its owner can read: one JSON string a line.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde_json::Value;

const MAX_ENTRIES: usize = 1000;
/// A longer one is a paste, and is remembered only until the end of the conversation.
const MAX_STORED_BYTES: usize = 16 << 10;

#[derive(Default)]
pub(super) struct History {
    file: Option<PathBuf>,
    entries: Vec<String>,
    /// The entry that is shown, and what was being typed before.
    position: Option<(usize, String)>,
}

impl History {
    pub(super) fn open(file: PathBuf) -> Self {
        let stored = fs::read(&file).unwrap_or_default();
        let text = outboard_text::decode_lossy(&stored);
        let damage = outboard_text::decode_unicode(&stored).err();
        // A crash can leave zeros before the next line.
        let lines = text.lines().map(|line| line.trim_start_matches('\0'));
        let mut entries: Vec<String> = lines
            .filter(|line| damage.is_none() || !line.contains(char::REPLACEMENT_CHARACTER))
            .filter_map(|line| serde_json::from_str(line).ok())
            .collect();
        if let Some(cause) = damage {
            let copy = file.with_extension("damaged");
            if let Err(error) = fs::copy(&file, &copy) {
                tracing::warn!(%error, ?file, "the history is not being saved: {cause}");
                return Self { file: None, entries, position: None };
            }
            tracing::warn!(
                ?copy,
                "some of the history cannot be read, and is kept only in a copy: {cause}"
            );
        }
        let is_long = entries.len() > 2 * MAX_ENTRIES;
        if is_long {
            entries.drain(..entries.len() - MAX_ENTRIES);
        }
        // An editor may have saved it in a form to which no line can be added.
        let can_append = text.as_bytes() == stored && (text.is_empty() || text.ends_with('\n'));
        // This is done rarely, since what another conversation adds at this moment is lost.
        if (is_long || !can_append)
            && let Err(error) = rewrite(&file, &entries)
        {
            tracing::warn!(%error, ?file, "the history was not tidied");
        }
        Self { file: Some(file), entries, position: None }
    }

    /// As in a shell, what starts with a space stays off the disk.
    pub(super) fn add(&mut self, text: &str) {
        if text.trim().is_empty() || self.entries.last().is_some_and(|last| last == text) {
            return;
        }
        self.entries.push(text.to_owned());
        let is_stored = !text.starts_with(' ') && text.len() <= MAX_STORED_BYTES;
        if let Some(file) = self.file.as_ref().filter(|_| is_stored)
            && let Err(error) = append(file, text)
        {
            tracing::warn!(%error, ?file, "the history is not being saved");
            self.file = None;
        }
    }

    /// The entry before the one shown. A search skips those that lack what was typed.
    pub(super) fn older(&mut self, shown: &str, is_search: bool) -> Option<String> {
        let (at, draft) = self.position.clone().unwrap_or((self.entries.len(), shown.to_owned()));
        let wanted = if is_search { draft.to_lowercase() } else { String::new() };
        let is_match = |entry: &String| entry != shown && entry.to_lowercase().contains(&wanted);
        let found = self.entries.get(..at)?.iter().rposition(is_match)?;
        self.position = Some((found, draft));
        Some(self.entries[found].clone())
    }

    /// The entry after the one shown, and after the last one, what was being typed.
    pub(super) fn newer(&mut self) -> Option<String> {
        let (at, draft) = self.position.take()?;
        let Some(entry) = self.entries.get(at + 1) else { return Some(draft) };
        self.position = Some((at + 1, draft));
        Some(entry.clone())
    }

    pub(super) fn rewind(&mut self) {
        self.position = None;
    }
}

fn append(file: &Path, entry: &str) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(file.parent().unwrap_or(file))?;
    let mut file = File::options().append(true).create(true).mode(0o600).open(file)?;
    file.write_all(line_of(entry).as_bytes())
}

fn rewrite(file: &Path, entries: &[String]) -> io::Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(file.parent().unwrap_or(file))?;
    draft.write_all(entries.iter().map(|entry| line_of(entry)).collect::<String>().as_bytes())?;
    Ok(draft.persist(file).map(drop)?)
}

fn line_of(entry: &str) -> String {
    format!("{}\n", Value::from(entry))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_entry_is_lost_however_an_editor_saved_the_file() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("history");
        let windows = "\u{feff}\"one\"\r\n\"café\"\r\n";
        for saved in [
            "\"one\"\n\"café\"".into(),
            "\"one\"\n\0\0\"café\"\n".into(),
            windows.into(),
            windows.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
        ] {
            fs::write(&file, saved).unwrap();
            History::open(file.clone()).add("three");
            assert_eq!(History::open(file.clone()).entries, ["one", "café", "three"]);
        }
    }

    #[test]
    fn what_cannot_be_read_is_not_misread_and_stays_in_a_copy() {
        let folder = tempfile::tempdir().unwrap();
        let (file, saved) = (folder.path().join("history"), b"\"one\"\n\"caf\xe9\"\n");
        fs::write(&file, saved).unwrap();
        History::open(file.clone()).add("three");
        assert_eq!(History::open(file.clone()).entries, ["one", "three"]);
        assert_eq!(fs::read(file.with_extension("damaged")).unwrap(), saved);
    }

    #[test]
    fn a_long_and_damaged_file_is_shortened_and_can_be_searched() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("history");
        let lines: String =
            (0..=2 * MAX_ENTRIES).map(|n| line_of(&format!("Entry\n{n}"))).collect();
        fs::write(&file, [b"\xff\"torn\n", lines.as_bytes()].concat()).unwrap();
        History::open(file.clone()).add(" a secret");

        let mut history = History::open(file.clone());
        assert_eq!(fs::read_to_string(file).unwrap().lines().count(), MAX_ENTRIES);
        assert_eq!(history.older("entry\n15", true).unwrap(), "Entry\n1599");
        assert_eq!(history.older("Entry\n1599", true).unwrap(), "Entry\n1598");
        history.rewind();
        assert_eq!(history.older("draft", false).unwrap(), "Entry\n2000");
        assert_eq!(history.newer().unwrap(), "draft");
    }
}
