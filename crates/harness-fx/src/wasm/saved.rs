//! A session's state, in one form for every generation. Its bytes are a stored format.

use serde::{Deserialize, Serialize};

use crate::wasm::{Change, Error, Persistence};

#[derive(Serialize, Deserialize)]
pub(crate) struct Saved {
    #[serde(rename = "keeping")]
    pub persistence: Persistence,
    /// The module's own id for the session.
    pub session: String,
    /// The journal's events since the snapshot, untouched, with commas between them.
    pub events: String,
    /// The document, checkpoint or snapshot. It follows a line with the other fields.
    #[serde(skip)]
    pub blob: Vec<u8>,
}

impl Saved {
    /// The bytes that `changes` add up to, and what they say unless there are none.
    pub(crate) fn restore(changes: &[Change]) -> Result<(Vec<u8>, Option<Self>), Error> {
        if changes.is_empty() {
            return Ok((Vec::new(), None));
        }
        let restored = Change::add_up(changes).and_then(|bytes| {
            let end = bytes.iter().position(|byte| *byte == b'\n')?;
            let saved = serde_json::from_slice(&bytes[..end]).ok()?;
            let saved = Self { blob: bytes[end + 1..].to_vec(), ..saved };
            Some((bytes, Some(saved)))
        });
        restored.ok_or(Error::State("is damaged"))
    }

    pub(crate) fn change_from(&self, earlier: &[Change], before: &[u8]) -> Option<Change> {
        let mut bytes = serde_json::to_vec(self).expect("strings serialize");
        bytes.push(b'\n');
        bytes.extend(&self.blob);
        (bytes != before).then(|| Change::following(earlier, before, &bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_state_is_read_and_written_back_unchanged() {
        let stored = concat!(r#"{"keeping":"journal","session":"s","events":"1,2"}"#, "\nblob");
        let changes = [Change::following(&[], &[], stored.as_bytes())];
        let (bytes, saved) = Saved::restore(&changes).unwrap();
        let saved = saved.unwrap();
        assert_eq!((saved.persistence, &saved.blob[..]), (Persistence::Journal, &b"blob"[..]));
        assert_eq!(saved.change_from(&changes, &bytes), None);
    }
}
