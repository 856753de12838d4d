//! Internal to Outboard: the agent loop as a pure state machine.
