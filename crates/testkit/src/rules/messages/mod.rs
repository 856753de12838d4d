//! Anthropic Messages.

mod request;
mod stream;
mod thinking;
mod whole;

pub(super) use request::check;
pub(super) use stream::render;
pub(super) use whole::whole;
