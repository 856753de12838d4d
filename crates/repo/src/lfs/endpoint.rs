//! Finds where a repository keeps its LFS objects.

use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

use reqwest::Url;

use super::http::Action;
use super::server::Server;
use super::{Files, Store};
use crate::Result;
use crate::access::{Access, resolve};
use crate::git::Git;
use crate::remote::{Remote, SshAddress};
use crate::submodules::config_in_commit;

pub(crate) enum Endpoint {
    Folder(Store),
    Server(Box<Server>),
}

#[derive(Clone, Copy)]
pub(crate) enum Operation {
    Download,
    Upload,
}

/// The settings in `.lfsconfig`.
pub(crate) struct Settings(Vec<(String, String)>);

impl Operation {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Download => "download",
            Self::Upload => "upload",
        }
    }
}

impl Settings {
    /// An empty `commit` has none.
    pub(crate) async fn of_commit(git_dir: &Path, commit: &str) -> Result<Self> {
        match commit {
            "" => Ok(Self(Vec::new())),
            _ => config_in_commit(git_dir, commit, ".lfsconfig").await.map(Self),
        }
    }

    pub(crate) fn url(&self, operation: Operation) -> Option<&str> {
        let for_push = self.get("lfs.pushurl").filter(|_| matches!(operation, Operation::Upload));
        for_push.or(self.get("lfs.url")).or(self.get("remote.origin.lfsurl"))
    }

    /// The files that `fetchinclude` and `fetchexclude` rule out. They must be in the scratch repository's index.
    pub(crate) async fn excluded(&self, scratch: &Path, files: &Files) -> Result<HashSet<String>> {
        let mut excluded = self.matching(scratch, "lfs.fetchexclude").await?.unwrap_or_default();
        if let Some(included) = self.matching(scratch, "lfs.fetchinclude").await? {
            let paths = files.pointers.iter().map(|(path, _)| path);
            excluded.extend(paths.filter(|path| !included.contains(*path)).cloned());
        }
        Ok(excluded)
    }

    async fn matching(&self, scratch: &Path, key: &str) -> Result<Option<HashSet<String>>> {
        let Some(patterns) = self.get(key) else { return Ok(None) };
        let patterns: Vec<_> =
            patterns.split(',').take(100).map(|it| format!("--exclude={}", it.trim())).collect();
        let git = Git::on_index(scratch, "ls-files -z -c -i")?.args(patterns);
        Ok(Some(git.records().await?.into_iter().collect()))
    }

    fn get(&self, key: &str) -> Option<&str> {
        let value = self.0.iter().rev().find(|(other, _)| other == key)?.1.as_str();
        Some(value).filter(|value| !value.is_empty())
    }
}

impl Endpoint {
    pub(crate) async fn find(
        access: &Access<'_>,
        repository: &Remote,
        settings: &Settings,
        operation: Operation,
    ) -> Result<Self, String> {
        let remote = match settings.url(operation) {
            Some(url) => {
                let followed = access.follow(&resolve(repository, url)?).await;
                followed.map_err(|reason| format!("`.lfsconfig` is not obeyed: {reason}"))?
            }
            None if repository.http_url().is_some() => {
                let url = format!("{}.git/info/lfs", repository.url.trim_end_matches(".git"));
                let remote = access.follow(&url).await?;
                Remote { login: repository.login.clone(), ..remote }
            }
            None => repository.clone(),
        };
        if let Some(path) = remote.path() {
            return Store::of_repository(path).await.map(Self::Folder);
        }
        let server = match remote.ssh() {
            Some(ssh) => {
                let action = authenticate(&ssh, operation).await?;
                let is_own =
                    |url: &Url| url.host_str().is_some_and(|it| it.eq_ignore_ascii_case(ssh.host));
                let own = Url::parse(&action.href).ok().filter(is_own);
                let proxy = access.proxy(own.as_ref()).await?;
                Server::new(Remote { proxy, ..remote.clone() }, action)
            }
            None if remote.proxy.is_some() => Server::new(remote.clone(), Action::at(&remote.url)),
            None => Err(format!("no LFS server is known for {}", remote.url)),
        };
        server.map(|server| Self::Server(Box::new(server)))
    }
}

/// Asks an SSH host for the address of its LFS server, and for the headers that give access to it.
async fn authenticate(ssh: &SshAddress<'_>, operation: Operation) -> Result<Action, String> {
    let is_plain =
        ssh.path.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/._-~".contains(&byte));
    let quoted = format!("'{}'", ssh.path.replace('\'', r"'\''"));
    let path = if is_plain { ssh.path } else { &quoted };
    let command = format!("git-lfs-authenticate {path} {}", operation.name());
    let answer = Git::ssh(ssh, &command).time_limit(Duration::from_secs(60)).finish().await;
    let failed = |why: String| format!("`git-lfs-authenticate` failed on {}: {why}", ssh.host);
    let answer = answer.map_err(|error| failed(error.to_string()))?;
    match answer.error {
        Some(error) => Err(failed(error)),
        None => serde_json::from_slice(&answer.stdout)
            .map_err(|_| failed("it gave no address".to_owned())),
    }
}
