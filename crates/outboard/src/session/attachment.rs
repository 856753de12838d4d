use base64::prelude::{BASE64_STANDARD, Engine};
use outboard_engine::Entry;
use outboard_store::Span;

use crate::backend::Backend;
use crate::{AttachmentFile, Error};
use outboard_runtime::from_store;
use outboard_runtime::parse_record;

/// The image that an [`Attachment::id`](crate::Attachment::id) names.
pub(crate) async fn attachment_of(
    backend: &Backend,
    session: &str,
    id: &str,
) -> Result<AttachmentFile, Error> {
    let missing = || Error::not_found("attachment", id);
    let (seq, index) =
        id.strip_prefix("att_").and_then(|place| place.split_once('_')).ok_or_else(missing)?;
    let (seq, index): (u64, usize) =
        seq.parse().ok().zip(index.parse().ok()).ok_or_else(missing)?;
    let span = Span::After { seq: seq.checked_sub(1).ok_or_else(missing)?, limit: 1 };
    let entry = backend
        .store()
        .rows
        .entries(session, span)
        .await
        .map_err(from_store)?
        .pop()
        .ok_or_else(missing)?;
    let images = match parse_record(&entry.body)?.entry {
        Entry::UserMessage { images, .. } => images,
        Entry::CallFinished { result, .. } => [result.images, result.attachments].concat(),
        _ => Vec::new(),
    };
    let image = images.into_iter().nth(index).ok_or_else(missing)?;
    let bytes = BASE64_STANDARD
        .decode(&*image.data)
        .map_err(|_| Error::damaged("image", "it is not base64"))?;
    Ok(AttachmentFile::new(image.media_type, bytes))
}
