//! What Outboard's other crates need of this one. They pin its exact version: any release may change all of this.

use outboard::Outboard;

use crate::app::{App, Mode};
use crate::{Limits, Token};

/// The API's routes, for a caller in the same process.
///
/// It has no token, console, request log or limits. It neither resumes turns nor closes the backend.
pub fn router(outboard: Outboard) -> axum::Router {
    let app = App::new(Mode::InProcess, outboard, Token::random(), <_>::default(), Limits::none());
    crate::router::add_api(axum::Router::new()).with_state(app)
}
