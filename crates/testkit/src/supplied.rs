//! What `cargo xtask test` supplies.

use std::process::Command;

/// The value of an `OUTBOARD_TEST_*` variable. Without it the test fails, and says how to get it.
#[track_caller]
pub fn supplied(variable: &str) -> String {
    match std::env::var(variable) {
        Ok(value) if !value.is_empty() => value,
        _ => panic!(
            "this test needs {variable}: run it with `cargo xtask test`, or export what `cargo xtask services` prints"
        ),
    }
}

/// The Python that has the vendors' SDKs, with an empty environment: no real key or proxy setting reaches it.
#[track_caller]
pub fn python() -> Command {
    let mut python = Command::new(supplied("OUTBOARD_TEST_PYTHON"));
    python.env_clear();
    python
}
