//! Tests of the real binary.

mod alike;
mod browser;
mod chat;
mod client;
mod deletion;
mod demo;
mod dir;
mod doctor;
mod fx;
mod help;
#[cfg(feature = "kubernetes")]
mod kubernetes_as_root;
mod manual;
mod mcp;
mod projects;
mod pty;
mod repositories;
mod restores;
mod run;
mod sandbox;
mod serve;
mod settings;
mod stdin;
mod store;
mod systemd;
mod terminal;
mod test_env;
mod upgrade;
mod watch;
mod workspace;
