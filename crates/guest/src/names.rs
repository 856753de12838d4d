//! File names as text, and finding the file that such a text means.

use std::borrow::Cow;
use std::ffi::OsString;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use unicode_normalization::UnicodeNormalization;

/// A path as text, with `\xe9` and the like for bytes that are not UTF-8. [`locate`] takes it back.
pub fn display(path: &Path) -> Cow<'_, str> {
    if let Some(text) = path.to_str() {
        return text.into();
    }
    let mut text = String::new();
    for chunk in path.as_os_str().as_encoded_bytes().utf8_chunks() {
        text.push_str(chunk.valid());
        chunk.invalid().iter().for_each(|byte| _ = write!(text, "\\x{byte:02x}"));
    }
    text.into()
}

/// The same text for names that look the same. macOS stores `ú` as two characters, and others as one.
pub fn comparable(path: &Path) -> Cow<'_, str> {
    match display(path) {
        text if text.is_ascii() => text,
        text => text.nfc().collect(),
    }
}

/// Puts the name of a file that is there in place of each part of `path` that is not, but looks the same.
pub fn locate(
    path: PathBuf,
    exists: impl Fn(&Path) -> bool,
    names_in: impl Fn(&Path) -> Vec<OsString>,
) -> PathBuf {
    let has_other_spellings = |path: &Path| {
        let text = display(path);
        !text.is_ascii() || text.contains("\\x")
    };
    if !has_other_spellings(&path) || exists(&path) {
        return path;
    }
    let mut found = PathBuf::new();
    for part in path.iter().map(Path::new) {
        let other = (has_other_spellings(part) && !exists(&found.join(part))).then(|| {
            let wanted = comparable(part);
            names_in(&found).into_iter().filter(|name| comparable(name.as_ref()) == wanted).min()
        });
        found.push(other.flatten().as_deref().map_or(part, Path::new));
    }
    if path.as_os_str().as_encoded_bytes().ends_with(b"/") {
        found.push("");
    }
    found
}
