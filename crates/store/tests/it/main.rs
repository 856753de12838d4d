//! What every store must do, and what is particular to each.

mod conformance;
mod erasing;
#[cfg(feature = "postgres")]
mod postgres;
mod sqlite;
mod upgrade;
