//! Where a repository is, kept apart from its credentials.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use outboard_api::unstable::split_credentials;
use outboard_sandbox::unstable::BackendProxy;
use percent_encoding::percent_decode_str;
use reqwest::Url;

use crate::{Error, Result};

/// A checked address. `url` is safe to show, to store and to pass to git.
#[derive(Clone)]
pub(crate) struct Remote {
    pub(crate) url: String,
    pub(crate) login: Option<Login>,
    /// Set for an address that the user did not give, which must obey the sandbox's `network`.
    pub(crate) proxy: Option<Arc<BackendProxy>>,
}

pub(crate) struct SshAddress<'a> {
    /// `host` or `user@host`.
    pub(crate) destination: &'a str,
    pub(crate) host: &'a str,
    pub(crate) port: Option<u16>,
    pub(crate) path: &'a str,
}

#[derive(Clone)]
pub(crate) struct Login {
    /// `scheme://host[:port]`: the only place that is offered the login, even after a redirect.
    pub(crate) origin: String,
    pub(crate) user: String,
    pub(crate) password: String,
}

impl Remote {
    pub(crate) fn new(url: &str, token: Option<&str>) -> Result<Self> {
        let invalid = |problem: &str| Err(Error::invalid("repo.url", problem));
        let (url, in_url) = split_credentials(url);
        if url.is_empty() || url.len() > 4096 || url.contains(char::is_control) {
            return invalid(
                "must be one line with a URL or a path, such as https://example.com/team/app.git",
            );
        }
        let looks_like_option = |text: &str| text.starts_with('-') || text.contains("@-");
        let (scheme, rest) = url.split_once("://").unwrap_or(("", &url));
        let first_part = rest.split('/').next().unwrap_or_default();
        if url.starts_with('-') || looks_like_option(first_part) {
            return invalid(
                "has a `-` where git would read an option; give a URL, or a path such as ./-name",
            );
        }
        let mut login = None;
        let url = match scheme.to_ascii_lowercase().as_str() {
            "http" | "https" | "ssh" if first_part.is_empty() => return invalid("has no host"),
            "http" | "https" if rest.contains(['?', '#']) => {
                return invalid(
                    "cannot have a `?` or `#` part; use `repo.ref` for a branch and `repo.token` for a token",
                );
            }
            scheme @ ("http" | "https") => {
                login = Login::new(format!("{scheme}://{first_part}"), in_url.as_deref(), token)?;
                format!("{scheme}://{}", rest.trim_end_matches('/'))
            }
            "ssh" => format!("ssh://{rest}"),
            "file" => absolute(
                &percent_decode_str(rest.trim_start_matches("localhost")).decode_utf8_lossy(),
            )?,
            // `user@host:path`, which git reaches by SSH.
            "" if first_part.contains(':') && !first_part.contains("::") => url.clone(),
            "" if !first_part.contains("::") => absolute(rest)?,
            _ => return invalid("must use https, http, ssh or file, or be a path on the backend"),
        };
        Ok(Self { url, login, proxy: None })
    }

    /// The folder, if the repository is on the backend.
    pub(crate) fn path(&self) -> Option<&Path> {
        self.url.starts_with('/').then(|| Path::new(&self.url))
    }

    pub(crate) fn http_url(&self) -> Option<Url> {
        let is_http = self.url.starts_with("http://") || self.url.starts_with("https://");
        is_http.then(|| Url::parse(&self.url).ok())?
    }

    /// Its parts, if it is an SSH URL whose host git and ssh cannot read in any other way.
    pub(crate) fn ssh(&self) -> Option<SshAddress<'_>> {
        let (destination, port, path) = match self.url.split_once("://") {
            Some(("ssh", rest)) => {
                let (authority, path) = rest.split_at(rest.find('/')?);
                match authority.split_once(':') {
                    Some((destination, port)) => (destination, Some(port.parse().ok()?), path),
                    None => (authority, None, path),
                }
            }
            Some(_) => return None,
            None => {
                self.url.split_once(':').map(|(destination, path)| (destination, None, path))?
            }
        };
        let (user, host) = destination.split_once('@').unwrap_or(("git", destination));
        let is_plain = |part: &str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
                && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
        };
        // Git looks for a host in brackets anywhere in the URL, after decoding it.
        let has_brackets = percent_decode_str(path).any(|byte| byte == b'[');
        (is_plain(user) && is_plain(host) && !has_brackets && !path.starts_with('-'))
            .then_some(SshAddress { destination, host, port, path })
    }

    /// Why the sandbox's `network` stopped a connection for this remote, if it did.
    pub(crate) fn refusal(&self) -> Option<String> {
        self.proxy.as_ref()?.last_refusal()
    }

    /// Removes the login from a server's message. Some hosts take the token as the user name.
    pub(crate) fn scrub(&self, text: &str) -> String {
        let Some(Login { user, password, .. }) = &self.login else { return text.to_owned() };
        let header = STANDARD_NO_PAD.encode(format!("{user}:{password}"));
        let secrets = [Some(&header), Some(password), Some(user).filter(|user| user.len() >= 16)];
        // Replacing a letter or two everywhere would only garble the message.
        let secrets = secrets.into_iter().flatten().filter(|secret| secret.len() > 3);
        secrets.fold(text.to_owned(), |text, secret| text.replace(secret, "<hidden>"))
    }

    /// Explains a failed exchange with this repository.
    pub(crate) fn failure(&self, detail: String) -> Error {
        const DENIALS: [&str; 5] = [
            "Authentication failed",
            "could not read Username",
            "could not read Password",
            "error: 401",
            "error: 403",
        ];
        let url = self.url.clone();
        let advice = if detail.contains("Permission denied (") {
            "give the backend's user an SSH key for it, or use HTTPS with `repo.token`"
        } else if !DENIALS.iter().any(|denial| detail.contains(denial)) {
            return Error::Unreachable { url, detail };
        } else if self.login.is_some() {
            "`repo.token` is wrong, has expired or lacks the right to do this"
        } else {
            "give a token as `repo.token`"
        };
        Error::Denied { url, advice }
    }
}

impl Login {
    fn new(origin: String, in_url: Option<&str>, token: Option<&str>) -> Result<Option<Self>> {
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let token = token.map(str::trim).filter(|token| !token.is_empty());
        let in_url = in_url.map(|both| both.split_once(':').unwrap_or((both, "")));
        let (user, password) = match (token, in_url) {
            (None, None) => return Ok(None),
            (Some(token), _) if let Some((user, password)) = token.split_once(':') => {
                (user.to_owned(), password.to_owned())
            }
            (Some(token), _) => (decode(in_url.unwrap_or_default().0), token.to_owned()),
            (None, Some((token, ""))) => (String::new(), decode(token)),
            (None, Some((user, password))) => (decode(user), decode(password)),
        };
        let is_invalid = |part: &str| part.len() > 16_384 || part.contains(char::is_control);
        if is_invalid(&user) || is_invalid(&password) {
            return Err(Error::invalid("repo.token", "must be one line of at most 16 KB"));
        }
        let user = if user.is_empty() { "x-access-token".to_owned() } else { user };
        Ok(Some(Self { origin, user, password }))
    }
}

/// One spelling for each folder, so that it has one mirror.
fn absolute(path: &str) -> Result<String> {
    let path = match (path.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => PathBuf::from(path),
    };
    let path = path.canonicalize().or_else(|_| std::path::absolute(&path));
    let path = path.ok().and_then(|path| path.into_os_string().into_string().ok());
    let problem = "must be a path that is not empty and is valid UTF-8";
    path.ok_or_else(|| Error::invalid("repo.url", problem))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_is_found_wherever_it_was_written() {
        for (url, token, user, password) in [
            ("https://host/a.git", Some(" secret\n"), "x-access-token", "secret"),
            ("https://host/a.git", Some("ada:secret"), "ada", "secret"),
            ("https://secret@host/a.git", None, "x-access-token", "secret"),
            ("https://ada:se%40cret@host/a.git/", None, "ada", "se@cret"),
            ("https://ada:se@cret@host/a.git", None, "ada", "se@cret"),
            ("https://ada:se/cret@host/a.git", None, "ada", "se/cret"),
            ("HTTPS://ada:old@host/a.git", Some("new"), "ada", "new"),
        ] {
            let remote = Remote::new(url, token).unwrap();
            let login = remote.login.unwrap();
            assert_eq!(
                (&*remote.url, &*login.origin),
                ("https://host/a.git", "https://host"),
                "{url}"
            );
            assert_eq!((&*login.user, &*login.password), (user, password), "{url}");
        }
    }

    #[test]
    fn addresses_without_credentials_are_left_alone() {
        for url in [
            "git@host:team/a.git",
            "ssh://git@host:22/a.git",
            "https://host:8443/@team/a",
            "http://[::1]:80/@a",
        ] {
            let remote = Remote::new(url, None).unwrap();
            assert_eq!(remote.url, url);
            assert!(remote.login.is_none() && remote.path().is_none());
        }
    }

    #[test]
    fn an_ssh_url_has_a_host_only_if_that_is_beyond_doubt() {
        for (url, expected) in [
            ("git@host:team/a.git", Some(("host", None, "team/a.git"))),
            ("ssh://git@host:2222/a", Some(("host", Some(2222), "/a"))),
            ("ssh://other%2F@host/a", None),
            ("ssh://a@other@host/a", None),
            ("[other]:a@host:b", None),
            ("host:a@[other]:b", None),
            ("ssh://host/a@%5Bother%5D/b", None),
            ("https://host/a", None),
            ("/srv/a:b", None),
        ] {
            let remote = Remote::new(url, None).unwrap();
            assert_eq!(remote.ssh().map(|it| (it.host, it.port, it.path)), expected, "{url}");
        }
    }

    #[test]
    fn a_login_that_a_server_echoes_is_hidden() {
        let remote = Remote::new("https://host/a", Some("ada:secret")).unwrap();
        assert_eq!(
            remote.scrub("bad secret in Basic YWRhOnNlY3JldA=="),
            "bad <hidden> in Basic <hidden>=="
        );
    }
}
