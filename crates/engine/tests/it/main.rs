//! The engine, driven by a pretend host against the strict rules of all four model APIs.

mod budget;
mod calls;
mod clock;
mod compaction;
mod failures;
mod format;
mod notices;
mod recovery;
mod relay;
mod rig;
mod simulation;
mod trials;
mod turns;
mod waits;
