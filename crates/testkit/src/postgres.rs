//! Real PostgreSQL for tests: a database of one's own, or a whole server.

use std::fs::{self, DirBuilder};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use crate::supplied;

const BIN: &str = "OUTBOARD_TEST_POSTGRES_BIN";

/// PostgreSQL refuses to run as root, so root runs it as this user.
const NOBODY: u32 = 65534;

/// An empty database on the server that `cargo xtask test` starts. Dropping it removes it.
pub struct PostgresDatabase {
    server: String,
    name: String,
    url: String,
}

impl PostgresDatabase {
    /// Makes one.
    #[track_caller]
    pub fn create() -> Self {
        let server = supplied("OUTBOARD_TEST_POSTGRES_URL");
        let name = format!("test_{:x}", random());
        psql(&server, &format!("CREATE DATABASE {name}"));
        let (path, query) = server.split_at(server.find('?').unwrap_or(server.len()));
        let (host, _) = path.rsplit_once('/').expect("the URL names a database");
        Self { url: format!("{host}/{name}{query}"), server, name }
    }

    /// Its URL, with the password.
    pub fn url(&self) -> &str {
        &self.url
    }
}

impl Drop for PostgresDatabase {
    fn drop(&mut self) {
        let _ = try_psql(&self.server, &format!("DROP DATABASE {} WITH (FORCE)", self.name));
    }
}

/// What `sql` gives: a line for each row, with `|` between the columns.
#[track_caller]
pub fn psql(url: &str, sql: &str) -> String {
    try_psql(url, sql).unwrap_or_else(|error| panic!("{sql}: {error}"))
}

fn try_psql(url: &str, sql: &str) -> io::Result<String> {
    let mut psql = Command::new(Path::new(&supplied(BIN)).join("psql"));
    run(psql.args(["--no-psqlrc", "--quiet", "--no-align", "--tuples-only", "-c", sql, url]))
}

/// A private server. It ends when dropped, or with this process.
pub struct PostgresServer {
    bin: PathBuf,
    folder: PathBuf,
    is_root: bool,
    address: SocketAddr,
    password: String,
    /// Cleans up when its input closes.
    janitor: Option<Child>,
}

impl PostgresServer {
    /// Makes and starts one that does not wait for the disk. Like all methods here, it blocks until that is done.
    #[track_caller]
    pub fn create() -> Self {
        Self::create_from(Path::new(&supplied(BIN)), "fsync = off").expect("PostgreSQL starts")
    }

    /// The same from the programs in `bin`, with `settings` as more lines of `postgresql.conf`.
    pub fn create_from(bin: &Path, settings: &str) -> io::Result<Self> {
        // `TMPDIR` may be closed to the server's user, and `/tmp` may be in memory, where syncing is free.
        Self::create_in("/var/tmp".as_ref(), bin, settings)
    }

    /// The same, with its files beneath `parent`.
    pub fn create_in(parent: &Path, bin: &Path, settings: &str) -> io::Result<Self> {
        let folder = parent.join(format!("outboard-postgres-{:x}", random()));
        DirBuilder::new().mode(0o700).create(&folder)?;
        let mut server = Self {
            bin: bin.to_owned(),
            is_root: folder.metadata()?.uid() == 0,
            folder,
            address: lasting_address()?,
            // Output that ends like the start of a secret is held back, so the start is not left to chance.
            password: format!("Quiet-{:x}", random()),
            janitor: None,
        };
        server.hand_over(&server.folder)?;
        let script = r#"read -r _; "$0/pg_ctl" stop -D data -m immediate; rm -rf "$1""#;
        let mut janitor = server.command(Path::new("/bin/sh"));
        janitor.args(["-c", script]).arg(bin).arg(&server.folder).process_group(0);
        janitor.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        server.janitor = Some(janitor.spawn()?);

        server.try_write("password", &server.password)?;
        run(server.command(&bin.join("initdb")).args([
            "--pgdata=data",
            "--username=outboard",
            "--pwfile=password",
            // SCRAM is slow in a client that is not optimized.
            "--auth=password",
            "--encoding=UTF8",
            "--locale=C",
            "--no-sync",
        ]))?;
        let (host, port) = (server.address.ip(), server.address.port());
        let configuration = format!(
            "listen_addresses = '{host}'\nport = {port}\nunix_socket_directories = ''\n\
             dynamic_shared_memory_type = mmap\n{settings}\n"
        );
        server.try_write("data/postgresql.conf", &configuration)?;
        server.control(&["start"])?;
        Ok(server)
    }

    /// The URL of an empty database on it, with the password.
    pub fn url(&self) -> String {
        format!("postgres://outboard:{}@{}/postgres", self.password, self.address)
    }

    /// Shuts it down, ending all connections.
    #[track_caller]
    pub fn stop(&self) {
        self.control(&["stop", "--mode=fast"]).expect("PostgreSQL stops");
    }

    /// Ends it as a crash would, so that the next start replays its log.
    #[track_caller]
    pub fn crash(&self) {
        self.control(&["stop", "--mode=immediate"]).expect("PostgreSQL stops");
    }

    /// Starts it again, at the same address.
    #[track_caller]
    pub fn start(&self) {
        self.control(&["start"]).expect("PostgreSQL starts");
    }

    /// Waits until it answers, and starts it if it has given up, as it may on a full disk.
    #[track_caller]
    pub fn revive(&self) {
        let deadline = Instant::now() + Duration::from_secs(120);
        while let Err(error) = try_psql(&self.url(), "SELECT 1") {
            // That is refused while it is still recovering by itself.
            let started = self.control(&["start"]);
            assert!(Instant::now() < deadline, "PostgreSQL does not answer: {error}; {started:?}");
        }
    }

    /// Writes a file in its data folder, such as a key or `pg_hba.conf`.
    #[track_caller]
    pub fn write(&self, name: &str, text: &str) {
        self.try_write(&format!("data/{name}"), text).expect("the data folder can be written");
    }

    fn try_write(&self, name: &str, text: &str) -> io::Result<()> {
        let file = self.folder.join(name);
        fs::write(&file, text)?;
        fs::set_permissions(&file, fs::Permissions::from_mode(0o600))?;
        self.hand_over(&file)
    }

    fn hand_over(&self, path: &Path) -> io::Result<()> {
        if self.is_root { chown(path, Some(NOBODY), Some(NOBODY)) } else { Ok(()) }
    }

    fn control(&self, arguments: &[&str]) -> io::Result<()> {
        let mut pg_ctl = self.command(&self.bin.join("pg_ctl"));
        pg_ctl.args(arguments).args(["--pgdata=data", "--log=log", "--wait", "--timeout=120"]);
        run(&mut pg_ctl).map(drop).map_err(|error| {
            let log = fs::read_to_string(self.folder.join("log")).unwrap_or_default();
            io::Error::other(format!("{error}\n{log}"))
        })
    }

    fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", "/usr/bin:/bin").env("LC_ALL", "C");
        command.current_dir(&self.folder);
        if self.is_root {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }
}

impl Drop for PostgresServer {
    fn drop(&mut self) {
        // Waiting closes its input.
        let _ = self.janitor.as_mut().map(Child::wait);
    }
}

/// A free address that nothing else takes while the server is stopped: its port is below those that
/// the system hands out, and on Linux it has a loopback address to itself.
fn lasting_address() -> io::Result<SocketAddr> {
    let probe = |_| {
        let [a, b, c, high, low, ..] = random().to_be_bytes();
        let own = Ipv4Addr::new(127, a | 1, b, c.clamp(1, 254));
        let host = if cfg!(target_os = "linux") { own } else { Ipv4Addr::LOCALHOST };
        let port = 20_000 + u16::from_be_bytes([high, low]) % 10_000;
        TcpListener::bind((host, port)).and_then(|listener| listener.local_addr()).ok()
    };
    (0..100).find_map(probe).ok_or_else(|| io::Error::other("no loopback port is free"))
}

fn run(command: &mut Command) -> io::Result<String> {
    let output = command.stdin(Stdio::null()).output()?;
    if !output.status.success() {
        return Err(io::Error::other(String::from_utf8_lossy(&output.stderr).into_owned()));
    }
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

fn random() -> u64 {
    RandomState::new().hash_one(std::process::id())
}
