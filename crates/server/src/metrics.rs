//! Prometheus's text format. No label takes its value from a client, so none needs escaping.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};
use std::time::Duration;

use axum::http::{Method, StatusCode};
use parking_lot::Mutex;

use crate::app::App;

const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];
const BUCKETS: [f64; 10] = [0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 5.0, 30.0, 120.0, f64::INFINITY];

/// The requests that have been answered, by route.
#[derive(Default)]
pub(crate) struct Requests(Mutex<BTreeMap<String, Route>>);

#[derive(Default, Clone)]
struct Route {
    answers: BTreeMap<(&'static str, u16), u64>,
    within: [u64; BUCKETS.len()],
    seconds: f64,
}

impl Requests {
    pub(crate) fn count(&self, method: &Method, route: &str, status: StatusCode, time: Duration) {
        let method = METHODS.into_iter().find(|known| *known == method).unwrap_or("other");
        let mut routes = self.0.lock();
        let route = routes.entry(route.to_owned()).or_default();
        *route.answers.entry((method, status.as_u16())).or_default() += 1;
        route.seconds += time.as_secs_f64();
        for (count, bound) in route.within.iter_mut().zip(BUCKETS) {
            *count += u64::from(time.as_secs_f64() <= bound);
        }
    }
}

pub(crate) fn render(app: &App) -> String {
    let (stats, mut page) = (app.outboard.stats(), Page::default());
    let stalled = app.stalled.load(std::sync::atomic::Ordering::Relaxed);
    for (name, help, value) in [
        ("live_sessions", "Sessions in memory", stats.live_sessions),
        ("awake_sandboxes", "Sandboxes that are awake", stats.awake_sandboxes),
        ("open_model_requests", "Requests that are open to providers", stats.open_model_requests),
        ("queued_model_requests", "Model requests that are held back", stats.queued_model_requests),
        ("open_streams", "Streams, long polls and transfers", app.open_streams() as u64),
        ("tokenless_connections", "Connections with no token yet", app.tokenless.count() as u64),
        ("stalled_connections", "Connections that are not being read", stalled as u64),
        ("body_budget_used_bytes", "Room that request bodies hold", app.bodies.used()),
        ("answer_budget_used_bytes", "Room that unread answers hold", app.answers.used()),
    ] {
        page.family(name, "gauge", help).sample("", value);
    }
    for (name, help, value) in [
        ("sessions_created_total", "Sessions made, subagents included", stats.sessions_created),
        ("steps_total", "Replies of models", stats.steps),
        ("model_retries_total", "Model calls that were tried again", stats.model_retries),
        ("tool_calls_total", "Tool calls that got their result", stats.tool_calls),
        ("tool_errors_total", "Tool calls whose result was an error", stats.tool_errors),
        ("compactions_total", "Conversations replaced by a summary", stats.compactions),
        ("list_rereads_total", "Streamed lists that were read again", stats.list_rereads),
        ("panics_total", "Panics, each of which ended one turn", stats.panics),
        ("store_failures_total", "Writes to the store that failed", stats.store_failures),
    ] {
        page.family(name, "counter", help).sample("", value);
    }
    page.family("turns_total", "counter", "Turns that ended")
        .sample(r#"{reason="done"}"#, stats.turns_done)
        .sample(r#"{reason="cancelled"}"#, stats.turns_cancelled)
        .sample(r#"{reason="limit"}"#, stats.turns_limited)
        .sample(r#"{reason="error"}"#, stats.turns_failed);
    page.family("tokens_total", "counter", "Tokens of steps and summaries")
        .sample(r#"{kind="input"}"#, stats.usage.input_tokens)
        .sample(r#"{kind="cache_read"}"#, stats.usage.cache_read_tokens)
        .sample(r#"{kind="cache_write"}"#, stats.usage.cache_write_tokens)
        .sample(r#"{kind="output"}"#, stats.usage.output_tokens);
    if let Some(cost) = stats.usage.cost_usd {
        page.family("cost_usd_total", "counter", "What the tokens cost").sample("", cost);
    }

    let routes = app.requests.0.lock().clone();
    page.family("http_requests_total", "counter", "Requests that were answered");
    for (route, Route { answers, .. }) in &routes {
        for ((method, status), count) in answers {
            let labels = format!(r#"{{method="{method}",route="{route}",status="{status}"}}"#);
            page.sample(&labels, count);
        }
    }
    page.family("http_request_seconds", "histogram", "Time until an answer began");
    for (route, Route { within, seconds, .. }) in &routes {
        for (count, bound) in within.iter().zip(BUCKETS) {
            let bound = if bound.is_finite() { bound.to_string() } else { "+Inf".into() };
            page.sample(&format!(r#"_bucket{{route="{route}",le="{bound}"}}"#), count);
        }
        page.sample(&format!(r#"_sum{{route="{route}"}}"#), seconds);
        page.sample(&format!(r#"_count{{route="{route}"}}"#), within[BUCKETS.len() - 1]);
    }
    page.text
}

#[derive(Default)]
struct Page {
    text: String,
    family: &'static str,
}

impl Page {
    fn family(&mut self, name: &'static str, kind: &str, help: &str) -> &mut Self {
        self.family = name;
        let _ =
            writeln!(self.text, "# HELP outboard_{name} {help}.\n# TYPE outboard_{name} {kind}");
        self
    }

    fn sample(&mut self, suffix: &str, value: impl Display) -> &mut Self {
        let _ = writeln!(self.text, "outboard_{}{suffix} {value}", self.family);
        self
    }
}
