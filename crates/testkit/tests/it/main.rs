//! Tests of the stand-ins themselves.

mod e2b;
mod git_and_files;
