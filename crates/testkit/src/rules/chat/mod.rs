//! Chat Completions, with the additions of DeepSeek and OpenRouter.

mod request;
mod stream;

pub(super) use request::check;
pub(super) use stream::render;
