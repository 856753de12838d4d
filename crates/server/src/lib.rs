//! Internal to Outboard: the HTTP API.
