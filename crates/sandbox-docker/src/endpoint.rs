//! Where the daemon listens.

use std::{fmt, io, path::PathBuf};

use outboard_driver::{Error, Pipe, Result};
use rustix::fs::Access;
use tokio::net::{TcpStream, UnixStream};

#[derive(Debug, PartialEq)]
pub(super) enum Endpoint {
    Unix(PathBuf),
    /// `host:port`.
    Tcp(String),
}

impl Endpoint {
    /// `DOCKER_HOST`, or else the first of the usual sockets that this user may use.
    pub(super) fn find(variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let Some(host) = variable("DOCKER_HOST") else {
            let system = PathBuf::from("/var/run/docker.sock");
            let own = [
                ("XDG_RUNTIME_DIR", "docker.sock"),
                ("HOME", ".docker/run/docker.sock"),
                ("HOME", ".docker/desktop/docker.sock"),
                ("HOME", ".colima/default/docker.sock"),
                ("HOME", ".config/colima/default/docker.sock"),
            ];
            let within = |(base, rest)| Some(PathBuf::from(variable(base)?).join(rest));
            let own = own.into_iter().filter_map(within);
            // Beside a rootless daemon there is often the system's, which this user may not use.
            let is_open = |socket: &PathBuf| rustix::fs::access(socket, Access::WRITE_OK).is_ok();
            let found = [system.clone()].into_iter().chain(own).find(is_open);
            return Ok(Self::Unix(found.unwrap_or(system)));
        };
        let tunnel = |what: &str| {
            Err(Error::Unavailable(format!(
                "Outboard cannot reach Docker over {what}; forward the daemon's socket with `ssh -N \
                 -L /tmp/docker.sock:/var/run/docker.sock HOST` and set \
                 DOCKER_HOST=unix:///tmp/docker.sock"
            )))
        };
        let wants_tls = variable("DOCKER_TLS_VERIFY").or_else(|| variable("DOCKER_TLS")).is_some();
        match host.trim().split_once("://").unwrap_or(("tcp", host.trim())) {
            ("unix", path) if !path.is_empty() => Ok(Self::Unix(path.into())),
            ("ssh", _) => tunnel("SSH"),
            ("https", _) => tunnel("TLS"),
            ("tcp", _) if wants_tls => tunnel("TLS (DOCKER_TLS_VERIFY is set)"),
            ("tcp" | "http", address) if !address.is_empty() && !address.starts_with('/') => {
                let address = address.trim_end_matches('/');
                let has_port =
                    address.rsplit_once(':').is_some_and(|(_, port)| !port.ends_with(']'));
                Ok(Self::Tcp(if has_port { address.into() } else { format!("{address}:2375") }))
            }
            _ => Err(Error::Unavailable(format!(
                "DOCKER_HOST must look like unix:///var/run/docker.sock or tcp://host:2375, not {host:?}"
            ))),
        }
    }

    pub(super) async fn connect(&self) -> Result<Box<dyn Pipe>> {
        let connected: io::Result<Box<dyn Pipe>> = match self {
            Self::Unix(path) => UnixStream::connect(path).await.map(|it| Box::new(it) as _),
            Self::Tcp(address) => TcpStream::connect(address)
                .await
                .and_then(|it| it.set_nodelay(true).map(|()| Box::new(it) as _)),
        };
        connected.map_err(|error| {
            let fix = match error.kind() {
                io::ErrorKind::PermissionDenied => "add this user to the `docker` group",
                _ => "start Docker",
            };
            Error::Unavailable(format!(
                "no Docker daemon answers at {self} ({error}); {fix}, or set DOCKER_HOST to another"
            ))
        })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unix(path) => write!(f, "unix://{}", path.display()),
            Self::Tcp(address) => write!(f, "tcp://{address}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Endpoint;

    #[test]
    fn docker_host_is_read_as_dockers_own_client_reads_it() {
        let find = |host: &str, also_set: &str| {
            let variable = |name: &str| match name {
                "DOCKER_HOST" => Some(host.to_owned()),
                _ => (name == also_set).then(|| "1".to_owned()),
            };
            Endpoint::find(variable).map_or_else(|error| error.to_string(), |it| it.to_string())
        };
        assert_eq!(find("unix:///run/a b.sock", "DOCKER_TLS_VERIFY"), "unix:///run/a b.sock");
        assert_eq!(find("tcp://builder", ""), "tcp://builder:2375");
        assert_eq!(find("tcp://[::1]", ""), "tcp://[::1]:2375");
        assert_eq!(find("builder:4000/", ""), "tcp://builder:4000");
        assert!(find("tcp://builder:2376", "DOCKER_TLS_VERIFY").contains("over TLS"));
        assert!(find("ssh://me@builder", "").contains("ssh -N -L"));
        assert!(find("/var/run/docker.sock", "").contains("must look like"));
    }
}
