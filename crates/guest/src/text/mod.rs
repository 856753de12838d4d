//! Pure functions on text and output, shared with sandboxes that have no guest.

mod capture;
mod edit;
mod encoding;
#[cfg(test)]
mod fuzz;
mod lines;

pub use capture::{Capture, whole_characters};
pub use edit::edit;
#[cfg(feature = "search")]
pub(crate) use encoding::as_utf8;
pub use encoding::decode;
pub use lines::lines;
