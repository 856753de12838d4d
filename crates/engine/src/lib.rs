//! Internal to Outboard: the agent loop as a pure state machine.
//!
//! An [`Engine`] knows no clock, socket or file. Its host gives it an [`Input`] and the time, and gets an [`Output`]:
//! records to store in one transaction, and effects to carry out. What the engine must remember is a fold of those
//! records, so resuming is replaying.
//!
//! Start reading at `turn.rs`, where one function is the whole turn. `journal.rs` is the stored format and `fold.rs`
//! gives it meaning.

mod backoff;
mod budget;
mod cache;
mod calls;
mod clock;
mod compaction;
mod engine;
mod events;
mod fold;
mod guide;
mod history;
mod host;
mod inbox;
mod journal;
mod notices;
mod quote;
mod recovery;
mod relay;
mod retry;
mod settings;
mod streamed;
mod summariser;
mod summary;
mod tail;
mod tools;
mod trial;
mod turn;
mod window;

pub use backoff::Attempts;
pub use cache::Prompt;
pub use calls::{AnswerError, WaitingCall};
pub use engine::{Engine, Setup, Status};
pub use events::event_of;
pub use fold::{Snapshot, Totals};
pub use guide::{Cue, Guidance, Guide, Guided};
pub use history::Item;
pub use host::{Effect, Hold, Input, Output, Purpose, RequestId};
pub use inbox::{Answer, Inbound, InboxItem, WhenBusy};
pub use journal::{
    CallId, Cause, Compaction, Dropped, EndReason, Entry, InvalidCallId, Notice, Observation,
    Record, Timestamp, TurnError, WaitingOn,
};
pub use quote::{Funds, Grant, Quote};
pub use recovery::Corrupt;
pub use relay::{Offer, RelayedTurn, Report};
pub use settings::{Gate, Place, Settings, ToolRule};
pub use streamed::Streamed;
pub use summary::{SUMMARY_OPENING, SUMMARY_REQUEST_OPENING};
