/// The operations of a running sandbox.
pub(crate) trait Machine: Send + Sync + 'static {}
