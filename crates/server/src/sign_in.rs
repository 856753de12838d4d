//! Links that sign the console in. A browser keeps every address that it visits, so a link holds
//! a code that works once, and not the token.

use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;
use serde_json::json;

use crate::Token;
use crate::app::State;
use crate::error::{ApiError, Result};
use crate::reply::Reply;

/// The codes of the links that have not been used.
#[derive(Debug, Default)]
pub(crate) struct Codes(Mutex<Vec<Token>>);

impl Codes {
    /// The code is in the fragment, which reaches no server's or proxy's log.
    pub(crate) fn link(&self, url: &str) -> String {
        let code = Token::random();
        let link = format!("{}/#code={}", url.trim_end_matches('/'), code.expose());
        self.0.lock().push(code);
        link
    }

    fn spend(&self, authorization: &[u8]) -> bool {
        let mut codes = self.0.lock();
        let found = codes.iter().position(|code| code.admits(authorization));
        found.map(|index| codes.swap_remove(index)).is_some()
    }
}

/// Gives the token for a code that is sent in its place.
pub(crate) async fn redeem(app: State, headers: HeaderMap) -> Result<Response> {
    if !headers.get(header::AUTHORIZATION).is_some_and(|code| app.codes.spend(code.as_bytes())) {
        let message = "This link has been used, or is from an earlier server. Paste the token.";
        return Err(ApiError::new(StatusCode::UNAUTHORIZED, "unauthorized", message));
    }
    let answer: Reply<_> = Reply(json!({"token": app.token.expose()}));
    Ok(([(header::CACHE_CONTROL, "no-store")], answer).into_response())
}
