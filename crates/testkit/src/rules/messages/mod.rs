//! Anthropic Messages.

mod request;
mod stream;
mod thinking;

pub(super) use request::check;
pub(super) use stream::render;
