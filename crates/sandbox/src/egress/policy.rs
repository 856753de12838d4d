//! What the `network` setting lets through. Nothing here touches the network.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use outboard_guest::protocol::is_loopback;

use super::address::Reach;

/// The `network` setting, as the proxy sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Policy {
    Web,
    None,
    Allow(Vec<Rule>),
}

/// One entry of `allow`: a host or `*.domain`, on one port or on all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Rule {
    host: Host,
    subdomains: bool,
    port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Host {
    /// In lower case, without a final dot.
    Name(String),
    Address(IpAddr),
}

/// Where a sandbox asks to go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Target {
    pub(super) host: Host,
    pub(super) port: u16,
}

/// How a target was let through, which decides the addresses that it may lead to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Grant {
    Unnamed,
    ByName,
    ByAddress,
}

impl Policy {
    /// Decides before any look-up, so that a refused name never reaches a name server.
    pub(super) fn admit(&self, target: &Target) -> Result<Grant, String> {
        match self {
            Self::None => Err(format!("{target} is blocked: the sandbox's `network` setting is \"none\"")),
            Self::Web if target.port == 25 => {
                Err(format!("{target} is blocked: mail needs its server named in `allow` in the sandbox's `network` setting"))
            }
            Self::Web => Ok(Grant::Unnamed),
            Self::Allow(rules) => rules
                .iter()
                .filter_map(|rule| rule.grant(target))
                .max()
                .ok_or_else(|| format!("{target} is blocked: it is not in `allow` in the sandbox's `network` setting")),
        }
    }

    pub(super) fn loopback_ports(&self) -> Vec<Option<u16>> {
        // A listener cannot tell which of many names was meant.
        self.loopback_rules().map(|rule| rule.port.filter(|_| !rule.subdomains)).collect()
    }

    /// Where a connection to this port of the sandbox's loopback leads.
    pub(super) fn loopback_target(&self, port: u16) -> Option<Target> {
        let rule =
            self.loopback_rules().find(|rule| rule.port == Some(port) && !rule.subdomains)?;
        Some(Target { host: rule.host.clone(), port })
    }

    fn loopback_rules(&self) -> impl Iterator<Item = &Rule> {
        let rules = if let Self::Allow(rules) = self { &rules[..] } else { &[] };
        rules.iter().filter(|rule| match &rule.host {
            Host::Name(name) => is_loopback(name),
            Host::Address(address) => is_loopback(&address.to_string()),
        })
    }
}

impl Grant {
    pub(super) fn check(self, target: &Target, reach: Reach) -> Result<(), String> {
        match (reach, self) {
            (Reach::Public, _) | (Reach::Private, Self::ByName) | (_, Self::ByAddress) => Ok(()),
            (Reach::Private, _) => Err(format!(
                "{target} is blocked: it is a private address, which must be named in `allow` in the sandbox's `network` setting"
            )),
            (Reach::Special, _) => Err(format!(
                "{target} is blocked: it is a link-local or reserved address, which must be given as a number in `allow` \
                 in the sandbox's `network` setting"
            )),
        }
    }
}

impl Rule {
    pub(super) fn grant(&self, target: &Target) -> Option<Grant> {
        match (&self.host, &target.host) {
            _ if self.port.is_some_and(|port| port != target.port) => None,
            (Host::Name(domain), Host::Name(name)) if self.subdomains => {
                name.strip_suffix(domain.as_str())?.ends_with('.').then_some(Grant::Unnamed)
            }
            (Host::Name(_), host) => (self.host == *host).then_some(Grant::ByName),
            (Host::Address(_), host) => (self.host == *host).then_some(Grant::ByAddress),
        }
    }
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
            let (subdomains, host) =
                (host.starts_with("*."), Host::parse(host.strip_prefix("*.").unwrap_or(host))?);
            (!subdomains || matches!(host, Host::Name(_))).then_some(Self {
                host,
                subdomains,
                port,
            })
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
    pub(super) fn parse(text: &str) -> Option<Self> {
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

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            Host::Name(name) => write!(formatter, "{name}:{}", self.port),
            Host::Address(address) => std::net::SocketAddr::new(*address, self.port).fmt(formatter),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn target(host: &str, port: u16) -> Target {
        Target { host: Host::parse(host).unwrap(), port }
    }

    #[test]
    fn allow_matches_names_wildcards_addresses_and_ports() {
        let rules = [
            "Example.com",
            "*.github.com",
            "db.internal:8080",
            "10.0.0.5",
            "[fd00::1]:80",
            "fd00::2",
        ];
        let policy = Policy::Allow(rules.map(|rule| rule.parse().unwrap()).into());
        for (host, port, expected) in [
            ("EXAMPLE.com.", 8443, Some(Grant::ByName)),
            ("www.example.com", 443, None),
            ("a.b.github.com", 443, Some(Grant::Unnamed)),
            ("github.com", 443, None),
            ("notgithub.com", 443, None),
            ("db.internal", 8080, Some(Grant::ByName)),
            ("db.internal", 80, None),
            ("[::ffff:10.0.0.5]", 1, Some(Grant::ByAddress)),
            ("[fd00::1]", 80, Some(Grant::ByAddress)),
            ("[fd00::1]", 81, None),
            ("[fd00::2]", 81, Some(Grant::ByAddress)),
        ] {
            assert_eq!(policy.admit(&target(host, port)).ok(), expected, "{host}:{port}");
        }
    }

    #[test]
    fn a_private_address_needs_its_name_and_a_special_one_its_number() {
        let allowed = |grant: Grant| {
            [Reach::Public, Reach::Private, Reach::Special]
                .map(|reach| grant.check(&target("a.test", 1), reach).is_ok())
        };
        assert_eq!(allowed(Grant::Unnamed), [true, false, false]);
        assert_eq!(allowed(Grant::ByName), [true, true, false]);
        assert_eq!(allowed(Grant::ByAddress), [true, true, true]);
        assert_eq!(Policy::Web.admit(&target("a.test", 443)), Ok(Grant::Unnamed));
        assert!(Policy::Web.admit(&target("a.test", 25)).is_err());
    }

    #[test]
    fn what_is_not_a_host_is_refused() {
        for text in [
            "",
            "*",
            "https://a.com",
            "a.com/x",
            "a.com:0",
            "a.com:x",
            "a.*.com",
            "*.10.0.0.1",
            "0x7f.1",
            "2130706433",
            "10.0.0.0/8",
        ] {
            assert!(text.parse::<Rule>().unwrap_err().contains("`allow`"), "{text}");
        }
    }
}
