//! The hosts that a network's `allow` list names.

use std::net::IpAddr;
use std::str::FromStr;

/// One entry of `allow`: a host or `*.domain`, on one port or on all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    /// The host, or the domain after `*.`.
    pub host: Host,
    /// Whether it is written with `*.`.
    pub subdomains: bool,
    /// `None` for every port.
    pub port: Option<u16>,
}

/// A name or an address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Host {
    /// In lower case, without a final dot.
    Name(String),
    /// In its canonical form.
    Address(IpAddr),
}

impl FromStr for Rule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = |text: &str| {
            let (host, port) = match text.rsplit_once(':') {
                Some((host, port)) if !host.contains(':') || host.ends_with(']') => {
                    (host, Some(port.parse().ok().filter(|port| *port != 0)?))
                }
                _ => (text, None),
            };
            let subdomains = host.starts_with("*.");
            let host = Host::parse(host.strip_prefix("*.").unwrap_or(host))?;
            let is_valid = !subdomains || matches!(host, Host::Name(_));
            is_valid.then_some(Self { host, subdomains, port })
        };
        parse(text.trim()).ok_or_else(|| {
            format!(
                "{text:?} in `allow` is not a host; write it like \"example.com\", \"*.example.com\", \
                 \"db.internal:8080\" or \"[fd00::1]:8080\", with no scheme or path"
            )
        })
    }
}

impl Host {
    /// `None` if `text` is neither. An IPv6 address may be in brackets.
    pub fn parse(text: &str) -> Option<Self> {
        let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
        if let Ok(address) = bare.parse::<IpAddr>() {
            return Some(Self::Address(address.to_canonical()));
        }
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        let is_label = |label: &str| {
            (1..=63).contains(&label.len())
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        // Resolvers read `2130706433` and `0x7f.1` as addresses.
        let is_number = |label: &str| {
            label.starts_with("0x") || label.bytes().all(|byte| byte.is_ascii_digit())
        };
        let is_name =
            name.len() <= 253 && name.split('.').all(is_label) && !name.split('.').all(is_number);
        is_name.then_some(Self::Name(name))
    }
}
