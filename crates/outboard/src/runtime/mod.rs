//! Runs sessions: a task for each one that has work, and none for the rest.
//!
//! A [`Runner`](runner::Runner) feeds one engine, stores what it emits and carries out its effects.
//! Everything that changes a journal reaches it as [`Mail`], so each journal has one writer.

pub(crate) mod admission;
mod budget;
mod calls;
mod function_calls;
mod git;
mod images;
mod journal;
mod load;
mod mail;
mod mcp;
mod model_wait;
mod old_forks;
mod post;
mod relay;
mod runner;
mod runners;
mod sandbox_calls;
pub(crate) mod subagent;
mod summary;
mod supervisor;
mod tree;
mod vision;
mod waiting;

use outboard_engine::Record;

pub(crate) use self::budget::{Budget, Reservation};
pub(crate) use self::images::{fit_image, fit_output};
pub(crate) use self::journal::end_of_turn;
pub(crate) use self::load::{Birth, Seat, replay};
pub(crate) use self::mail::{Mail, Post};
pub(crate) use self::old_forks::OldForks;
pub(crate) use self::runners::Runners;
pub(crate) use self::summary::{Inheritance, Summary};
pub(crate) use self::tree::Trees;
use crate::Error;

pub(crate) fn parse_record(stored: &str) -> Result<Record, Error> {
    serde_json::from_str(stored).map_err(|cause| Error::damaged("journal", cause))
}

/// For our own stored types, whose keys are all strings and so cannot fail to serialize.
pub(crate) fn to_stored(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("stored types serialize to JSON")
}

pub(crate) fn now() -> outboard_engine::Timestamp {
    outboard_engine::Timestamp(crate::Timestamp::now().unix_micros())
}
