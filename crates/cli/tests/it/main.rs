//! Tests of the real binary.

mod doctor;
mod rig;
mod serve;
