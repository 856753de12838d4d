//! What callers send to a session, and what they see of it.

mod info;
mod list;
mod message;
mod new;
mod update;

pub use info::{Inherited, LastTurn, ModelWait, SandboxSummary, SessionInfo, Status, Usage};
pub use list::{Page, SessionFilter};
pub use message::{Answer, Message, WhenBusy};
pub use new::NewSession;
pub use update::SessionUpdate;
