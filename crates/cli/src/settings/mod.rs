//! Settings: flags over the environment over `outboard.toml`.

mod diagnostic;
mod file;

use std::env;
use std::path::{Path, PathBuf};

use clap::Args;
use outboard::Builder;
use outboard_client::ServerUrl;

use self::file::ConfigFile;
use crate::failure::Failure;
use crate::shell_word::shell_word;

/// What all commands share.
pub(crate) struct Settings {
    pub data_dir: PathBuf,
    pub config_file: PathBuf,
    pub has_config_file: bool,
    /// The server to be a client of.
    pub url: Option<String>,
    /// The API's bearer token, if the environment gives one.
    pub token: Option<String>,
    pub flags: Flags,
    pub file: ConfigFile,
}

/// The flags that every command takes.
#[derive(Args)]
#[command(next_help_heading = "Settings")]
pub(crate) struct Flags {
    /// The settings file [default: outboard.toml in your config folder]
    #[arg(long, global = true, value_name = "PATH")]
    pub config: Option<PathBuf>,
    /// Where sessions and workspaces are kept [env: OUTBOARD_DATA_DIR]
    #[arg(long, global = true, value_name = "PATH")]
    pub data_dir: Option<PathBuf>,
    /// Be a client of this server [env: OUTBOARD_URL]
    #[arg(long, global = true)]
    pub url: Option<String>,
}

impl Flags {
    /// What a later command needs in order to find the same sessions, each flag after a space.
    pub(crate) fn as_typed(&self) -> String {
        let path = |path: &Option<PathBuf>| Some(path.as_ref()?.to_string_lossy().into_owned());
        let flags = [
            ("config", path(&self.config)),
            ("data-dir", path(&self.data_dir)),
            ("url", self.url.clone()),
        ];
        let typed = flags
            .into_iter()
            .filter_map(|(name, value)| Some(format!(" --{name} {}", shell_word(&value?))));
        typed.collect()
    }
}

impl Settings {
    pub(crate) fn load(flags: Flags) -> Result<Self, Failure> {
        let default = config_folder().map(|folder| folder.join("outboard.toml"));
        let config_file = flags.config.as_deref().map(absolute).transpose()?.or(default);
        let file = match &config_file {
            Some(path) => ConfigFile::read(path, flags.config.is_some())?,
            None => None,
        };
        let (has_config_file, file) = (file.is_some(), file.unwrap_or_default());

        let data_dir = (flags.data_dir.clone())
            .or_else(|| path_variable("OUTBOARD_DATA_DIR"))
            .or_else(|| file.data_dir.clone())
            .or_else(|| user_folder("XDG_DATA_HOME", DATA_UNDER_HOME));
        let data_dir = data_dir.ok_or_else(|| {
            Failure::usage("there is no home folder to keep data in; set OUTBOARD_DATA_DIR")
        })?;
        Ok(Self {
            data_dir: absolute(&data_dir)?,
            config_file: config_file.unwrap_or_else(|| "outboard.toml".into()),
            has_config_file,
            url: flags.url.clone().or_else(|| variable("OUTBOARD_URL")),
            token: variable("OUTBOARD_TOKEN"),
            flags,
            file,
        })
    }

    /// A backend with these settings.
    pub(crate) fn builder(&self) -> Builder {
        // The folder of a file named by --config may be a home or a project, so only the file is hidden.
        let hidden = config_folder()
            .into_iter()
            .chain(self.has_config_file.then(|| self.config_file.clone()));
        hidden.fold(self.file.builder(&self.data_dir, |_, _| {}), Builder::hide)
    }

    /// Whether the command is a client of a server that may be on another machine.
    pub(crate) fn has_remote_server(&self) -> bool {
        self.url.as_deref().is_some_and(is_remote)
    }

    /// The path given to `flag`, for the backend to open.
    pub(crate) fn backend_path(&self, flag: &str, path: &Path) -> Result<PathBuf, Failure> {
        backend_path(self.url.as_deref(), flag, path)
    }
}

/// An environment variable, trimmed. An empty one counts as unset.
pub(crate) fn variable(name: &str) -> Option<String> {
    let value = env::var_os(name)?;
    Some(value.to_string_lossy().trim().to_owned()).filter(|value| !value.is_empty())
}

/// A path from the command line, made absolute.
fn absolute(path: &Path) -> Result<PathBuf, Failure> {
    std::path::absolute(with_home(path))
        .map_err(|cause| Failure::usage(format!("cannot use the path {path:?}: {cause}")))
}

/// On another machine, this one's working folder is at best missing, and at worst someone else's.
fn backend_path(url: Option<&str>, flag: &str, path: &Path) -> Result<PathBuf, Failure> {
    if url.is_some_and(is_remote) && path.is_relative() {
        return Err(Failure::usage(format!(
            "{flag} names a folder on the server's machine, where {path:?} means nothing; \
             give its full path there, or unset OUTBOARD_URL to work on this machine"
        )));
    }
    absolute(path)
}

fn is_remote(url: &str) -> bool {
    url.parse::<ServerUrl>().is_ok_and(|url| !url.is_loopback())
}

/// No shell expands the `~` in a file, or in `--dir=~/project`.
fn with_home(path: &Path) -> PathBuf {
    let expanded = || Some(env::home_dir()?.join(path.strip_prefix("~").ok()?));
    expanded().unwrap_or_else(|| path.to_owned())
}

const DATA_UNDER_HOME: &str =
    if cfg!(target_os = "macos") { "Library/Application Support" } else { ".local/share" };

fn config_folder() -> Option<PathBuf> {
    user_folder("XDG_CONFIG_HOME", ".config")
}

/// A relative path would lead into the working folder, where an agent can write.
fn user_folder(variable: &str, under_home: &str) -> Option<PathBuf> {
    let default = env::home_dir().map(|home| home.join(under_home));
    let base =
        path_variable(variable).into_iter().chain(default).find(|base| base.is_absolute())?;
    Some(base.join("outboard"))
}

fn path_variable(name: &str) -> Option<PathBuf> {
    variable(name).and(env::var_os(name)).map(PathBuf::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_relative_path_is_refused_only_for_a_server_on_another_machine() {
        let resolve = |url, path| backend_path(url, "--dir", Path::new(path));
        for url in [None, Some("http://localhost:7700"), Some("http://[::1]:7700")] {
            assert_eq!(resolve(url, "app").unwrap(), env::current_dir().unwrap().join("app"));
        }
        let remote = Some("https://agents.example.com");
        assert_eq!(resolve(remote, "/srv/app").unwrap(), Path::new("/srv/app"));
        for path in [".", "~/app"] {
            assert!(resolve(remote, path).unwrap_err().to_string().contains("server's machine"));
        }
    }
}
