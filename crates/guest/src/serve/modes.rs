//! The program's `serve` and `relay` modes.

use std::ffi::{OsStr, OsString};
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, io};

use futures_lite::FutureExt;

use super::runtime::{self, Fd};
use super::{Boot, Storage};

/// The volume from which a Docker container runs this program. Containers outlive releases and keep their arguments,
/// so no flag can say that.
const DOCKER_VOLUME: &str = "/outboard";

/// Listens on `--socket` and serves.
pub fn serve_main(mut arguments: impl Iterator<Item = OsString>) -> io::Result<()> {
    let home = std::env::var_os("HOME").unwrap_or_else(|| "/tmp".into());
    let (workspace, env) = ("/workspace".into(), std::env::vars_os().collect());
    let mut boot = Boot { workspace, home: home.into(), env, ..Boot::default() };
    let mut socket = None;
    while let Some(flag) = arguments.next() {
        let problem = format!("{} is not an option of `serve`, or lacks its value", flag.display());
        let wrong = || io::Error::other(problem.clone());
        let value = arguments.next().ok_or_else(wrong)?;
        match flag.as_bytes() {
            b"--socket" => socket = Some(address(&value)?),
            b"--workspace" => boot.workspace = value.into(),
            b"--home" => boot.home = value.into(),
            b"--scratch" => boot.scratch = Some(value.into()),
            b"--reserve" => boot.reserved.push(value.into()),
            b"--set-id" if value == "allow" => {}
            b"--set-id" if value == "refuse" => crate::jail::linux::filter::refuse_set_id()?,
            b"--linger-ms" => {
                let milliseconds = value.to_string_lossy().parse().map_err(|_| wrong())?;
                boot.linger = Some(Duration::from_millis(milliseconds));
            }
            _ => return Err(wrong()),
        }
    }
    let socket = socket.ok_or_else(|| io::Error::other("`serve` needs --socket"))?;
    if let Some(path) = socket.as_pathname()
        && fs::symlink_metadata(path).is_ok_and(|found| found.file_type().is_socket())
        && UnixStream::connect(path).is_err()
    {
        fs::remove_file(path)?;
    }
    let volume = Path::new(DOCKER_VOLUME);
    if std::env::args_os().next().is_some_and(|program| program == volume.join("guest")) {
        boot.storage = Some(Storage::of_container(volume, &boot.workspace)?);
    }
    super::serve(UnixListener::bind_addr(&socket)?, boot)
}

/// Joins standard input and output to a guest's socket, waiting for a guest that is still starting.
pub fn relay_main(mut arguments: impl Iterator<Item = OsString>) -> io::Result<()> {
    let socket = match (arguments.next(), arguments.next()) {
        (Some(flag), Some(value)) if flag == "--socket" => address(&value)?,
        _ => return Err(io::Error::other("`relay` needs --socket")),
    };
    // Commands may run as our user, and must not be able to pose as the guest.
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;
    let deadline = Instant::now() + Duration::from_secs(10);
    let guest = loop {
        match UnixStream::connect_addr(&socket) {
            Ok(connection) => break Fd::new(connection)?,
            Err(_) if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(5)),
            Err(error) => {
                return Err(io::Error::other(format!("no guest listens on {socket:?}: {error}")));
            }
        }
    };
    // A driver waits for this, to tell a relay that failed from a slow one.
    let _ = rustix::io::write(io::stderr(), b"ready\n");
    let input = Fd::new(io::stdin().as_fd().try_clone_to_owned()?)?;
    let output = Fd::new(io::stdout().as_fd().try_clone_to_owned()?)?;
    runtime::run(guest.copy_to(&output).or(async {
        // The guest closes the connection when it sees our end, and its last replies are still passed on.
        input.copy_and_shut_down(&guest).await;
        std::future::pending().await
    }))?
}

/// `@name` is an abstract socket, which needs no writable folder.
fn address(text: &OsStr) -> io::Result<SocketAddr> {
    text.as_bytes()
        .strip_prefix(b"@")
        .map_or_else(|| SocketAddr::from_pathname(text), SocketAddr::from_abstract_name)
}
