//! Links that sign the console in. A browser keeps every address that it visits, so a link holds
//! a code that works once, and not the token.

use std::time::{Duration, Instant};

use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;
use serde_json::json;

use crate::Token;
use crate::app::State;
use crate::error::{ApiError, Result};
use crate::reply::Reply;

/// A link that is never opened stays in a terminal's history.
const GOOD_FOR: Duration = Duration::from_secs(60 * 60);

/// The codes of the links that have not been used, and when each was made.
#[derive(Debug, Default)]
pub(crate) struct Codes(Mutex<Vec<(Token, Instant)>>);

impl Codes {
    /// The code is in the fragment, which reaches no server's or proxy's log.
    pub(crate) fn link(&self, url: &str) -> String {
        let code = Token::random();
        let link = format!("{}/#code={}", url.trim_end_matches('/'), code.expose());
        self.0.lock().push((code, Instant::now()));
        link
    }

    fn spend(&self, authorization: &[u8], now: Instant) -> bool {
        let mut codes = self.0.lock();
        codes.retain(|(_, made)| now < *made + GOOD_FOR);
        let found = codes.iter().position(|(code, _)| code.admits(authorization));
        found.map(|index| codes.swap_remove(index)).is_some()
    }
}

/// Gives the token for a code that is sent in its place.
pub(crate) async fn redeem(app: State, headers: HeaderMap) -> Result<Response> {
    if !headers
        .get(header::AUTHORIZATION)
        .is_some_and(|code| app.codes.spend(code.as_bytes(), Instant::now()))
    {
        let message = "This link has been used, or is too old. Paste the token.";
        return Err(ApiError::new(StatusCode::UNAUTHORIZED, "unauthorized", message));
    }
    let answer: Reply<_> = Reply(json!({"token": app.token.expose()}));
    Ok(([(header::CACHE_CONTROL, "no-store")], answer).into_response())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_is_good_for_an_hour() {
        let codes = Codes::default();
        let [soon, late] = [(); 2].map(|()| codes.link("").replace("/#code=", "Bearer "));
        assert!(codes.spend(soon.as_bytes(), Instant::now()));
        assert!(!codes.spend(late.as_bytes(), Instant::now() + GOOD_FOR));
    }
}
