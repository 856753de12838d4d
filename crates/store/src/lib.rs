//! Internal to Outboard: journals, inboxes, sandbox records and leases.
