//! What the tests of the Python and TypeScript clients share.

use std::process::Command;

/// Runs a client's test suite against the real binary and the model stand-in, and shows its output
/// if it fails.
pub(crate) fn run_suite(suite: &mut Command) {
    let built = std::env::current_exe().unwrap().with_file_name("..").canonicalize().unwrap();
    for (variable, program) in
        [("OUTBOARD_TEST_BINARY", "outboard"), ("OUTBOARD_TEST_MODEL", "examples/model")]
    {
        let path = built.join(program);
        assert!(path.exists(), "{} is missing: run `cargo xtask test`", path.display());
        suite.env(variable, path);
    }
    let output = suite.env("PATH", std::env::var_os("PATH").unwrap_or_default()).output().unwrap();
    let (stdout, stderr) = (&output.stdout, &output.stderr);
    let shown = String::from_utf8_lossy(stdout) + String::from_utf8_lossy(stderr);
    assert!(output.status.success(), "{shown}");
}
