//! Internal to Outboard: the program inside every sandbox, and its protocol.
