//! The guest at work.

mod boot;

use std::ffi::OsString;
use std::io;
use std::os::unix::net::UnixListener;

pub use boot::Boot;

/// Serves backends that connect to `listener`, until it is time to exit. Call it on the only thread.
pub fn serve(_listener: UnixListener, _boot: Boot) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// The `serve` mode of the program.
pub fn serve_main(_arguments: impl Iterator<Item = OsString>) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// The `relay` mode of the program.
pub fn relay_main(_arguments: impl Iterator<Item = OsString>) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
