//! A seeded simulation of runners, journals and leases. Start reading at `simulation.rs`.
//!
//! The runtime and the cluster's placement are the real ones. The store, the model and the sandbox are stand-ins that
//! wait on Tokio's paused clock, so that a seed decides the order of everything.

mod agent;
#[path = "../../../store/tests/it/conformance.rs"]
mod conformance;
mod faults;
mod final_checks;
mod followers;
mod guest;
mod history;
mod model;
mod node;
mod process;
mod races;
mod simulation;
mod store;
mod tools;
mod users;
mod world;
