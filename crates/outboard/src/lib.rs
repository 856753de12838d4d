//! Durable agents that answer at once and start a sandbox only when a tool needs one.
