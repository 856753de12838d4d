//! A real Docker daemon. Root gets one of its own, apart from any that the machine runs; others use theirs.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};

use super::{Services, cache, docker_image, programs, take_folder};
use crate::process::{self, Process};

pub(super) const HOST: &str = "OUTBOARD_TEST_DOCKER_HOST";
pub(super) const IMAGE: &str = "OUTBOARD_TEST_DOCKER_IMAGE";

pub(super) fn supply(services: &mut Services) -> Result<()> {
    let host = match crate::variable(HOST) {
        Some(host) => host,
        None if process::is_root() => {
            let daemon = Daemon::start()?;
            let host = daemon.slot.host();
            services.running.push(Box::new(daemon));
            host
        }
        None => {
            crate::variable("DOCKER_HOST").unwrap_or_else(|| "unix:///var/run/docker.sock".into())
        }
    };
    run(&host, &["version"]).ok().with_context(|| {
        format!("`docker version` gets no answer from {host}; set DOCKER_HOST, or run as root to have one started")
    })?;
    let image = crate::variable(IMAGE).map_or_else(|| docker_image::provide(&host), Ok)?;
    services.export(HOST, host);
    services.export(IMAGE, image);
    Ok(())
}

pub(super) fn command(host: &str) -> Command {
    let mut docker = Command::new("docker");
    docker.args(["--host", host]);
    docker
}

pub(super) fn run(host: &str, arguments: &[&str]) -> Result<String> {
    process::output(command(host).args(arguments))
}

/// The fields are dropped in order: the process, then what it used.
struct Daemon {
    _process: Process,
    slot: Slot,
}

impl Daemon {
    fn start() -> Result<Self> {
        let dockerd = programs::require("dockerd", "docker.io")?;
        programs::require("docker", "docker-cli")?;
        let slot = Slot::take()?;
        let data = cache()?.join(format!("docker-{}", slot.number));
        let (config, log) = (slot.folder.join("daemon.json"), data.with_extension("log"));
        fs::write(&config, "{}")?;
        let output = File::create(&log)?;

        let mut command = programs::daemon(&dockerd)?;
        command.args(["--iptables=false", "--ip6tables=false"]);
        command.args(["--ip-masq=false", "--ip-forward=false"]);
        command.args(["--host", &slot.host(), "--bridge", &slot.name, "--shutdown-timeout", "2"]);
        command.args(["--containerd-namespace", &slot.name]);
        command.args(["--containerd-plugins-namespace", &format!("{}-plugins", slot.name)]);
        command.arg("--config-file").arg(config).arg("--data-root").arg(data);
        command.arg("--exec-root").arg(slot.folder.join("exec"));
        command.arg("--pidfile").arg(slot.folder.join("pid"));
        if !Path::new("/sys/fs/cgroup/cgroup.controllers").exists() {
            // On cgroup v1, a relative parent keeps containers under whatever limits xtask has.
            command.args(["--cgroup-parent", &slot.name]);
        }
        command.stderr(output.try_clone()?).stdout(output);
        let answers = || run(&slot.host(), &["version"]).is_ok();
        let process = Process::start_daemon(&mut command, Duration::from_secs(120), answers)
            .with_context(|| format!("dockerd did not start; see {}", log.display()))?;
        Ok(Self { _process: process, slot })
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        // Containers and volumes that failed tests left would be there for the next run. Images stay.
        let host = self.slot.host();
        for list in [&["container", "ls", "--quiet", "--all"][..], &["volume", "ls", "--quiet"]] {
            let (kind, left) = (list[0], run(&host, list).unwrap_or_default());
            if !left.is_empty() {
                let _ = process::output(command(&host).args([kind, "rm", "-f"]).args(left.lines()));
            }
        }
    }
}

/// A number that no other test daemon on this machine has, with its folder for sockets and its bridge.
struct Slot {
    number: u8,
    name: String,
    folder: PathBuf,
    ip: PathBuf,
    _lock: File,
}

impl Slot {
    fn take() -> Result<Self> {
        let ip = programs::require("ip", "iproute2")?;
        // Under /run rather than in the cache: a socket's path has to be short.
        let (number, folder, _lock) = take_folder(|it| format!("/run/outboard-test/{it}").into())?;
        let slot = Self { number, name: format!("outboard{number}"), folder, ip, _lock };
        slot.clear();
        fs::create_dir_all(&slot.folder)?;
        slot.ip(&["link", "add", &slot.name, "type", "bridge"])?;
        slot.ip(&["address", "add", &format!("10.213.{number}.1/24"), "dev", &slot.name])?;
        slot.ip(&["link", "set", &slot.name, "up"])?;
        Ok(slot)
    }

    fn host(&self) -> String {
        format!("unix://{}/docker.sock", self.folder.display())
    }

    fn ip(&self, arguments: &[&str]) -> Result<String> {
        process::output(Command::new(&self.ip).args(arguments))
    }

    /// Removes what a daemon leaves. Any of it may be absent.
    fn clear(&self) {
        let _ = self.ip(&["link", "delete", &self.name]);
        let _ = process::output(Command::new("umount").arg(self.folder.join("exec/netns/default")));
        let _ = fs::remove_dir_all(&self.folder);
        for line in fs::read_to_string("/proc/self/cgroup").unwrap_or_default().lines() {
            if let [_, controller, path] = line.splitn(3, ':').collect::<Vec<_>>()[..] {
                let controller = controller.trim_start_matches("name=");
                let controller = if controller.is_empty() { "unified" } else { controller };
                let _ = fs::remove_dir(format!("/sys/fs/cgroup/{controller}{path}/{}", self.name));
            }
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.clear();
    }
}
