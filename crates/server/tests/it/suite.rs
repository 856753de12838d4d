//! The tests that run on each store.

mod budgets;
mod calls;
mod console;
mod events;
mod files;
mod idempotency;
mod messages;
mod operation;
mod ports;
mod refusals;
mod rig;
mod sandboxes;
mod sessions;
mod work;
