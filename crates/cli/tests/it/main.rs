//! Tests of the real binary.

mod alike;
mod client;
mod demo;
mod doctor;
mod projects;
mod pty;
mod rig;
mod run;
mod settings;
mod terminal;
mod watch;
mod serve;
