//! What a request through the gateway costs. Providers report usage last, and a harness can disconnect first.

use std::sync::Arc;
use std::time::{Duration, Instant};

use outboard_engine::Streamed;
use outboard_models::{Decoder, Model, Usage};
use serde_json::Value;
use tokio::sync::mpsc::UnboundedSender;

use super::Allowance;
use crate::json::parse_object;
use crate::process::{Event, Used};

const BYTES_PER_TOKEN: u64 = 4;
const IMAGE_TOKENS: u64 = 1600;

/// Reports a request's usage once: before the last bytes of its response are passed on, or when it is cut off.
pub(super) struct Meter {
    decoder: Option<Decoder>,
    events: UnboundedSender<Event>,
    /// Estimated from the request.
    input: Usage,
    allowance: Option<Arc<Allowance>>,
    streamed: Streamed,
    /// The body so far, if the reply is not a stream.
    whole: Option<Vec<u8>>,
    began: Instant,
}

impl Meter {
    pub(super) fn new(
        model: &Model,
        input: Usage,
        allowance: Option<Arc<Allowance>>,
        events: UnboundedSender<Event>,
    ) -> Self {
        let (decoder, streamed) = (Some(Decoder::new(model)), Streamed::default());
        Self { decoder, events, input, allowance, streamed, whole: None, began: Instant::now() }
    }

    /// Claude Code asks for such a reply when a stream has broken.
    pub(super) fn expect_whole_reply(&mut self) {
        self.whole = Some(Vec::new());
    }

    pub(super) fn feed(&mut self, bytes: &[u8]) {
        if let Some(body) = &mut self.whole {
            return body.extend_from_slice(bytes);
        }
        let Some(decoder) = &mut self.decoder else { return };
        // A stream that fails is the harness's to handle.
        let _ = self.streamed.feed(decoder, bytes, &mut Vec::new());
        if decoder.is_complete() {
            self.report();
        }
    }

    /// A failed request costs nothing, unless it timed out: then the provider may have been working on it.
    pub(super) fn waive_within(mut self, idle_timeout: Duration) {
        if self.began.elapsed() < idle_timeout {
            self.decoder = None;
        }
    }

    fn report(&mut self) {
        let Some(decoder) = self.decoder.take() else { return };
        let reported = match &self.whole {
            Some(body) => usage_in(body),
            None => decoder.finish().ok().map(|reply| reply.usage),
        };
        let (usage, is_whole) = (reported.unwrap_or_else(|| self.owed()), reported.is_some());
        let allowance = self.allowance.take();
        let _ = self.events.send(Event::Used(Used { usage, is_whole, allowance }));
    }

    /// Its input counts even if nothing has come back yet.
    fn owed(&self) -> Usage {
        let Some(mut streamed) = self.streamed.usage() else { return Usage::default() };
        streamed.output_tokens += self.whole.as_ref().map_or(0, Vec::len) as u64 / BYTES_PER_TOKEN;
        Streamed::owed(streamed, self.input).unwrap_or(self.input)
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.report();
    }
}

/// Responses names no cached input in this way, so all of its input counts as uncached.
fn usage_in(reply: &[u8]) -> Option<Usage> {
    let reply = parse_object(reply)?;
    let count = |name| reply["usage"][name].as_u64();
    Some(Usage {
        input_tokens: count("input_tokens")?,
        cache_read_tokens: count("cache_read_input_tokens").unwrap_or_default(),
        cache_write_tokens: count("cache_creation_input_tokens").unwrap_or_default(),
        output_tokens: count("output_tokens")?,
        reasoning_tokens: 0,
    })
}

/// Roughly the tokens of a request, or of a part of one.
pub(super) fn estimate(part: &Value) -> u64 {
    match part {
        Value::String(text) => (text.len() as u64).div_ceil(BYTES_PER_TOKEN),
        Value::Array(items) => items.iter().map(estimate).sum(),
        Value::Object(_) if part["type"] == "image" || part["type"] == "input_image" => {
            IMAGE_TOKENS
        }
        Value::Object(fields) => fields.values().map(|field| 1 + estimate(field)).sum(),
        _ => 1,
    }
}

#[cfg(test)]
mod tests {
    use outboard_models::Api;

    use super::*;
    use crate::fuzz::model;

    #[test]
    fn a_request_that_timed_out_is_charged_and_one_that_was_refused_is_not() {
        let charged = |idle_timeout: Duration| {
            let input = Usage { input_tokens: 100, ..Usage::default() };
            let (events, mut received) = tokio::sync::mpsc::unbounded_channel();
            Meter::new(model(Api::Responses), input, None, events).waive_within(idle_timeout);
            let Ok(Event::Used(Used { usage, .. })) = received.try_recv() else { return None };
            Some(usage.input_tokens)
        };
        assert_eq!(charged(Duration::ZERO), Some(100));
        assert_eq!(charged(Duration::MAX), None);
    }
}
