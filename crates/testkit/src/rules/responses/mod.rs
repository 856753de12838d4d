//! OpenAI Responses.

mod request;
mod stream;

pub(super) use request::check;
pub(super) use stream::{render, render_failure};

/// Ends the id of an item that came straight after reasoning, and may not be replayed without it.
const AFTER_REASONING: char = 'r';
