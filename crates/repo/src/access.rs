//! Which of the URLs that are written in a repository the backend follows, and with what rights.

use std::path::Path;
use std::sync::Arc;

use outboard_sandbox::Sandbox;
use outboard_sandbox::unstable::BackendProxy;
use reqwest::Url;

use crate::Error;
use crate::remote::Remote;

/// Only `repo.url` comes from the user. Anyone who can commit may have written the other URLs.
pub(crate) struct Access<'a> {
    pub(crate) root: &'a Remote,
    pub(crate) sandbox: &'a Sandbox,
    /// The folder of all mirrors.
    pub(crate) mirrors: &'a Path,
}

impl Access<'_> {
    /// The remote for a URL from `.gitmodules` or `.lfsconfig`, or the reason why it is not followed.
    pub(crate) async fn follow(&self, url: &str) -> Result<Remote, String> {
        let remote = parse(url)?;
        if let Some(http) = remote.http_url() {
            let is_own = self.root.http_url().is_some_and(|own| own.origin() == http.origin());
            let login = self.root.login.clone().filter(|_| is_own).or(remote.login);
            let proxy = self.proxy(Some(&http).filter(|_| is_own)).await?;
            return Ok(Remote { login, proxy, ..remote });
        }
        let refusal = match remote.path() {
            Some(_) if self.root.path().is_none() => {
                "is a path on the backend, and `repo.url` is not"
            }
            Some(path) if self.is_ours(path) => "is in Outboard's data folder",
            None if !self.is_own_ssh_host(&remote) => {
                "uses SSH, and `repo.url` is no SSH URL on that host"
            }
            _ => return Ok(remote),
        };
        Err(format!("its URL {} {refusal}", remote.url))
    }

    /// For a URL that the agent wrote, which gets only the rights that the agent has.
    pub(crate) async fn follow_as_agent(&self, url: &str) -> Result<Remote, String> {
        let remote = parse(url)?;
        match remote.http_url() {
            Some(_) => Ok(Remote { proxy: self.proxy(None).await?, ..remote }),
            None => Err(format!("its URL {} is new, and is not HTTP or HTTPS", remote.url)),
        }
    }

    /// A proxy that applies the sandbox's `network` to every connection, but for those to the host and port of `own`.
    pub(crate) async fn proxy(
        &self,
        own: Option<&Url>,
    ) -> Result<Option<Arc<BackendProxy>>, String> {
        let own =
            own.and_then(|url| Some(format!("{}:{}", url.host()?, url.port_or_known_default()?)));
        let proxy = BackendProxy::start(self.sandbox, own.as_deref()).await;
        proxy.map(|proxy| Some(Arc::new(proxy))).map_err(|error| error.to_string())
    }

    fn is_own_ssh_host(&self, remote: &Remote) -> bool {
        self.root.ssh().zip(remote.ssh()).is_some_and(|(own, other)| {
            own.host.eq_ignore_ascii_case(other.host)
                && own.port.unwrap_or(22) == other.port.unwrap_or(22)
        })
    }

    /// Mirrors and sandboxes hold what other sessions may see.
    fn is_ours(&self, path: &Path) -> bool {
        let folders = [self.mirrors.to_owned(), self.mirrors.with_file_name("sandboxes")];
        folders.iter().filter_map(|it| it.canonicalize().ok()).any(|it| path.starts_with(it))
    }
}

fn parse(url: &str) -> Result<Remote, String> {
    // `Remote` would take it from the backend's own working or home folder.
    if !url.starts_with('/') && !url.split('/').next().unwrap_or_default().contains(':') {
        return Err("its URL is neither absolute nor starts with ./ or ../".to_owned());
    }
    Remote::new(url, None).map_err(|error| match error {
        Error::Invalid { problem, .. } => format!("its URL {problem}"),
        other => other.to_string(),
    })
}

/// Resolves a URL that starts with `./` or `../` as git does, against the repository's own. It never leaves that host.
pub(crate) fn resolve(base: &Remote, url: &str) -> Result<String, String> {
    if !url.starts_with("./") && !url.starts_with("../") {
        return Ok(url.to_owned());
    }
    let path_at = match base.url.split_once("://") {
        Some((scheme, rest)) => scheme.len() + 3 + rest.find('/').unwrap_or(rest.len()),
        None => base.ssh().map_or(0, |ssh| base.url.len() - ssh.path.len()),
    };
    let (origin, path) = base.url.split_at(path_at);
    let mut parts: Vec<_> = path.split('/').filter(|part| !part.is_empty()).collect();
    for part in url.split('/') {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop().ok_or("its relative URL leads out of the repository's host")?),
            _ => parts.push(part),
        }
    }
    let slash = if origin.ends_with(':') && !path.starts_with('/') { "" } else { "/" };
    Ok(format!("{origin}{slash}{}", parts.join("/")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_relative_url_stays_on_the_repositorys_host() {
        for (base, url, expected) in [
            ("https://host/team/app.git", "../lib.git", Some("https://host/team/lib.git")),
            ("https://host/team/app", "../../other/lib", Some("https://host/other/lib")),
            ("https://host/app", "./lib", Some("https://host/app/lib")),
            ("https://host", "./lib", Some("https://host/lib")),
            ("https://host/app", "../../elsewhere/lib", None),
            ("git@host:team/app.git", "../../other/lib", Some("git@host:other/lib")),
            ("git@host:/srv/app", "../lib", Some("git@host:/srv/lib")),
            ("git@host:app", "../../elsewhere:lib", None),
            ("ssh://git@host:2222/team/app", "../lib", Some("ssh://git@host:2222/team/lib")),
            ("/no/such/app", "../lib", Some("/no/such/lib")),
        ] {
            let resolved = resolve(&Remote::new(base, None).unwrap(), url);
            assert_eq!(resolved.ok().as_deref(), expected, "{base} {url}");
        }
    }
}
