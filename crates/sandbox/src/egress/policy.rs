//! What the `network` setting lets through. Nothing here touches the network.

use std::fmt;

use outboard_guest::protocol::is_loopback;

use super::address::Scope;
use crate::{Error, Network};

pub(crate) use outboard_api::unstable::{Host, Rule};

/// The `network` setting, as the proxy sees it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Policy {
    Web,
    #[default]
    None,
    Allow(Vec<Rule>),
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
    pub(crate) fn of(network: &Network) -> Result<Self, Error> {
        Ok(match network {
            Network::Web => Self::Web,
            Network::Allow(hosts) => {
                let rules = hosts.iter().map(|host| host.parse());
                Self::Allow(rules.collect::<Result<_, _>>().map_err(Error::Invalid)?)
            }
            _ => Self::None,
        })
    }

    /// Decides before any look-up, so that a refused name never reaches a name server.
    pub(super) fn admit(&self, target: &Target) -> Result<Grant, String> {
        let why = match self {
            Self::None => "the sandbox's `network` setting is \"none\"",
            Self::Web if target.port != 25 => return Ok(Grant::Unnamed),
            Self::Web => {
                "mail needs its server named in `allow` in the sandbox's `network` setting"
            }
            Self::Allow(rules) => match rules.iter().filter_map(|it| Grant::of(it, target)).max() {
                Some(grant) => return Ok(grant),
                None => "it is not in `allow` in the sandbox's `network` setting",
            },
        };
        Err(format!("{target} is blocked: {why}"))
    }

    /// The ports of the entries in `allow` that commands would take for their own loopback. `None` is every port.
    pub(crate) fn loopback_ports(&self) -> Vec<Option<u16>> {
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
    pub(super) fn check(self, target: &Target, scope: Scope) -> Result<(), String> {
        let why = match (scope, self) {
            (Scope::Public, _) | (Scope::Private, Self::ByName) | (_, Self::ByAddress) => {
                return Ok(());
            }
            (Scope::Private, _) => "a private address, which must be named",
            (Scope::Special, _) => {
                "a link-local or reserved address, which must be given as a number"
            }
        };
        Err(format!(
            "{target} is blocked: it is {why} in `allow` in the sandbox's `network` setting"
        ))
    }
    /// What `rule` grants to `target`, if it matches.
    pub(super) fn of(rule: &Rule, target: &Target) -> Option<Grant> {
        match (&rule.host, &target.host) {
            _ if rule.port.is_some_and(|port| port != target.port) => None,
            (Host::Name(domain), Host::Name(name)) if rule.subdomains => {
                name.strip_suffix(domain.as_str())?.ends_with('.').then_some(Grant::Unnamed)
            }
            (Host::Name(_), host) => (rule.host == *host).then_some(Grant::ByName),
            (Host::Address(_), host) => (rule.host == *host).then_some(Grant::ByAddress),
        }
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
            [Scope::Public, Scope::Private, Scope::Special]
                .map(|scope| grant.check(&target("a.test", 1), scope).is_ok())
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
