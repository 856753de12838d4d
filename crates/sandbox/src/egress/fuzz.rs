//! What the proxy reads and decides. Nothing here looks up a name or opens a socket.

use std::net::{IpAddr, Ipv6Addr};

use http::{Request, header};
use outboard_fuzz::{Target as Fuzz, fields};

use super::address::{Scope, scope};
use super::policy::{Grant, Host, Policy, Rule, Target};
use super::proxy::{readdress, target};

/// Where another parser, such as that of the backend's own proxy, would go.
fn read_by_another(url: &str) -> Option<Target> {
    let url = url::Url::parse(url).ok()?;
    let host = match url.host()? {
        url::Host::Domain(name) => Host::Name(name.strip_suffix('.').unwrap_or(name).into()),
        url::Host::Ipv4(address) => Host::Address(address.into()),
        url::Host::Ipv6(address) => Host::Address(address.to_canonical()),
    };
    Some(Target { host, port: url.port_or_known_default()? })
}

#[test]
fn the_target_that_is_checked_is_the_one_asked_for_and_passed_on() {
    let seeds = [
        "GET|http://Www.A.test.:8080//b.test/c?d#e|close, host",
        "POST|http://a.test:1@192.0.2.1:80?a|content-length",
        "CONNECT|[::ffff:192.0.2.1]:443|",
        "GET|http://[2001:db8::1]:65535/|",
        "CONNECT|0x7f.1.test:25|",
    ];
    Fuzz::new(seeds).rounds(4000).run(|input| {
        let [method, uri, connection] = fields(input);
        let request = Request::builder().method(method).uri(uri).header(header::HOST, "b.test");
        let request = request.header(header::CONNECTION, connection);
        let Ok(request) = request.header(header::PROXY_AUTHORIZATION, "a").body(()) else { return };
        let Ok(checked) = target(&request) else { return };

        let authority = request.uri().authority().unwrap().as_str();
        let asked = authority.rsplit('@').next().unwrap();
        let port = asked.rsplit(']').next().unwrap().split_once(':').map_or("", |(_, port)| port);
        assert_eq!(if port.is_empty() { Ok(80) } else { port.parse() }, Ok(checked.port));
        for written in [asked, &checked.to_string()] {
            let other = read_by_another(&format!("http://{written}/"));
            assert!(other.is_none_or(|other| other == checked), "{written} is not {checked}");
        }

        for is_for_proxy in [false, true] {
            let mut outbound = request.clone();
            readdress(&mut outbound, &checked, is_for_proxy).unwrap();
            let hosts: Vec<_> = outbound.headers().get_all(header::HOST).iter().collect();
            let [host] = hosts[..] else { panic!("{hosts:?}") };
            let host = host.to_str().unwrap();
            assert_eq!(
                target(&Request::get(format!("http://{host}")).body(()).unwrap()).ok(),
                Some(checked.clone())
            );
            assert_eq!(
                outbound.uri().authority().map(|it| it.as_str()),
                is_for_proxy.then_some(host)
            );
            assert!(outbound.uri().path().starts_with('/'));
            assert!(!outbound.headers().contains_key(header::PROXY_AUTHORIZATION));
        }
    });
}

#[test]
fn a_rule_admits_only_what_it_spells() {
    let seeds = [
        "*.a.test|b.a.test",
        "A.test.:443|a.TEST",
        "192.0.2.1|[::ffff:c000:201]",
        "[2001:db8::1]:443|2001:db8:0::1",
        "*.a.test:443|ba.test",
    ];
    Fuzz::new(seeds).rounds(4000).run(|input| {
        let [rule, host] = fields(input).map(String::from_utf8_lossy);
        let Some(host) = Host::parse(&host) else { return };
        let target = Target { host, port: 443 };
        let admit = |rule: Rule| Policy::Allow(vec![rule]).admit(&target);
        assert!(admit(target.to_string().parse().unwrap()).is_ok_and(|it| it != Grant::Unnamed));

        let Some(grant) = rule.parse().ok().and_then(|rule| admit(rule).ok()) else { return };
        let rule = rule.trim().to_ascii_lowercase();
        let spelt = rule.split(':').next().unwrap().trim_end_matches('.');
        match (&target.host, grant) {
            (Host::Name(name), Grant::Unnamed) => {
                assert!(spelt.starts_with("*.") && name.ends_with(&spelt[1..]));
            }
            (Host::Name(name), _) => assert_eq!((&name[..], grant), (spelt, Grant::ByName)),
            (Host::Address(_), _) => assert!(grant == Grant::ByAddress && !rule.contains('*')),
        }
    });
}

#[test]
fn an_address_is_judged_alike_in_every_form_that_leads_to_it() {
    Fuzz::new([[127, 0, 0, 1], [172, 31, 0, 1], [192, 0, 2, 1], [192, 168, 0, 1]]).run(|input| {
        let Some(&octets) = input.first_chunk::<4>() else { return };
        let address = std::net::Ipv4Addr::from(octets);
        let is_inside = address.is_private() || address.is_loopback() || address.is_link_local();
        let is_no_host = address.is_multicast() || address.is_broadcast() || octets[0] == 0;
        let bits = u128::from(address.to_bits());
        let forms = [0xffff << 32 | bits, 0x64_ff9b << 96 | bits, 0x2002 << 112 | bits << 80 | 1];
        for own in [&[][..], &[IpAddr::from(address)]] {
            let verdict = scope(address.into(), own);
            assert!(verdict != Scope::Public || !is_inside && !is_no_host && own.is_empty());
            assert_eq!(forms.map(|it| scope(Ipv6Addr::from_bits(it).into(), own)), [verdict; 3]);
        }
    });
}
