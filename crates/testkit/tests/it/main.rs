//! Tests of the stand-ins themselves.

mod e2b;
mod git_and_files;
mod memory;
mod model_server;
mod refusals;
mod samples;
mod vendor_sdks;
