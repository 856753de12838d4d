//! Tests with real git, the local sandbox and a git server that demands a token.

mod checkout;
mod diff;
mod fixture;
mod instructions;
mod left_out;
mod lfs;
mod mirrors;
mod nested;
mod private;
mod push;
mod subfolder;
mod submodules;
mod urls;
