//! jq, which the walk-through of the HTTP API uses.

use anyhow::Result;

use super::{Services, programs};

const VARIABLE: &str = "OUTBOARD_TEST_JQ";

pub(super) fn supply(services: &mut Services) -> Result<()> {
    let jq = match crate::variable(VARIABLE) {
        Some(given) => given.into(),
        None => {
            programs::require("jq", "jq").or_else(|lack| programs::instead("jq", "jq", &lack))?
        }
    };
    services.export(VARIABLE, jq.display());
    Ok(())
}
