//! Tests with real git, the local sandbox and a git server that demands a token.

mod checkout;
mod diff;
mod fixture;
mod instructions;
mod mirrors;
mod private;
mod push;
