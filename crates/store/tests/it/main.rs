//! What every store must do, and what is particular to each.

mod conformance;
#[cfg(feature = "postgres")]
mod postgres;
mod sqlite;
mod upgrade;
