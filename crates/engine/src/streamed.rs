//! What a reply has used before its end. Providers give their own count last, or not at all if the stream breaks.

use outboard_models::{Decoder, Delta, Failure, Usage};

const BYTES_PER_TOKEN: u64 = 4;

/// A count of a reply that is still arriving.
#[derive(Clone, Copy, Debug, Default)]
pub struct Streamed {
    reported: Usage,
    text_bytes: u64,
    /// An SSE event has three lines and at least one token. That covers a call's arguments, which give no delta.
    lines: u64,
    has_failed: bool,
}

impl Streamed {
    /// Does [`Decoder::feed`], and counts what passes.
    pub fn feed(
        &mut self,
        decoder: &mut Decoder,
        bytes: &[u8],
        deltas: &mut Vec<Delta>,
    ) -> Result<(), Failure> {
        let earlier = deltas.len();
        let outcome = decoder.feed(bytes, deltas);
        for delta in &deltas[earlier..] {
            let (Delta::Text(text) | Delta::Reasoning(text) | Delta::CallNamed(text)) = delta;
            self.text_bytes += text.len() as u64;
        }
        self.lines += bytes.iter().filter(|byte| **byte == b'\n').count() as u64;
        (self.reported, self.has_failed) = (decoder.usage(), outcome.is_err());
        outcome
    }

    /// What a reply that got as far as `streamed` is billed for, if anything. `input` is an estimate to fall back on.
    pub fn owed(streamed: Usage, input: Usage) -> Option<Usage> {
        let input = if streamed.prompt_tokens() == 0 { input } else { streamed };
        (streamed != Usage::default())
            .then_some(Usage { output_tokens: streamed.output_tokens, ..input })
    }

    /// With no input if the provider has not counted it. `None` if it gave an error in place of any output.
    pub fn usage(&self) -> Option<Usage> {
        let estimate = (self.text_bytes / BYTES_PER_TOKEN).max(self.lines / 3);
        let output_tokens = self.reported.output_tokens.max(estimate);
        (!self.has_failed || self.text_bytes > 0)
            .then_some(Usage { output_tokens, ..self.reported })
    }
}
