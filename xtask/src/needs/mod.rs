//! What tests need from the machine. To add a need, write a function that supplies it, and list it in [`NEEDS`].

mod browser;
mod docker;
mod docker_image;
mod harnesses;
mod kubernetes;
pub(crate) mod node;
mod postgres;
pub(crate) mod programs;
pub(crate) mod python;
pub(crate) mod wasm_rust;

use std::any::Any;
use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use self::Supply::{Custom, Dependent, Program};
use crate::process;

/// Installs what is missing, and starts what has to run. It is quick the second time.
#[derive(Clone, Copy)]
enum Supply {
    /// Returns the path for the need's one variable, and is called only if that is not set.
    Program(fn() -> Result<PathBuf>),
    /// The same, for a value that builds on earlier needs.
    Dependent(fn(&Services) -> Result<String>),
    /// Exports its variables itself.
    Custom(fn(&mut Services) -> Result<()>),
}

/// Each with its variables, or how their names start. Tests that ask for one of those are skipped without it.
const NEEDS: &[(&str, &[&str], Supply)] = &[
    ("the system's programs", &[], Custom(programs::supply)),
    ("jq", &["OUTBOARD_TEST_JQ"], Program(programs::jq)),
    ("Python", &["OUTBOARD_TEST_PYTHON"], Program(python::interpreter)),
    (
        "the Python client's dependencies",
        &["OUTBOARD_TEST_PYTHON_WHEELS"],
        Program(python::client_wheels),
    ),
    ("Docker", &["OUTBOARD_TEST_DOCKER_"], Custom(docker::supply)),
    ("PostgreSQL", &["OUTBOARD_TEST_POSTGRES_"], Custom(postgres::supply)),
    ("Node.js", &["OUTBOARD_TEST_NODE"], Custom(node::supply)),
    ("Claude Code and Codex", &["OUTBOARD_TEST_HARNESSES"], Program(harnesses::modules)),
    (
        "an image with Claude Code and Codex",
        &["OUTBOARD_TEST_HARNESS_IMAGE"],
        Dependent(harnesses::image),
    ),
    ("Chromium", &["OUTBOARD_TEST_CHROMIUM"], Program(programs::chromium)),
    (
        "Kubernetes",
        &["OUTBOARD_TEST_KUBE", "OUTBOARD_TEST_BACKEND_KUBECONFIG"],
        Custom(kubernetes::supply),
    ),
    ("agent-browser", &["OUTBOARD_TEST_BROWSER_PATH"], Dependent(browser::path)),
    ("an image with a browser", &["OUTBOARD_TEST_BROWSER_IMAGE"], Dependent(browser::image)),
    ("Rust for WebAssembly", &["OUTBOARD_TEST_WASM_RUSTC"], Program(wasm_rust::compiler)),
];

/// A need that this machine cannot meet.
#[derive(Clone)]
pub(crate) struct Unmet {
    pub(crate) name: &'static str,
    pub(crate) variables: &'static [&'static str],
    pub(crate) cause: String,
}

impl Unmet {
    /// Whether a test's output has the panic message of `outboard_testkit::supplied` about it.
    pub(crate) fn is_named_in(&self, output: &str) -> bool {
        let message = |start| format!("this test needs {start}");
        self.variables.iter().any(|start| output.contains(&message(start)))
    }
}

/// All that was supplied. Dropping it stops what was started.
#[derive(Default)]
pub(crate) struct Services {
    pub(crate) variables: BTreeMap<String, String>,
    /// What stops when it is dropped.
    running: Vec<Box<dyn Any>>,
    pub(crate) unmet: Vec<Unmet>,
}

impl Services {
    /// A need that can't be met is noted and passed over, so that the other tests can run.
    pub(crate) fn start(is_wanted: impl Fn(&str) -> bool) -> Result<Self> {
        let mut services = Self::default();
        for &(name, variables, supply) in NEEDS.iter().filter(|(name, ..)| is_wanted(name)) {
            let supplied = services.supply(variables, supply);
            ensure!(!process::interrupted(), "interrupted");
            if let Err(error) = supplied {
                eprintln!("xtask: tests that need {name} cannot run: {error:#}");
                services.unmet.push(Unmet { name, variables, cause: format!("{error:#}") });
            }
        }
        Ok(services)
    }

    fn supply(&mut self, variables: &[&str], supply: Supply) -> Result<()> {
        let name = variables.first().unwrap_or(&"");
        let value = match (supply, crate::variable(name)) {
            (Custom(supply), _) => return supply(self),
            (_, Some(given)) => given,
            (Program(supply), None) => supply()?.display().to_string(),
            (Dependent(supply), None) => supply(self)?,
        };
        self.export(name, value);
        Ok(())
    }

    fn export(&mut self, name: &str, value: impl ToString) {
        self.variables.insert(name.to_owned(), value.to_string());
    }

    /// The value that an earlier need exported.
    fn supplied(&self, name: &str, need: &str) -> Result<&String> {
        self.variables.get(name).with_context(|| format!("there is no {need}"))
    }
}

/// `cargo xtask services`.
pub(crate) fn serve() -> Result<()> {
    let services = Services::start(|_| true)?;
    for (name, value) in &services.variables {
        println!("export {name}='{}'", value.replace('\'', r"'\''"));
    }
    let pid = std::process::id();
    eprintln!("xtask: the services are up; stop them with Ctrl-C, or `kill {pid}`");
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

/// The first numbered folder that no other run is using, with its number and its lock.
fn take_folder(numbered: impl Fn(u8) -> PathBuf) -> Result<(u8, PathBuf, File)> {
    for number in 0..=u8::MAX {
        let folder = numbered(number);
        fs::create_dir_all(&folder)?;
        let lock = File::create(folder.with_extension("lock"))?;
        if try_lock(&lock)? {
            return Ok((number, folder, lock));
        }
    }
    bail!("too many test daemons are running")
}

fn try_lock(file: &File) -> Result<bool> {
    match file.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error.into()),
    }
}
