use base64::prelude::{BASE64_STANDARD, Engine};
use outboard_engine::Entry;
use outboard_runtime::{from_store, parse_record};
use outboard_store::Span;

use super::Session;
use crate::{AttachmentFile, Error};

impl Session {
    /// Reads an image that an event lists.
    pub async fn attachment(&self, id: &str) -> Result<AttachmentFile, Error> {
        let missing = || Error::not_found("attachment", id);
        let (span, index) = parse_id(id).ok_or_else(missing)?;
        let mut entries =
            self.backend.store.rows.entries(self.id(), span).await.map_err(from_store)?;
        let images = match parse_record(&entries.pop().ok_or_else(missing)?.body)?.entry {
            Entry::UserMessage { images, .. } => images,
            Entry::CallFinished { result, .. } => [result.images, result.attachments].concat(),
            _ => Vec::new(),
        };
        let image = images.into_iter().nth(index).ok_or_else(missing)?;
        let bytes = BASE64_STANDARD.decode(&*image.data);
        let bytes = bytes.map_err(|_| Error::damaged("image", "it is not base64"))?;
        Ok(AttachmentFile::new(image.media_type, bytes))
    }
}

/// The record that an attachment's id names, and the image's index in it.
fn parse_id(id: &str) -> Option<(Span, usize)> {
    let (seq, index) = id.strip_prefix("att_")?.split_once('_')?;
    let span = Span::After { seq: seq.parse::<u64>().ok()?.checked_sub(1)?, limit: 1 };
    Some((span, index.parse().ok()?))
}
