//! The sandbox crate, as its users see it.

mod commands;
mod dir;
mod disk;
#[cfg(feature = "docker")]
mod docker;
#[cfg(feature = "e2b")]
mod e2b;
mod git_settings;
mod kinds;
#[cfg(feature = "kubernetes")]
mod kubernetes_as_root;
mod lifecycle;
#[cfg(target_os = "linux")]
mod local;
#[cfg(feature = "memory")]
mod memory;
#[cfg(target_os = "linux")]
mod own_driver;
mod settings;
