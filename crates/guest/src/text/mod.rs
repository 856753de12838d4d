//! Pure functions on text and output, shared with sandboxes that have no guest.

mod capture;
mod edit;
#[cfg(test)]
mod fuzz;
mod lines;
mod save;

pub use capture::{Capture, whole_characters};
pub use edit::edit;
pub use lines::lines;
pub use save::save;
