//! Pure functions on text and output, shared with sandboxes that have no guest.

mod capture;
mod edit;
mod encoding;
mod lines;

pub use capture::{Capture, whole_characters};
pub use edit::edit;
pub use encoding::decode;
pub use lines::lines;
