//! The variables that commands get, and where their programs are found.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::{git_config, installs};
use crate::protocol::{Fault, LOOPBACK_HOSTS};

const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Commands are not interactive, and output should show as it is written.
const DEFAULTS: [(&str, &str); 10] = [
    ("PATH", SYSTEM_PATH),
    ("LANG", "C.UTF-8"),
    ("TERM", "dumb"),
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("EDITOR", "true"),
    ("GIT_EDITOR", "true"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("DEBIAN_FRONTEND", "noninteractive"),
    ("PYTHONUNBUFFERED", "1"),
];

pub(super) type Variables = BTreeMap<OsString, OsString>;

pub(super) struct Environment {
    at_boot: Variables,
    home: PathBuf,
    pub(super) proxy_port: Cell<Option<u16>>,
    /// What commands reach without the proxy.
    pub(super) no_proxy: RefCell<String>,
    from_backend: RefCell<Vec<(String, String)>>,
    pub(super) shell: Option<PathBuf>,
}

impl Environment {
    pub(super) fn new(inherited: Vec<(OsString, OsString)>, workspace: &Path, home: &Path) -> Self {
        let defaults = DEFAULTS.into_iter().map(|(name, value)| (name.into(), value.into()));
        let mut at_boot: Variables =
            defaults.chain(inherited).chain([("HOME".into(), home.into())]).collect();
        let shell = ["bash", "sh"].into_iter().find_map(|name| {
            let root = Path::new("/");
            find_program(name, &at_boot, root).or_else(|| search(name, SYSTEM_PATH.as_ref(), root))
        });
        installs::redirect(&mut at_boot, home);
        installs::redirect_cargo_builds(&mut at_boot, workspace, home);
        Self {
            at_boot,
            home: home.to_owned(),
            proxy_port: Cell::new(None),
            no_proxy: RefCell::new(LOOPBACK_HOSTS.join(",")),
            from_backend: RefCell::default(),
            shell,
        }
    }

    pub(super) fn set(&self, variables: Vec<(String, String)>) -> Result<(), Fault> {
        check(&variables)?;
        self.from_backend.replace(variables);
        Ok(())
    }

    /// Puts `$NAME` in place of the values of `env` that are long enough to be secrets.
    pub(super) fn redact(&self, text: String) -> String {
        let variables = self.from_backend.borrow();
        let long = variables.iter().filter(|(_, value)| value.len() >= 8);
        long.fold(text, |text, (name, value)| text.replace(value, &format!("${name}")))
    }

    /// Everything for a command that has `own` variables.
    pub(super) fn with(&self, own: &[(String, String)]) -> Result<Variables, Fault> {
        check(own)?;
        let mut variables = self.at_boot.clone();
        if let Some(port) = self.proxy_port.get() {
            let url = format!("http://127.0.0.1:{port}");
            let exempt = self.no_proxy.borrow();
            let proxy = [("http_proxy", &url), ("https_proxy", &url), ("no_proxy", &*exempt)];
            for (name, value) in proxy {
                variables.insert(name.into(), value.into());
                variables.insert(name.to_uppercase().into(), value.into());
            }
            variables.insert("NODE_USE_ENV_PROXY".into(), "1".into());
        }
        if let Some(overrides) = git_config::overrides(&self.home) {
            variables.insert("GIT_CONFIG_PARAMETERS".into(), overrides.into());
        }
        let from_backend = self.from_backend.borrow();
        let given = from_backend.iter().chain(own);
        variables.extend(given.map(|(name, value)| (name.into(), value.into())));
        Ok(variables)
    }
}

/// The message leaves out values, and what follows a stray `=`: they may be secret.
fn check(variables: &[(String, String)]) -> Result<(), Fault> {
    for (name, value) in variables {
        if name.is_empty() || name.contains(['=', '\0']) || value.contains('\0') {
            let name = name.split('=').next().unwrap_or_default();
            let rule = "a name cannot be empty or hold `=`, and nothing can hold a NUL";
            let message = format!("the variable {name:?} in `env` is not valid: {rule}");
            return Err(Fault::invalid(message));
        }
    }
    Ok(())
}

pub(super) fn find_program(name: &str, variables: &Variables, cwd: &Path) -> Option<PathBuf> {
    if name.contains('/') {
        return Some(cwd.join(name));
    }
    search(name, variables.get(OsStr::new("PATH"))?, cwd)
}

fn search(name: &str, folders: &OsStr, cwd: &Path) -> Option<PathBuf> {
    let is_program = |path: &PathBuf| {
        path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
    };
    std::env::split_paths(folders).map(|folder| cwd.join(folder).join(name)).find(is_program)
}
