//! What tests need from the machine. To add a need, write a module with a `supply` function and list it in [`NEEDS`].

mod browser;
pub(crate) mod cargo_deny;
mod chromium;
mod docker;
mod docker_image;
mod harness_image;
mod harnesses;
mod jq;
mod kubernetes;
pub(crate) mod node;
pub(crate) mod pi;
mod postgres;
pub(crate) mod programs;
pub(crate) mod python;
pub(crate) mod wasm_rust;

use std::any::Any;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::process;

/// Installs what is missing, starts what has to run, and exports its variables. It is quick the second time.
type Supply = fn(&mut Services) -> Result<()>;

/// Each with how its variables start after `OUTBOARD_TEST_`. Tests that ask for one of those are skipped without it.
const NEEDS: &[(&str, &[&str], Supply)] = &[
    ("the system's programs", &[], programs::supply),
    ("jq", &["JQ"], jq::supply),
    ("Python", &["PYTHON"], python::supply),
    ("the Python client's dependencies", &["PYTHON_WHEELS"], python::supply_wheels),
    ("Docker", &["DOCKER_"], docker::supply),
    ("PostgreSQL", &["POSTGRES_"], postgres::supply),
    ("Node.js", &["NODE"], node::supply),
    ("Claude Code and Codex", &["HARNESSES"], harnesses::supply),
    ("an image with Claude Code and Codex", &["HARNESS_IMAGE"], harness_image::supply),
    ("Chromium", &["CHROMIUM"], chromium::supply),
    ("Kubernetes", &["KUBE", "BACKEND_KUBECONFIG"], kubernetes::supply),
    ("agent-browser", &["BROWSER_PATH"], browser::supply),
    ("an image with a browser", &["BROWSER_IMAGE"], browser::supply_image),
    ("Rust for WebAssembly", &["WASM_RUSTC"], wasm_rust::supply),
];

/// A need that this machine cannot meet.
#[derive(Clone)]
pub(crate) struct Unmet {
    pub(crate) name: &'static str,
    pub(crate) variables: &'static [&'static str],
    pub(crate) cause: String,
}

impl Unmet {
    /// Whether a test's output has the complaint of `outboard_testkit::supplied` about it.
    pub(crate) fn is_named_in(&self, output: &str) -> bool {
        let complaint = |start| format!("this test needs OUTBOARD_TEST_{start}");
        self.variables.iter().any(|start| output.contains(&complaint(start)))
    }
}

/// All that was supplied. Dropping it stops what was started.
#[derive(Default)]
pub(crate) struct Services {
    variables: Vec<(&'static str, String)>,
    running: Vec<Box<dyn Any>>,
    unmet: Vec<Unmet>,
}

impl Services {
    /// A need that can't be met is noted and passed over, so that the other tests can run.
    pub(crate) fn start() -> Result<Self> {
        Self::start_some(|_| true)
    }

    pub(crate) fn start_some(is_wanted: impl Fn(&str) -> bool) -> Result<Self> {
        let mut services = Self::default();
        for &(name, variables, supply) in NEEDS.iter().filter(|(name, ..)| is_wanted(name)) {
            let supplied = supply(&mut services);
            ensure!(!process::interrupted(), "interrupted");
            if let Err(error) = supplied {
                eprintln!("xtask: tests that need {name} cannot run: {error:#}");
                services.unmet.push(Unmet { name, variables, cause: format!("{error:#}") });
            }
        }
        Ok(services)
    }

    pub(crate) fn variables(&self) -> impl Iterator<Item = (&str, &str)> {
        self.variables.iter().map(|(name, value)| (*name, value.as_str()))
    }

    pub(crate) fn unmet(&self) -> &[Unmet] {
        &self.unmet
    }

    fn export(&mut self, name: &'static str, value: impl ToString) {
        self.variables.push((name, value.to_string()));
    }

    /// The value that an earlier need exported.
    fn supplied(&self, name: &str, need: &str) -> Result<&str> {
        let found = self.variables().find(|(exported, _)| *exported == name);
        found.map(|(_, value)| value).with_context(|| format!("there is no {need}"))
    }

    /// Holds something that stops when dropped.
    fn keep(&mut self, running: impl Any) {
        self.running.push(Box::new(running));
    }
}

/// `cargo xtask services`.
pub(crate) fn serve() -> Result<()> {
    let services = Services::start()?;
    for (name, value) in services.variables() {
        println!("export {name}='{}'", value.replace('\'', r"'\''"));
    }
    eprintln!(
        "xtask: the services are up; stop them with Ctrl-C, or `kill {}`",
        std::process::id()
    );
    while process::pause().is_ok() {}
    Ok(())
}

/// Where installed things are kept between runs.
pub(crate) fn cache() -> Result<PathBuf> {
    let folder = crate::variable("OUTBOARD_TEST_CACHE")
        .map_or(crate::root().join("target/test-cache"), PathBuf::from);
    fs::create_dir_all(&folder)
        .with_context(|| format!("can't make {}; set OUTBOARD_TEST_CACHE", folder.display()))?;
    Ok(folder.canonicalize()?)
}

/// The path in the cache of what `install` makes from `recipe`. It runs once for each recipe, and one run at a time.
fn cached(name: &str, recipe: &str, install: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let (folder, stamp) = (cache()?.join(name), cache()?.join(format!("{name}.recipe")));
    let lock = File::create(cache()?.join(format!("{name}.lock")))?;
    while !try_lock(&lock)? {
        process::pause()?;
    }
    // What is installed may name its own path, so a cache that has moved is made anew.
    let recipe = format!("{}\n{recipe}", folder.display());
    if !folder.exists() || !fs::read_to_string(&stamp).is_ok_and(|made_from| made_from == recipe) {
        eprintln!("xtask: installing {}", folder.display());
        fs::write(&stamp, "")?;
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        fs::create_dir(&folder)?;
        install(&folder)?;
        fs::write(&stamp, recipe)?;
    }
    Ok(folder)
}

fn try_lock(file: &File) -> Result<bool> {
    match file.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error.into()),
    }
}
