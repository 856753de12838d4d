//! The flags that describe a sandbox.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use clap::Args;
use outboard_client::sandbox::{Kind, Network, SandboxConfig, SandboxUpdate};

use crate::failure::Failure;
use crate::settings::Settings;

#[derive(Args)]
#[command(next_help_heading = "Sandbox")]
pub(crate) struct SandboxFlags {
    /// Work in this folder of yours; its .git stays read-only
    #[arg(long, value_name = "PATH")]
    dir: Option<PathBuf>,
    /// local, docker, e2b, kubernetes or memory
    #[arg(long, value_name = "KIND")]
    sandbox: Option<Kind>,
    /// A Docker or Kubernetes image, or an E2B template
    #[arg(long)]
    image: Option<String>,
    /// Show a folder of yours, read-only, at its own path or at TO (repeatable)
    #[arg(long, value_name = "FROM[:TO]")]
    mount: Vec<String>,
    /// A command to run once, before the sandbox's first use
    #[arg(long, value_name = "COMMAND")]
    setup: Option<String>,
    /// Give it a browser, and offer the browser tools
    #[arg(long)]
    pub browser: bool,
    #[command(flatten)]
    pub changeable: ChangeableFlags,
}

// The flags that a sandbox also takes later.
#[derive(Args)]
pub(crate) struct ChangeableFlags {
    /// web, none, direct, or the only hosts to allow, such as pypi.org,*.github.com
    #[arg(long, value_name = "POLICY")]
    network: Option<Network>,
    /// The memory cap, such as 512 (MB) or 2g; 0 for none
    #[arg(long, value_name = "SIZE", value_parser = megabytes)]
    memory: Option<u32>,
    /// The cap on all that it writes outside --dir, such as 500 (MB) or 20g; 0 for none
    #[arg(long, value_name = "SIZE", value_parser = megabytes)]
    disk: Option<u32>,
    /// The CPU cap in cores; 0 for none
    #[arg(long, value_name = "CORES", value_parser = cores)]
    cpus: Option<f64>,
    /// The cap on processes and threads; 0 for none
    #[arg(long, value_name = "COUNT")]
    pids: Option<u32>,
    /// Sleep after so long with nothing to do
    #[arg(long, value_name = "SECONDS")]
    idle_seconds: Option<u32>,
    /// Set a variable, or pass on yours of that name (repeatable)
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// Let the agent commit in the folder; =false takes that back
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    git_writable: Option<bool>,
}

impl SandboxFlags {
    /// Only the fields that a flag sets.
    pub(crate) fn config(&self, settings: &Settings) -> Result<SandboxConfig, Failure> {
        let mut config = SandboxConfig::default();
        config.dir =
            self.dir.as_deref().map(|dir| settings.backend_path("--dir", dir)).transpose()?;
        let flags = &self.changeable;
        (config.git_writable, config.idle_seconds) = (flags.git_writable, flags.idle_seconds);
        (config.disk_mb, config.cpus, config.pids) = (flags.disk, flags.cpus, flags.pids);
        config.browser = self.browser.then_some(true);
        (config.kind, config.image) = (self.sandbox, self.image.clone());
        (config.network, config.memory_mb) = (flags.network.clone(), flags.memory);
        (config.env, config.setup) = (variables(&flags.env)?, self.setup.clone());
        for mount in &self.mount {
            if mount.ends_with(":rw") {
                return Err(Failure::usage(
                    "a --mount is always read-only; use --dir for a folder to write in",
                ));
            }
            let mount = mount.strip_suffix(":ro").unwrap_or(mount);
            let (from, to) = mount
                .rfind(":/")
                .map_or((mount, None), |at| (&mount[..at], Some(&mount[at + 1..])));
            let from = settings.backend_path("--mount", Path::new(from))?;
            let real = || {
                from.canonicalize().unwrap_or_else(|_| from.clone()).to_string_lossy().into_owned()
            };
            let to = to.map_or_else(real, str::to_owned);
            config = config.mount(from, to);
        }
        Ok(config)
    }
}

impl ChangeableFlags {
    pub(crate) fn update(&self) -> Result<SandboxUpdate, Failure> {
        let mut update = SandboxUpdate::default();
        (update.network, update.memory_mb) = (self.network.clone(), self.memory);
        (update.disk_mb, update.cpus, update.pids) = (self.disk, self.cpus, self.pids);
        (update.git_writable, update.idle_seconds) = (self.git_writable, self.idle_seconds);
        let env = variables(&self.env)?.into_iter();
        Ok(env.fold(update, |update, (name, value)| update.env(name, value)))
    }
}

/// Read here and not by clap, whose errors would quote the value.
pub(crate) fn variables(flags: &[String]) -> Result<BTreeMap<String, String>, Failure> {
    let pair = |given: &String| match given.split_once('=') {
        Some((name, value)) => Ok((name.to_owned(), value.to_owned())),
        None => std::env::var(given).map(|value| (given.clone(), value)).map_err(|_| {
            let is_name =
                given.bytes().all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_'));
            let name = if is_name { given } else { "that variable" };
            Failure::usage(format!("--env: {name} is not set here; export it, or write NAME=VALUE"))
        }),
    };
    flags.iter().map(pair).collect()
}

/// JSON has no NaN or infinity, so the API would take either for no setting.
fn cores(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|cores: &f64| cores.is_finite()).ok_or("write it like 2 or 0.5")
}

fn megabytes(size: &str) -> Result<u32, &'static str> {
    let size = size.trim().to_lowercase();
    let (number, unit) = size.split_at(size.find(char::is_alphabetic).unwrap_or(size.len()));
    let factor = match unit {
        "" | "m" | "mb" | "mi" | "mib" => Some(1.0),
        "g" | "gb" | "gi" | "gib" => Some(1024.0),
        _ => None,
    };
    let megabytes =
        number.trim().parse::<f64>().ok().zip(factor).map(|(number, factor)| number * factor);
    // Rounding down could turn a small cap into 0, which is none.
    let megabytes =
        megabytes.filter(|size| (0.0..=f64::from(u32::MAX)).contains(size)).map(f64::ceil);
    megabytes.map(|size| size as u32).ok_or("write it like 512, 512m or 2g")
}

#[cfg(test)]
mod tests {
    #[test]
    fn sizes_are_read_as_docker_users_write_them() {
        let sizes = ["512", "512M", "1.5g", "2 GiB", "0", "0.1"].map(super::megabytes);
        assert_eq!(sizes, [512, 512, 1536, 2048, 0, 1].map(Ok));
        assert!(["", "-1", "2t", "1e99", "lots"].map(super::megabytes).iter().all(Result::is_err));
    }
}
