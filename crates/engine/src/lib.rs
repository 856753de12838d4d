//! Internal to Outboard: the agent loop as a pure state machine.
//!
//! An [`Engine`] does no I/O and reads no clock. Its host gives it an [`Input`] and the time, and gets an [`Output`]:
//! records to store in one transaction, and effects to carry out. What the engine must remember is a fold of those
//! records, so resuming is replaying.
//!
//! Start reading at `turn.rs`, where one function is the whole turn. `journal.rs` is the stored format and `fold.rs`
//! gives it meaning.

#![allow(missing_docs)]

mod backoff;
mod budget;
mod cache;
mod calls;
mod clock;
mod compaction;
mod engine;
mod events;
mod fold;
mod guided;
mod history;
mod host;
mod inbox;
mod journal;
mod mode;
mod notices;
mod probe;
mod quote;
mod recovery;
mod retry;
mod settings;
mod streamed;
mod summariser;
mod summary;
mod supervised;
mod tail;
mod tools;
mod turn;
mod window;

pub use backoff::Attempts;
pub use cache::Prompt;
pub use calls::{AnswerError, CallCheck, WaitingCall};
pub use engine::{Engine, Setup, Status};
pub use events::event_of;
pub use fold::{Snapshot, Totals};
pub use guided::{Guided, GuidedCommand, GuidedEntry, GuidedState};
pub use history::Item;
pub use host::{Effect, Hold, Input, Output, Preview, Purpose, RequestId};
pub use inbox::{Answer, Inbound, InboxItem, WhenBusy};
pub use journal::{
    CallId, Cause, Checked, Compaction, Dropped, Entry, InvalidCallId, Notice, Observation, Record,
    Timestamp, TurnError, WaitingOn,
};
pub use mode::Mode;
pub use outboard_api::EndReason;
pub use quote::{Funds, Grant, Quote};
pub use recovery::Corrupt;
pub use settings::{Gate, Place, Settings, ToolRule};
pub use streamed::Streamed;
pub use summary::{SUMMARY_OPENING, SUMMARY_REQUEST_OPENING};
pub use supervised::{HarnessEvent, MessageRef, SupervisedTurn};
