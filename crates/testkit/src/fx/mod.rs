//! Small modules that speak fx's interface, built from `module.rs` at their first use.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::process::Command;

use crate::supplied;

const SOURCE: &str = include_str!("module.rs");

/// A stand-in for one sort of `fx-core.wasm`.
///
/// Words in a prompt make it misbehave: `fx-trap`, `fx-late` (it traps after a call),
/// `fx-grow`, `fx-exit`, `fx-mute` (it ends without the model),
/// `fx-forge` (it calls a tool by itself), `fx-skip` (it refuses the model's calls), `fx-open` (it declines a
/// snapshot), `fx-trim` (it forgets two messages) and `fx-compact` (it has its history summarised).
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum FxStandIn {
    /// As fx 0.0.5: no tools, and one document for a session.
    Old,
    /// Tools without call ids, and checkpoints.
    Checkpoints,
    /// Tools, steering, a journal and snapshots.
    New,
}

impl FxStandIn {
    /// The module's file, which is kept beside the test program.
    pub fn path(self) -> PathBuf {
        let mut hasher = DefaultHasher::new();
        (SOURCE, self).hash(&mut hasher);
        let program = std::env::current_exe().expect("a test knows its own path");
        let module = program.with_file_name(format!("fx-{:x}.wasm", hasher.finish()));
        let lock = File::create(module.with_extension("lock")).expect("the folder is writable");
        lock.lock().expect("files can be locked");
        if !module.exists() {
            let (source, draft) = (module.with_extension("rs"), module.with_extension("draft"));
            fs::write(&source, SOURCE).expect("the folder is writable");
            let mut rustc = Command::new(supplied("OUTBOARD_TEST_WASM_RUSTC"));
            rustc.args(["--edition=2024", "--target=wasm32-unknown-unknown", "--crate-name=fx"]);
            rustc.args(["--crate-type=cdylib", "-Copt-level=s", "-Cstrip=symbols"]);
            rustc.arg(format!("--cfg={}", format!("{self:?}").to_lowercase()));
            let built = rustc.arg(source).arg("-o").arg(&draft).output().expect("rustc starts");
            assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
            fs::rename(draft, &module).expect("the folder is writable");
        }
        module
    }
}
