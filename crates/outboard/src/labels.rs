//! Titles and labels.

use std::collections::BTreeMap;

use crate::Error;

const MAX_TITLE: usize = 1024;
const MAX_LABELS: usize = 64;
const MAX_KEY: usize = 128;
const MAX_VALUE: usize = 4096;

pub(crate) fn check(title: Option<&str>, metadata: &BTreeMap<String, String>) -> Result<(), Error> {
    Error::check_size("`title`", title.map_or(0, str::len), MAX_TITLE, "bytes")?;
    check_metadata(metadata)
}

pub(crate) fn check_metadata(metadata: &BTreeMap<String, String>) -> Result<(), Error> {
    Error::check_size("`metadata`", metadata.len(), MAX_LABELS, "keys")?;
    metadata.iter().try_for_each(|(key, value)| {
        Error::check_size("a key of `metadata`", key.len(), MAX_KEY, "bytes")?;
        Error::check_size(&format!("`metadata.{key}`"), value.len(), MAX_VALUE, "bytes")
    })
}
