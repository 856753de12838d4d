//! Links that sign the console in. A browser keeps every address that it visits, so a link holds
//! a code that works once, and not the token.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use outboard::{Error, ErrorCode};
use parking_lot::Mutex;
use serde_json::json;

use crate::Token;
use crate::app::App;
use crate::error::error_response;
use crate::response::json;

/// Short, because a link that is never opened stays in a terminal's history.
const LIFETIME: Duration = Duration::from_secs(60 * 60);

/// The codes of the links that have not been used, and when each was made.
#[derive(Debug, Default)]
pub(crate) struct SignInCodes(Mutex<Vec<(Token, Instant)>>);

impl SignInCodes {
    /// The code is in the fragment, which reaches no server's or proxy's log.
    pub(crate) fn link(&self, url: &str) -> String {
        let code = Token::random();
        let link = format!("{}/#code={}", url.trim_end_matches('/'), code.expose());
        self.0.lock().push((code, Instant::now()));
        link
    }

    fn take(&self, authorization: &[u8], now: Instant) -> bool {
        let mut codes = self.0.lock();
        codes.retain(|(_, made)| now < *made + LIFETIME);
        let found = codes.iter().position(|(code, _)| code.matches(authorization));
        found.map(|index| codes.swap_remove(index)).is_some()
    }
}

/// Gives the token for a code that is sent in its place.
pub(crate) async fn redeem(app: State<Arc<App>>, headers: HeaderMap) -> Response {
    if !headers
        .get(header::AUTHORIZATION)
        .is_some_and(|code| app.sign_in_codes.take(code.as_bytes(), Instant::now()))
    {
        let message = "This link has been used, or is too old. Paste the token.";
        return error_response(Error::from_code(ErrorCode::Unauthorized, message));
    }
    let response = json(StatusCode::OK, &json!({"token": app.token.expose()}));
    ([(header::CACHE_CONTROL, "no-store")], response).into_response()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_is_good_for_an_hour() {
        let codes = SignInCodes::default();
        let [soon, late] = [(); 2].map(|()| codes.link("").replace("/#code=", "Bearer "));
        assert!(codes.take(soon.as_bytes(), Instant::now()));
        assert!(!codes.take(late.as_bytes(), Instant::now() + LIFETIME));
    }
}
