//! What the drivers that talk to a daemon or a service have in common.

/// The start of a text from afar, on one line and safe to print.
pub(super) fn one_line(untrusted: impl AsRef<[u8]>) -> String {
    let text = String::from_utf8_lossy(untrusted.as_ref()).replace(char::is_control, " ");
    format!("{:.1000}", text.trim().trim_end_matches(['.', ',']))
}

/// The innermost cause, which is the one that says something.
#[cfg(any(feature = "e2b", feature = "kubernetes"))]
pub(super) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}

/// Without this, making a TLS client panics.
#[cfg(any(feature = "e2b", feature = "kubernetes"))]
pub(super) fn provide_cryptography() {
    // It fails only if the program has chosen a provider, which then serves.
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but builds quickly everywhere"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
}
