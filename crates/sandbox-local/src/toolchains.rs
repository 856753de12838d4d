//! Shows the compilers and interpreters that live in the user's home, without their credentials.

use std::fs;
use std::path::{Path, PathBuf};

use outboard_driver::{Context, Result, host::leads_through};
use outboard_guest::jail::{Access, MountKind};
use toml::{Table, Value};

use super::system::HOME;
use super::view::{self, View};

/// One tool's folder. It appears at its own path, which scripts and build caches have recorded.
struct Toolchain {
    /// Says where the folder is, on the host and inside. Empty if the tool has no such variable.
    variable: &'static str,
    /// Where it is otherwise, from the user's home. Empty if it has no usual place.
    default: &'static str,
    /// The parts to show read-only; [`ALL`] for the whole. The rest stays out of sight.
    shown: &'static [&'static str],
    /// The parts that the sandbox may change, for itself alone.
    caches: &'static [&'static str],
    /// Files among those parts that may hold credentials. `*` stands for any name.
    secrets: &'static [&'static str],
    /// The part whose folders each have those `secrets` too.
    environments: Option<&'static str>,
    /// The part that goes on `PATH`, if the user's own `PATH` lacks it.
    programs: Option<&'static str>,
    /// Whether the tool makes lock files and logs in the folder itself.
    writable: bool,
}

type Text = &'static str;

const ALL: &[&str] = &[""];

const fn whole(variable: &'static str, default: &'static str) -> Toolchain {
    let (caches, secrets) = (&[], &[]);
    Toolchain {
        variable,
        default,
        shown: ALL,
        caches,
        secrets,
        environments: None,
        programs: None,
        writable: false,
    }
}

const fn cache(variable: &'static str, default: &'static str) -> Toolchain {
    Toolchain { shown: &[], caches: ALL, ..whole(variable, default) }
}

const fn conda(variable: &'static str, default: &'static str) -> Toolchain {
    let secrets = &[".condarc", "condarc", "condarc.d", ".mambarc", "pip.conf"];
    Toolchain {
        secrets,
        environments: Some("envs"),
        programs: Some("condabin"),
        ..whole(variable, default)
    }
}

/// Of the folder, only these parts are shown.
const fn parts(variable: Text, default: Text, shown: &'static [Text]) -> Toolchain {
    Toolchain { shown, ..whole(variable, default) }
}

/// Like [`parts`], for a tool whose programs are in `bin`.
const fn with_bin(variable: Text, default: Text, shown: &'static [Text]) -> Toolchain {
    Toolchain { programs: Some("bin"), ..parts(variable, default, shown) }
}

const TOOLCHAINS: &[Toolchain] = &[
    // What `pip install --user` put there. It comes first, or it would cover any other in `.local`.
    Toolchain {
        caches: &["bin", "lib"],
        writable: true,
        ..with_bin("PYTHONUSERBASE", ".local", &[])
    },
    whole("RUSTUP_HOME", ".rustup"),
    Toolchain {
        caches: &["registry", "git"],
        writable: true,
        ..with_bin("CARGO_HOME", ".cargo", &["bin"])
    },
    Toolchain {
        // `pip install` ends by rewriting the shims.
        caches: &["shims"],
        secrets: &["versions/*/pip.conf"],
        programs: Some("shims"),
        ..whole("PYENV_ROOT", ".pyenv")
    },
    Toolchain { caches: &["bin", "lib"], secrets: &["pip.conf"], ..whole("VIRTUAL_ENV", "") },
    with_bin("", ".local", &["bin", "share/pipx/venvs", "share/uv/tools"]),
    cache("UV_PYTHON_INSTALL_DIR", ".local/share/uv/python"),
    cache("UV_CACHE_DIR", ".cache/uv"),
    conda("", "miniconda3"),
    conda("", "anaconda3"),
    conda("", "miniforge3"),
    Toolchain { environments: Some(""), ..conda("", ".conda/envs") },
    conda("MAMBA_ROOT_PREFIX", "micromamba"),
    conda("CONDA_PREFIX", ""),
    Toolchain {
        secrets: &["versions/node/*/etc/npmrc"],
        ..parts("NVM_DIR", ".nvm", &["versions", "alias", "nvm.sh", "nvm-exec"])
    },
    Toolchain { caches: &["_cacache"], writable: true, ..parts("npm_config_cache", ".npm", &[]) },
    Toolchain {
        secrets: &["node-versions/*/installation/etc/npmrc"],
        ..whole("FNM_DIR", ".local/share/fnm")
    },
    whole("FNM_MULTISHELL_PATH", ""),
    Toolchain { writable: true, ..with_bin("VOLTA_HOME", ".volta", &["bin", "tools"]) },
    with_bin("", ".bun", &["bin"]),
    with_bin("", ".deno", &["bin"]),
    whole("GOROOT", ""),
    with_bin("", "go", &["bin"]),
    cache("GOMODCACHE", "go/pkg/mod"),
    whole("JAVA_HOME", ""),
    parts("", ".sdkman", &["candidates"]),
    Toolchain { programs: Some("shims"), ..whole("RBENV_ROOT", ".rbenv") },
    Toolchain { programs: Some("shims"), ..whole("ASDF_DATA_DIR", ".asdf") },
    parts("MISE_DATA_DIR", ".local/share/mise", &["installs", "shims"]),
    with_bin("", ".ghcup", &["bin", "ghc"]),
    parts("", "/home/linuxbrew/.linuxbrew", &["bin", "Cellar", "include", "lib", "opt", "share"]),
];

/// Shows every toolchain that the user has, and returns their folders of programs.
pub(super) fn show(view: &mut View, context: &Context, dir: Option<&Path>) -> Result<Vec<PathBuf>> {
    let home = view::home(context);
    let mut programs = Vec::new();
    for toolchain in TOOLCHAINS {
        let named = Some(toolchain.variable).filter(|name| !name.is_empty());
        let named = named.and_then(|name| context.variable(name)).map(PathBuf::from);
        let home = home.as_ref().filter(|_| !toolchain.default.is_empty());
        let Some(root) = named.or(home.map(|home| home.join(toolchain.default))) else { continue };
        let Some(real) = root.canonicalize().ok().filter(|_| root.is_absolute()) else { continue };
        // What lies in `dir` is shown already, and the agent could make it a link to anywhere.
        let is_in_dir = leads_through(&root, dir);
        let is_false_environment =
            toolchain.variable == "VIRTUAL_ENV" && !real.join("pyvenv.cfg").is_file();
        if is_in_dir || is_false_environment || view.holds_home(&real) {
            continue;
        }
        toolchain.show(view, &root)?;
        programs
            .extend(toolchain.programs.map(|part| root.join(part)).filter(|path| view.shows(path)));
    }
    Ok(programs)
}

impl Toolchain {
    fn show(&self, view: &mut View, root: &Path) -> Result<()> {
        let at = |part: &str| root.join(part).components().collect::<PathBuf>();
        if self.writable {
            view.put(root, MountKind::Memory(Some(64)));
        }
        for to in self.shown.iter().map(|part| at(part)) {
            if let Ok(from) = to.canonicalize()
                && (self.writable || !view.shows(&to))
            {
                view.show(&from, &to, Access::Read);
            }
        }
        for to in self.caches.iter().map(|part| at(part)) {
            let from = to.canonicalize().ok();
            if from.is_some() || self.writable {
                view.show_cache(from.as_deref(), &to, self.shown == ALL)?;
            }
        }
        let environments = self.environments.and_then(|part| fs::read_dir(at(part)).ok());
        let environments = environments.into_iter().flatten().flatten().map(|entry| entry.path());
        for folder in environments.chain([root.to_owned()]) {
            for secret in self.secrets.iter().flat_map(|pattern| matches(&folder, pattern)) {
                view.put(secret, MountKind::Hidden);
            }
        }
        if !self.variable.is_empty() {
            view.set(self.variable, root);
        }
        if self.variable == "CARGO_HOME" {
            view.set("CARGO_INSTALL_ROOT", Path::new(HOME).join(".local"));
            let config = ["config", "config.toml"].map(|name| fs::read_to_string(root.join(name)));
            if let Some(config) = config.iter().flatten().next() {
                view.put(root.join("config.toml"), MountKind::File(without_secrets(config)));
            }
        }
        Ok(())
    }
}

fn matches(root: &Path, pattern: &str) -> Vec<PathBuf> {
    let Some((before, after)) = pattern.split_once("/*/") else {
        return Some(root.join(pattern)).into_iter().filter(|path| path.exists()).collect();
    };
    let entries = fs::read_dir(root.join(before)).into_iter().flatten().flatten();
    entries.flat_map(|entry| matches(&entry.path(), after)).collect()
}

/// The parts of Cargo's settings that decide where crates come from and how they are built.
fn without_secrets(config: &str) -> String {
    const KEPT: &[&str] =
        &["alias", "build", "net", "profile", "registries", "resolver", "source", "target"];
    // Besides secrets, these name programs and folders that the sandbox does not have.
    const DROPPED: &[&str] =
        &["token", "secret-key", "credential-provider", "rustc-wrapper", "target-dir", "build-dir"];
    fn clean(table: &mut Table) {
        table.retain(|key, _| !DROPPED.contains(&key));
        for (_, value) in table.iter_mut() {
            match value {
                Value::Table(table) => clean(table),
                Value::String(text) => {
                    if let Some((scheme, rest)) = text.split_once("://")
                        && let Some(at) = rest.split('/').next().and_then(|host| host.rfind('@'))
                        && scheme != "ssh"
                    {
                        *text = format!("{scheme}://{}", &rest[at + 1..]);
                    }
                }
                _ => {}
            }
        }
    }
    let mut config: Table = config.parse().unwrap_or_default();
    config.retain(|key, _| KEPT.contains(&key));
    clean(&mut config);
    config.to_string()
}

#[cfg(test)]
mod tests {
    #[test]
    fn cargo_settings_keep_their_mirror_and_lose_their_secrets() {
        let kept = super::without_secrets(
            r#"
            registry.token = "hush"
            env.KEY = "hush"
            http.proxy = "http://me:hush@proxy.example"
            registries.work = { index = "sparse+https://me:hush@crates.example/a@b/", token = "hush" }
            source.crates-io.replace-with = "work"
            "#,
        );
        assert!(!kept.contains("hush"), "{kept}");
        assert!(kept.contains(r#"index = "sparse+https://crates.example/a@b/""#), "{kept}");
        assert!(kept.contains(r#"replace-with = "work""#), "{kept}");
    }
}
