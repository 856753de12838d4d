//! Google Gemini.

mod request;
mod stream;

pub(super) use request::check;
pub(super) use stream::render;
