//! Reading what people write, with errors that help them fix it.

pub use outboard_api::from_json;
pub(crate) use outboard_api::unstable::unknown;

use crate::Error;

/// Reads UTF-8, or UTF-16 that has a byte order mark, and turns every line end into `\n`. Anything else is an error
/// that names the line and the cause.
pub fn decode_text(bytes: &[u8]) -> Result<String, Error> {
    outboard_text::decode_text(bytes).map_err(|cause| Error::invalid(cause.to_string()))
}
