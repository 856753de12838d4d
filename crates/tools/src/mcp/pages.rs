//! Reads a server's list of tools, page by page.

use std::collections::HashSet;

use serde_json::Value;

use super::connection::Connection;
use super::{Failure, Result};

const MAX_BYTES: usize = 16 << 20;
const MAX_PAGES: usize = 100;

/// The tools as the server describes them, and a warning if it may have more.
pub(super) async fn list(connection: &Connection) -> Result<(Vec<Value>, Option<String>)> {
    let (mut tools, mut bytes) = (Vec::new(), 0);
    let (mut cursor, mut seen) = (None::<String>, HashSet::new());
    while seen.len() < MAX_PAGES && bytes <= MAX_BYTES {
        let mut page = match connection.list_page(cursor.clone()).await {
            // An empty cursor is valid, but many servers mean by it that there are no more pages.
            Err(Failure::Refused(_)) if cursor.as_deref() == Some("") => return Ok((tools, None)),
            page => page?,
        };
        bytes += page.to_string().len();
        let Some(Value::Array(listed)) = page.get_mut("tools") else {
            return Err(Failure::Unusable("answered `tools/list` with no list of tools".into()));
        };
        tools.append(listed);
        let Some(next) = page["nextCursor"].as_str() else { return Ok((tools, None)) };
        if !seen.insert(next.to_owned()) {
            let warning = "it repeats a page of its list, so it may have more tools than it showed";
            return Ok((tools, (!next.is_empty()).then(|| warning.into())));
        }
        cursor = Some(next.to_owned());
    }
    let warning =
        format!("its list is over {MAX_PAGES} pages or 16 MiB, so its later tools are left out");
    Ok((tools, Some(warning)))
}
