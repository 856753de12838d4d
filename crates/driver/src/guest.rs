//! The program that runs in every sandbox, and the ways to reach it. `docs/guest.md` has its arguments.
//!
//! Start it as `guest serve --socket SOCKET --workspace /workspace --home HOME`, in a PID namespace or a machine of
//! its own. Then connect to that socket, or [`attach`] to `guest relay --socket SOCKET` in the same machine.

use std::{process::Stdio, time::Duration};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt};
use tokio::process::Command;
use tokio_util::io::ReaderStream;

use crate::{Connection, Error, Result, remote::one_line};

/// A socket in Linux's abstract namespace, which needs no writable folder. Each network namespace has its own.
pub const SOCKET: &str = "@outboard";
/// The number that Docker and Kubernetes give to the standard output of an exec.
pub const STDOUT: u8 = 1;

/// A static Linux executable.
#[derive(Clone, Copy)]
pub struct Program {
    /// Copy these into the sandbox, to a file that its commands cannot change.
    pub bytes: &'static [u8],
    /// Sixteen hexadecimal digits that change with the bytes. A sandbox whose copy has another digest needs a new one.
    pub digest: &'static str,
}

impl Program {
    /// The guest of this build. Fails, with the fix, if it has none.
    pub fn embedded() -> Result<Self> {
        static BYTES: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/guest"));
        if BYTES.is_empty() {
            return Err(Error::Unavailable(format!(
                "this build of Outboard has no program to run inside sandboxes; run `rustup target add \
                 {}-unknown-linux-musl` and build it again",
                std::env::consts::ARCH
            )));
        }
        Ok(Self { bytes: BYTES, digest: env!("OUTBOARD_GUEST_DIGEST") })
    }

    /// The processor it was built for, as container images name it.
    pub fn architecture(&self) -> &'static str {
        match self.bytes.get(18..20) {
            Some([0x3e, 0]) => "amd64",
            Some([0xb7, 0]) => "arm64",
            Some([0xf3, 0]) => "riscv64",
            _ => "unknown",
        }
    }
}

/// A path on this machine from which the guest can be run or copied, for as long as this process lives.
///
/// The file is in sealed memory, so it needs no folder that allows programs, and no sandbox can change it.
#[cfg(target_os = "linux")]
pub fn executable() -> Result<std::path::PathBuf> {
    use std::{fs::File, io::Write, os::fd::AsRawFd, sync::OnceLock};

    use rustix::fs::{MemfdFlags, SealFlags};

    fn sealed(bytes: &[u8]) -> std::io::Result<File> {
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let create = |flags| rustix::fs::memfd_create("outboard-guest", flags);
        // Kernels before 6.3 do not know `EXEC`, and do not need it.
        let mut file = File::from(create(flags | MemfdFlags::EXEC).or_else(|_| create(flags))?);
        file.write_all(bytes)?;
        let seals = SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK | SealFlags::SEAL;
        rustix::fs::fcntl_add_seals(&file, seals)?;
        Ok(file)
    }

    static FILE: OnceLock<File> = OnceLock::new();
    let failed = |what| move |error| Error::Failed(format!("could not {what}: {error}"));
    let file = match FILE.get() {
        Some(file) => file,
        None => {
            let file = sealed(Program::embedded()?.bytes);
            let file = file.map_err(failed("load the guest (is vm.memfd_noexec 2?)"))?;
            FILE.get_or_init(|| file)
        }
    };
    // With the pid in place of `self`, the path also works in other processes, such as `systemd-run`.
    let pid = std::fs::read_link("/proc/self").map_err(failed("read /proc/self"))?;
    Ok(format!("/proc/{}/fd/{}", pid.display(), file.as_raw_fd()).into())
}

/// Runs a command that starts `guest relay` in the sandbox, such as `podman exec -i` or `ssh`, and connects through
/// its standard input and output. The relay waits up to 10 s for a guest that is still starting.
pub async fn attach(command: &mut Command) -> Result<Connection> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().map_err(|error| {
        Error::Unavailable(format!("cannot run {:?}: {error}", command.as_std().get_program()))
    })?;
    let pipes = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let (Some(stdin), Some(stdout), Some(stderr)) = pipes else { unreachable!("all are piped") };
    let mut messages = ReaderStream::new(stderr).map_ok(|data| (STDOUT + 1, data));
    if let Err(why) = wait_until_ready(&mut messages).await {
        let _ = child.kill().await;
        return Err(Error::Disconnected(why));
    }
    // The command ends when its input closes. Until then it must not block on a full stderr.
    tokio::spawn(messages.for_each(async |_| {}));
    Ok(Connection::Pipe(Box::new(tokio::io::join(stdout, stdin))))
}

/// Reads the numbered output streams of `guest relay` until it reports that it is connected.
///
/// Returns what has come on [`STDOUT`] meanwhile, which is the start of the guest's bytes. The error is the relay's output.
pub async fn wait_until_ready<E>(
    output: &mut (impl Stream<Item = Result<(u8, Bytes), E>> + Unpin),
) -> Result<Vec<u8>, String> {
    const READY: &[u8] = b"ready\n";
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    let read = async {
        while stderr != READY && stdout.len() + stderr.len() < 64 * 1024 {
            let Some(Ok((stream, data))) = output.next().await else { break };
            if stream == STDOUT { &mut stdout } else { &mut stderr }.extend_from_slice(&data);
        }
    };
    let _ = tokio::time::timeout(Duration::from_secs(120), read).await;
    // Docker puts its own errors on stdout.
    if stderr == READY { Ok(stdout) } else { Err(one_line([stdout, stderr].concat())) }
}
