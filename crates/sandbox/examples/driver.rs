//! A kind of sandbox of your own, made with util-linux's `unshare`: `cargo run -p outboard-sandbox --example driver`.
//!
//! Commands have their own processes, network and files. Of the host they see only `/usr`, read-only. Nothing caps
//! them or filters their system calls, so use the `local` kind for code that you do not trust.

use std::{fs, fs::File, io, path::Path, path::PathBuf, process::Stdio, sync::Arc};

use outboard_sandbox::driver::{
    Connection, Context, Driver, Listed, Started, Target, async_trait, guest,
};
use outboard_sandbox::{Error, Kind, Result, SandboxConfig, Sandboxes};
use tokio::process::Command;

pub(crate) const UNSHARE: Kind = Kind::new("unshare");

/// Runs in the sandbox's folder, as the first process of its namespaces. The guest program is on stdin.
const BOOT: &str = r#"
    read -r pid _ </proc/self/stat; echo "$pid" >pid
    ip link set lo up
    mount -t tmpfs root root; cd root
    cat >guest; chmod +x guest
    mkdir -p dev etc/alternatives home proc tmp usr workspace
    ln -s usr/bin usr/sbin usr/lib usr/lib64 .; ln -s /proc/self/fd dev
    echo '127.0.0.1 localhost' >etc/hosts; cp -P /etc/alternatives/* etc/alternatives || true
    for name in null zero random urandom; do touch dev/$name; mount --bind /dev/$name dev/$name; done
    mount --bind -o ro /usr usr; mount -t proc -o ro proc proc; mount -t tmpfs tmp tmp
    mount --bind ../workspace workspace; mount --bind ../home home; mount -o remount,bind,ro .
    exec chroot . setpriv --bounding-set=-all --no-new-privs \
        sh -c 'exec /guest serve --socket @outboard --home /home >/dev/null 2>&1' </dev/null"#;

/// Each sandbox is a folder. Its file `pid` is locked while it runs.
pub(crate) struct Unshare(PathBuf);

impl Unshare {
    pub(crate) fn new(context: Arc<Context>) -> Self {
        Self(context.data_dir.join("sandboxes/unshare"))
    }
}

#[async_trait]
impl Driver for Unshare {
    async fn start(&self, target: &Target) -> Result<Started> {
        let folder = self.0.join(&target.id);
        if !target.fresh && !folder.exists() {
            return Err(Error::Lost);
        }
        for name in ["root", "workspace", "home"] {
            fs::create_dir_all(folder.join(name)).map_err(failed)?;
        }
        File::create(folder.join("pid")).map_err(failed)?;
        let mut boot = Command::new("flock");
        boot.args(["--close", "pid"]);
        boot.args(["unshare", "--map-root-user", "--mount", "--net", "--pid", "--fork"]);
        boot.args(["sh", "-ec", BOOT]).current_dir(&folder).process_group(0);
        boot.env_clear().env("PATH", "/usr/local/bin:/usr/bin:/usr/sbin");
        boot.stdin(File::open(guest::executable()?).map_err(failed)?).stdout(Stdio::null());
        boot.stderr(File::create(folder.join("log")).map_err(failed)?);
        let mut boot = boot.spawn().map_err(failed)?;
        while boot.try_wait().map_err(failed)?.is_none() {
            // This fails until the script has entered the new root.
            if let Ok(Some(connection)) = self.connect(target).await {
                return Ok(Started::new(connection));
            }
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
        Err(Error::StartFailed(fs::read_to_string(folder.join("log")).map_err(failed)?))
    }

    async fn connect(&self, target: &Target) -> Result<Option<Connection>> {
        let Some(pid) = running_pid(&self.0.join(&target.id)) else { return Ok(None) };
        let mut relay = Command::new("nsenter");
        relay.args(["--target", &pid, "--user", "--net", "--root", "--preserve-credentials"]);
        guest::attach(relay.args(["/guest", "relay", "--socket", guest::SOCKET])).await.map(Some)
    }

    async fn sleep(&self, target: &Target) -> Result<()> {
        // The kernel ends all other processes of the namespace with the first.
        while let Some(pid) = running_pid(&self.0.join(&target.id)) {
            let mut kill = Command::new("sh");
            kill.args(["-c", "kill -KILL $0; sleep .02", &pid]).output().await.map_err(failed)?;
        }
        Ok(())
    }

    async fn destroy(&self, target: &Target) -> Result<()> {
        self.sleep(target).await?;
        match tokio::fs::remove_dir_all(self.0.join(&target.id)).await {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(failed(error)),
            _ => Ok(()),
        }
    }

    async fn list(&self) -> Result<Vec<Listed>> {
        let listed = |folder: fs::DirEntry| Listed {
            id: folder.file_name().to_string_lossy().into_owned(),
            is_running: running_pid(&folder.path()).is_some(),
            ..Listed::default()
        };
        Ok(fs::read_dir(&self.0).into_iter().flatten().flatten().map(listed).collect())
    }
}

fn running_pid(folder: &Path) -> Option<String> {
    let file =
        File::open(folder.join("pid")).ok().filter(|file| file.try_lock_shared().is_err())?;
    Some(io::read_to_string(file).ok()?.trim().to_owned())
}

fn failed(error: io::Error) -> Error {
    Error::Failed(format!("the unshare driver failed: {error}"))
}

#[tokio::main]
async fn main() -> Result<()> {
    let data_dir = std::env::temp_dir().join("outboard-driver-example");
    let sandboxes = Sandboxes::builder(data_dir).driver(UNSHARE, Unshare::new).build();
    let sandbox = sandboxes.temporary(SandboxConfig::new().kind(UNSHARE));
    print!("{}", sandbox.exec("ls /").await?.check()?.stdout);
    sandbox.delete().await
}
