//! The address at which the other nodes of a cluster reach this one.

use std::net::{IpAddr, SocketAddr};

use axum::http::Uri;
use outboard::{Error, ErrorCode};

const EXAMPLE: &str = "http://10.0.0.5:7700";

/// The URL that was given, or else the one address at which this server listens.
pub(crate) fn choose(given: Option<&str>, listening: SocketAddr) -> Result<String, Error> {
    if let Some(url) = given {
        return authority_of(url).map(|authority| format!("http://{authority}")).ok_or_else(|| {
            unusable(format!("OUTBOARD_NODE_URL must be plain HTTP with no path, like {EXAMPLE}"))
        });
    }
    let interfaces = || if_addrs::get_if_addrs().into_iter().flatten().map(|found| found.ip());
    let ip = match listening.ip() {
        ip if ip.is_unspecified() => only_address(interfaces()),
        ip => Some(ip),
    };
    ip.map(|ip| format!("http://{}", SocketAddr::new(ip, listening.port()))).ok_or_else(|| {
        unusable(format!(
            "this machine has several addresses or none; set OUTBOARD_NODE_URL to the one at which \
             the other nodes reach this one, like {EXAMPLE}"
        ))
    })
}

/// The host and port of a node's URL.
pub(crate) fn authority_of(url: &str) -> Option<String> {
    let uri: Uri = url.trim().parse().ok()?;
    let is_plain = uri.scheme_str() == Some("http") && uri.path() == "/" && uri.query().is_none();
    let authority = uri.authority().filter(|it| is_plain && !it.as_str().contains('@'))?;
    let host = Some(authority.host()).filter(|host| !host.is_empty())?;
    // The parser takes any text for a port, and then reports none.
    let port = if authority.as_str() == host { 80 } else { authority.port_u16()? };
    Some(format!("{host}:{port}"))
}

fn only_address(all: impl Iterator<Item = IpAddr>) -> Option<IpAddr> {
    let mut external = all.filter(|ip| ip.is_ipv4() && !ip.is_loopback());
    external.next().filter(|_| external.next().is_none())
}

fn unusable(message: String) -> Error {
    Error::from_code(ErrorCode::NodeUrl, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_given_url_wins_and_must_be_plain_http() {
        let chosen = |given| choose(given, "127.0.0.1:9".parse().unwrap()).ok();
        assert_eq!(chosen(None).unwrap(), "http://127.0.0.1:9");
        assert_eq!(chosen(Some("HTTP://node-1/")).unwrap(), "http://node-1:80");
        assert_eq!(chosen(Some("http://[fd00::5]:7700")).unwrap(), "http://[fd00::5]:7700");
        for wrong in ["node:7700", "https://node", "http://node/v1", "http://a:b@node", "http://"] {
            assert_eq!(chosen(Some(wrong)), None, "{wrong}");
        }
    }

    #[test]
    fn a_mistyped_port_is_refused_and_not_taken_for_80() {
        for wrong in ["http://node:77000", "http://node:77OO", "http://node:", "http://:7700"] {
            assert_eq!(authority_of(wrong), None, "{wrong}");
        }
        assert_eq!(authority_of("http://[fd00::5]").unwrap(), "[fd00::5]:80");
    }

    #[test]
    fn an_address_is_guessed_only_if_there_is_just_one() {
        let guess = |all: &[&str]| only_address(all.iter().map(|ip| ip.parse().unwrap()));
        assert_eq!(guess(&["127.0.0.1", "fe80::1", "10.0.0.5"]), "10.0.0.5".parse().ok());
        assert_eq!(guess(&["10.0.0.5", "172.17.0.1"]), None);
        assert_eq!(guess(&["127.0.0.1"]), None);
    }
}
