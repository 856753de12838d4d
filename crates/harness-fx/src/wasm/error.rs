use std::time::Duration;

/// Why a module cannot be used, or stopped. Each reads on from "the module".
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("is not WebAssembly")]
    NotWasm,
    #[error("is not valid: {0}")]
    Invalid(String),
    #[error("has unknown imports: {0}")]
    UnknownImports(String),
    #[error("trapped: {0}")]
    Trapped(String),
    #[error("exited before it had answered{0}")]
    Exited(String),
    #[error("needed more than {} MiB of memory", .0 >> 20)]
    OutOfMemory(usize),
    #[error("computed for {0:?} without a call to its host")]
    Computing(Duration),
    #[error("ran for {0:?} without calling the model or a tool")]
    Stalled(Duration),
    #[error("broke the protocol: {0}")]
    Protocol(String),
    #[error("refused `{method}`: {message}")]
    Refused { method: &'static str, message: String },
    #[error("cannot read the session's state, which {0}")]
    State(&'static str),
    #[error("takes messages of at most {} MiB", .0 >> 20)]
    TooLarge(usize),
}

/// A run that gave no [`Outcome`](crate::wasm::Outcome).
#[derive(Debug)]
pub struct Failed {
    pub cause: Error,
    /// Whether the module had been given the prompt, which may then be to blame.
    pub was_prompted: bool,
}

/// The start of a text that the module chose, on one line.
pub(crate) fn excerpt(text: &str) -> String {
    text.trim().chars().take(400).map(|c| if c.is_control() { ' ' } else { c }).collect()
}
