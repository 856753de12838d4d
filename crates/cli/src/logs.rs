//! Sends `tracing` events to stderr.

use std::io;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::failure::Failure;
use crate::settings::variable;
use crate::terminal;

/// `level` applies to Outboard's own crates unless `OUTBOARD_LOG` says otherwise.
pub(crate) fn start(level: &str) -> Result<(), Failure> {
    let filter = variable("OUTBOARD_LOG").unwrap_or_else(|| level.to_owned());
    let filter = parse(&filter).ok_or_else(|| {
        Failure::usage(
            "OUTBOARD_LOG must be off, error, warn, info, debug or trace, \
             or a list such as info,outboard_sandbox=debug",
        )
    })?;
    // A failed write would be reported on stderr too, with a panic if that is what is closed.
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).log_internal_errors(false);
    let registry = tracing_subscriber::registry().with(filter);
    match variable("OUTBOARD_LOG_FORMAT").map(|format| format.to_lowercase()).as_deref() {
        None | Some("text") => {
            registry.with(lines.with_writer(|| terminal::PlainStderr)).init();
        }
        Some("json") => registry.with(lines.json().flatten_event(true)).init(),
        Some(_) => return Err(Failure::usage("OUTBOARD_LOG_FORMAT must be text or json")),
    }
    Ok(())
}

/// A bare level is for Outboard alone: the details of HTTP libraries are noise, and may hold keys.
fn parse(filter: &str) -> Option<Targets> {
    let mut parts = filter.split(',').map(str::trim).filter(|part| !part.is_empty());
    // Even its warnings quote URLs and what servers answer.
    let quiet = Targets::new().with_target("rmcp", LevelFilter::OFF);
    parts.try_fold(quiet, |targets, part| match part.split_once('=') {
        Some((target, level)) => {
            Some(targets.with_target(target, level.parse::<LevelFilter>().ok()?))
        }
        None => {
            let level: LevelFilter = part.parse().ok()?;
            Some(targets.with_target("outboard", level).with_default(level.min(LevelFilter::WARN)))
        }
    })
}

#[cfg(test)]
mod tests {
    use tracing::Level;

    #[test]
    fn a_bare_level_applies_to_our_crates_and_not_to_the_libraries() {
        let filter = super::parse("DEBUG, outboard_store=off").unwrap();
        assert!(filter.would_enable("outboard_sandbox::link", &Level::DEBUG));
        assert!(!filter.would_enable("hyper_util", &Level::DEBUG));
        assert!(!filter.would_enable("outboard_store", &Level::ERROR));
        assert!(super::parse("verbose").is_none());
    }
}
