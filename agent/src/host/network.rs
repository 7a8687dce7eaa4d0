//! The machine's interfaces and addresses.

use std::net::{IpAddr, SocketAddr, UdpSocket};

use anyhow::{Context, Result};
use muster_shared::resources::AddressKind;
use serde::Deserialize;

use super::Host;

/// One address of one interface.
#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    pub interface: String,
    pub ip: IpAddr,
    pub prefix: u8,
    /// Whether it has a lifetime, as one from DHCP does.
    pub is_dynamic: bool,
}

#[derive(Deserialize)]
struct Link {
    #[serde(default)]
    ifname: String,
    #[serde(default)]
    addr_info: Vec<LinkAddress>,
}

#[derive(Deserialize)]
struct LinkAddress {
    local: Option<IpAddr>,
    prefixlen: Option<u8>,
    #[serde(default)]
    dynamic: bool,
}

/// Every address but those of loopback.
pub async fn addresses(host: &Host) -> Result<Vec<Address>> {
    parse(&host.run("ip", &["-json", "address"]).await?)
}

fn parse(json: &str) -> Result<Vec<Address>> {
    let links: Vec<Link> = serde_json::from_str(json).context("reading the output of `ip -json address`")?;
    let mut addresses = Vec::new();
    for link in links.into_iter().filter(|link| link.ifname != "lo") {
        for address in link.addr_info {
            if let LinkAddress { local: Some(ip), prefixlen: Some(prefix), dynamic } = address {
                addresses.push(Address { interface: link.ifname.clone(), ip, prefix, is_dynamic: dynamic });
            }
        }
    }
    Ok(addresses)
}

/// The address that packets to `peer` leave from. Connecting a UDP socket sends nothing.
pub fn source_towards(peer: SocketAddr) -> Option<IpAddr> {
    let socket = UdpSocket::bind(if peer.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).ok()?;
    socket.connect(peer).ok()?;
    Some(socket.local_addr().ok()?.ip())
}

pub fn is_private(ip: IpAddr) -> bool {
    AddressKind::of(ip) == AddressKind::Private
}

pub fn is_public_v4(ip: IpAddr) -> bool {
    matches!(ip, IpAddr::V4(v4) if !(is_private(ip) || v4.is_loopback() || v4.is_link_local()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_and_links_without_an_address_are_left_out() {
        let json = r#"[{"ifname": "lo", "addr_info": [{"local": "10.1.0.1", "prefixlen": 32}]}, {"ifname": "eth1"}, {},
            {"ifname": "ens10", "mtu": 1400, "addr_info": [{}, {"local": "10.1.0.1", "prefixlen": 32, "dynamic": true}]}]"#;
        let expected = Address { interface: "ens10".into(), ip: [10, 1, 0, 1].into(), prefix: 32, is_dynamic: true };
        assert_eq!(parse(json).unwrap(), [expected]);
    }

    #[test]
    fn the_range_of_carrier_nat_is_private() {
        assert!(is_private([100, 100, 1, 1].into()) && is_public_v4([100, 128, 0, 1].into()));
    }
}
