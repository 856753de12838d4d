//! libFuzzer, as a static library.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::programs;

/// The one that `OUTBOARD_FUZZ_LIBRARY` names, else Debian's, which is installed if missing.
pub(crate) fn library() -> Result<PathBuf> {
    const ADVICE: &str = "or set OUTBOARD_FUZZ_LIBRARY to the path of a libFuzzer.a";
    let installed = || {
        let path = |version| PathBuf::from(format!("/usr/lib/llvm-{version}/lib/libFuzzer.a"));
        (14..40).rev().map(path).find(|path| path.is_file())
    };
    if let Some(path) = crate::variable("OUTBOARD_FUZZ_LIBRARY").map(Into::into).or_else(installed)
    {
        return Ok(path);
    }
    let advice = || format!("install any libfuzzer-N-dev, {ADVICE}");
    programs::install("libfuzzer-14-dev").with_context(advice)?;
    installed().with_context(advice)
}
