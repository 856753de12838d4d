//! Reading and following a session's events.

mod attachment;
mod feeds;
mod follower;
mod page;

pub(crate) use outboard_engine::event_of;

pub(crate) use self::attachment::attachment_of;
pub(crate) use self::feeds::Feeds;
pub use self::follower::Follower;
pub use self::page::Room;
pub(crate) use self::page::{Bounds, read_events};
