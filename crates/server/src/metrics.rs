//! Prometheus metrics. No label takes its value from a client, so the number of series is bounded.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::http::Method;
use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use crate::app::App;

const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];
const BUCKET_SECONDS: [f64; 9] = [0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 5.0, 30.0, 120.0];

type Labels = Vec<(&'static str, String)>;

pub(crate) struct RequestMetrics {
    counts: Family<Labels, Counter>,
    seconds: Family<Labels, Histogram>,
}

impl RequestMetrics {
    pub(crate) fn new() -> Self {
        let seconds = Family::<_, _>::new_with_constructor(|| Histogram::new(BUCKET_SECONDS));
        Self { counts: Family::default(), seconds }
    }

    pub(crate) fn record(&self, method: &Method, route: &str, status: u16, elapsed: Duration) {
        let method = METHODS.into_iter().find(|known| *known == method).unwrap_or("other");
        let route = ("route", route.to_owned());
        let labels = vec![("method", method.into()), route.clone(), ("status", status.to_string())];
        self.counts.get_or_create(&labels).inc();
        self.seconds.get_or_create(&vec![route]).observe(elapsed.as_secs_f64());
    }
}

/// The current values in Prometheus's text format. The encoder adds `_total` to the names of counters.
pub(crate) fn encode(app: &App) -> Result<String, std::fmt::Error> {
    let (stats, mut registry) = (app.outboard.stats(), Registry::with_prefix("outboard"));
    let stalled = app.stalled_connections.load(Relaxed);
    for (name, help, value) in [
        ("live_sessions", "Sessions in memory", stats.live_sessions),
        ("awake_sandboxes", "Sandboxes that are awake", stats.awake_sandboxes),
        ("open_model_requests", "Requests that are open to providers", stats.open_model_requests),
        ("queued_model_requests", "Model requests that are held back", stats.queued_model_requests),
        ("open_streams", "Streams, long polls and transfers", app.open_streams() as u64),
        ("tokenless_connections", "Connections without a token", app.unauthenticated.count()),
        ("stalled_connections", "Connections that are not being read", stalled as u64),
        ("body_budget_used_bytes", "Memory held by request bodies", app.body_budgets.used()),
        ("answer_budget_used_bytes", "Memory held by unread responses", app.response_budget.used()),
    ] {
        registry.register(name, help, ConstGauge::new(value));
    }
    for (name, help, value) in [
        ("sessions_created", "Sessions made, subagents included", stats.sessions_created),
        ("steps", "Replies of models", stats.steps),
        ("model_retries", "Model calls that were tried again", stats.model_retries),
        ("tool_calls", "Tool calls that got their result", stats.tool_calls),
        ("tool_errors", "Tool calls whose result was an error", stats.tool_errors),
        ("compactions", "Conversations replaced by a summary", stats.compactions),
        ("list_rereads", "Streamed lists that were read again", stats.list_rereads),
        ("panics", "Panics, each of which ended one turn", stats.panics),
        ("store_failures", "Writes to the store that failed", stats.store_failures),
    ] {
        registry.register(name, help, ConstCounter::new(value));
    }
    let turns = [
        ("done", stats.turns_done),
        ("cancelled", stats.turns_cancelled),
        ("limit", stats.turns_limited),
        ("error", stats.turns_failed),
    ];
    registry.register("turns", "Turns that ended", counters("reason", turns));
    let tokens = [
        ("input", stats.usage.input_tokens),
        ("cache_read", stats.usage.cache_read_tokens),
        ("cache_write", stats.usage.cache_write_tokens),
        ("output", stats.usage.output_tokens),
    ];
    registry.register("tokens", "Tokens of steps and summaries", counters("kind", tokens));
    if let Some(cost) = stats.usage.cost_usd {
        registry.register("cost_usd", "What the tokens cost", ConstCounter::new(cost));
    }
    let RequestMetrics { counts, seconds } = &app.metrics;
    registry.register("http_requests", "Requests that were answered", counts.clone());
    registry.register("http_request_seconds", "Time until a response began", seconds.clone());

    let mut text = String::new();
    prometheus_text::encode(&mut text, &registry).map(|()| text)
}

fn counters(label: &'static str, values: [(&str, u64); 4]) -> Family<Labels, Counter> {
    let family = Family::<_, Counter>::default();
    for (value, count) in values {
        family.get_or_create(&vec![(label, value.to_owned())]).inc_by(count);
    }
    family
}
