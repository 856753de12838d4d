//! A browser for tests of pages.

use anyhow::Result;

use super::{Services, programs};

const VARIABLE: &str = "OUTBOARD_TEST_CHROMIUM";
const SMALLEST: &str = "chromium-headless-shell";

pub(super) fn supply(services: &mut Services) -> Result<()> {
    let installed = || {
        [SMALLEST, "chromium", "chromium-browser", "google-chrome"]
            .into_iter()
            .find_map(programs::find)
    };
    let program = match crate::variable(VARIABLE).map(Into::into).or_else(installed) {
        Some(program) => program,
        None => programs::require(SMALLEST, SMALLEST)?,
    };
    services.export(VARIABLE, program.display());
    Ok(())
}
