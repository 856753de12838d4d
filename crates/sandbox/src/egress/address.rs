//! Which addresses are on the public internet.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// The class of an address, which decides whether a sandbox may reach it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scope {
    Public,
    /// Loopback, a private network or this host.
    Private,
    /// Link-local (where clouds serve credentials), multicast, reserved and the like.
    Special,
}

const SPECIAL_V4: [([u8; 4], u32); 10] = [
    ([0, 0, 0, 0], 8),
    ([169, 254, 0, 0], 16),
    // Alibaba's and Azure's services for the host.
    ([100, 100, 100, 200], 32),
    ([168, 63, 129, 16], 32),
    ([192, 0, 0, 0], 24),
    ([192, 0, 2, 0], 24),
    ([192, 88, 99, 0], 24),
    ([198, 51, 100, 0], 24),
    ([203, 0, 113, 0], 24),
    ([224, 0, 0, 0], 3),
];

const PRIVATE_V4: [([u8; 4], u32); 6] = [
    ([10, 0, 0, 0], 8),
    ([100, 64, 0, 0], 10),
    ([127, 0, 0, 0], 8),
    ([172, 16, 0, 0], 12),
    ([192, 168, 0, 0], 16),
    ([198, 18, 0, 0], 15),
];

/// `own` lists the addresses of this host.
pub(super) fn scope(address: IpAddr, own: &[IpAddr]) -> Scope {
    let address = address.to_canonical();
    let scope = match address {
        IpAddr::V4(address) => scope_v4(address),
        IpAddr::V6(address) => scope_v6(address, own),
    };
    if scope == Scope::Public && own.contains(&address) { Scope::Private } else { scope }
}

fn scope_v4(address: Ipv4Addr) -> Scope {
    let holds = |&(network, bits): &([u8; 4], u32)| {
        (address.to_bits() ^ u32::from_be_bytes(network)) >> (32 - bits) == 0
    };
    if SPECIAL_V4.iter().any(holds) {
        Scope::Special
    } else if PRIVATE_V4.iter().any(holds) {
        Scope::Private
    } else {
        Scope::Public
    }
}

fn scope_v6(address: Ipv6Addr, own: &[IpAddr]) -> Scope {
    let carried = |high: u16, low: u16| {
        scope(Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)).into(), own)
    };
    match address.segments() {
        // NAT64 and 6to4 lead to the IPv4 address inside them.
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => carried(high, low),
        // Amazon's and Google's services for the host.
        [0xfd00, 0xec2, ..] | [0xfd20, 0xce, ..] => Scope::Special,
        [0, 0, 0, 0, 0, 0, 0, 1] | [0xfc00..=0xfdff, ..] => Scope::Private,
        // Teredo and other protocols' ranges, and documentation.
        [0x2001, 0..=0x1ff | 0xdb8, ..] | [0x3fff, 0..=0xfff, ..] => Scope::Special,
        [0x2000..=0x3fff, ..] => Scope::Public,
        _ => Scope::Special,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_addresses_on_the_internet_are_public_however_they_are_written() {
        let own = ["93.184.216.1".parse().unwrap(), "2606:4700::1".parse().unwrap()];
        for (expected, addresses) in [
            (
                Scope::Public,
                "93.184.216.34 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0 223.255.255.255",
            ),
            (
                Scope::Public,
                "2606:4700::2 ::ffff:93.184.216.34 64:ff9b::93.184.216.34 2001:4860::1",
            ),
            (
                Scope::Private,
                "127.0.0.1 127.255.0.9 10.1.2.3 172.16.0.0 172.31.255.255 192.168.1.1 100.64.0.1 198.19.0.1",
            ),
            (
                Scope::Private,
                "::1 fc00::1 fd12::1 ::ffff:127.0.0.1 64:ff9b::10.0.0.1 2002:c0a8:101::1",
            ),
            (Scope::Private, "93.184.216.1 ::ffff:93.184.216.1 64:ff9b::93.184.216.1 2606:4700::1"),
            (
                Scope::Special,
                "0.0.0.0 0.1.2.3 169.254.169.254 100.100.100.200 224.0.0.1 240.0.0.1 255.255.255.255",
            ),
            (
                Scope::Special,
                ":: ::127.0.0.1 fe80::1 fec0::1 ff02::1 fd00:ec2::254 2001::1 2001:db8::1 64:ff9b:1::1",
            ),
            (Scope::Special, "::ffff:169.254.169.254 64:ff9b::169.254.169.254 ::ffff:0:10.0.0.1"),
        ] {
            for address in addresses.split(' ') {
                assert_eq!(scope(address.parse().unwrap(), &own), expected, "{address}");
            }
        }
    }
}
