//! The tests that run on each store.

mod budgets;
mod calls;
mod client;
mod console;
mod events;
mod files;
mod idempotency;
mod messages;
mod operation;
mod ports;
mod refusals;
mod sandboxes;
mod sessions;
mod test_server;
mod workspace;
