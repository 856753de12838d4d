//! The engine, driven by a pretend host against the strict rules of all four model APIs.

mod budget;
mod calls;
mod checks;
mod clock;
mod compaction;
mod failures;
mod format;
mod host;
mod notices;
mod probes;
mod recovery;
mod simulation;
mod supervised;
mod turns;
mod waits;
