//! Tests of the stand-ins themselves.

mod git_and_files;
