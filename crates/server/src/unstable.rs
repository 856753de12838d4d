//! What Outboard's other crates need of this one. They pin its exact version: any release may change all of this.

use std::time::Duration;

use axum::Router;
use outboard::Outboard;

use crate::app::{App, Mode};
use crate::{Limits, Server, Token, router};

/// The API's routes, for a caller in the same process.
///
/// It has no token, console, request log or limits. It neither resumes turns nor closes the backend.
pub fn router(outboard: Outboard) -> Router {
    let limits = Limits {
        body_bytes: u64::MAX,
        file_bytes: u64::MAX,
        open_streams: usize::MAX,
        body_budget_bytes: u64::MAX,
        budget_wait: Duration::MAX,
        stall_timeout: Duration::MAX,
        ..Limits::default()
    };
    let server = Server { mode: Mode::InProcess, limits, ..Server::new(outboard, Token::random()) };
    router::add_api(Router::new()).with_state(App::new(server))
}
