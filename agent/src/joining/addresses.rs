//! Which of the machine's addresses k3s is given.

use std::net::IpAddr;

use anyhow::{Result, anyhow};
use muster_shared::resources::{AddressKind, NodeAddresses};

use crate::{
    cluster::supervisor::Families,
    error::Refusal,
    host::network::{Address, is_public_v4},
    registration::Network,
};

/// For a Machine that does not say, such as one that an older scaler wrote.
pub const ON_PRIVATE_NETWORK: NodeAddresses = NodeAddresses {
    node_ip: Some(AddressKind::Private),
    flannel_interface: Some(AddressKind::Private),
    external_ip: Some(true),
};

/// The addresses that the scaler chose for a server, found among its own.
pub fn of_server(
    wanted: NodeAddresses,
    private: Option<&Address>,
    addresses: &[Address],
    families: Families,
) -> Result<Network> {
    // The Primary IP comes by DHCP. A Floating IP is set by hand, often on every node, and may be listed first.
    let mut public = addresses.iter().filter(|address| is_public_v4(address.ip));
    let public_ipv4 = public.clone().find(|address| address.is_dynamic).or_else(|| public.next());
    let ipv6 = if families == Families::Ipv4 { None } else { Some(ipv6_address(addresses)?) };
    let find = |kind: Option<AddressKind>| {
        let kind = kind.unwrap_or(if private.is_some() { AddressKind::Private } else { AddressKind::Public });
        let found = match kind {
            _ if families == Families::Ipv6 => ipv6,
            AddressKind::Private => private,
            AddressKind::Public => public_ipv4,
        };
        found.ok_or_else(|| {
            anyhow!("the node is to use its {} address, and has none: check the pool's hetzner section", kind.as_str())
        })
    };
    let node = find(wanted.node_ip)?;
    let flannel = find(wanted.flannel_interface)?;

    let ipv6 = ipv6.map(|address| address.ip);
    let (address, second_address) = families.in_order(Some(node.ip), ipv6);
    let (external_address, second_external_address) = match wanted.external_ip {
        Some(true) => families.in_order(public_ipv4.map(|address| address.ip), ipv6),
        _ => (None, None),
    };
    Ok(Network {
        interface: flannel.interface.clone(),
        interface_address: Some(flannel.ip).filter(|ip| Some(*ip) != address),
        address,
        second_address,
        external_address,
        second_external_address,
    })
}

/// For a machine that reaches the servers from `shared`, an address in a private network.
pub fn of_joined(shared: Option<&Address>, addresses: &[Address], families: Families) -> Result<Option<Network>> {
    let ipv6 = if families == Families::Ipv4 { None } else { Some(ipv6_address(addresses)?) };
    let Some(shared) = shared else { return Ok(None) };
    let mut network = Network { interface: shared.interface.clone(), ..Network::default() };
    // k3s takes the interface's addresses by itself, and so follows DHCP. But a private interface may lack IPv6.
    let has_both = addresses.iter().any(|other| other.interface == shared.interface && is_usable_ipv6(other.ip));
    if let Some(ipv6) = ipv6
        && !has_both
    {
        let (first, second) = families.in_order(Some(shared.ip), Some(ipv6.ip));
        network.address = first;
        network.second_address = second;
        network.interface_address = Some(shared.ip);
    }
    Ok(Some(network))
}

fn is_usable_ipv6(ip: IpAddr) -> bool {
    matches!(ip, IpAddr::V6(ip) if !ip.is_unicast_link_local() && !ip.is_loopback())
}

fn ipv6_address(addresses: &[Address]) -> Result<&Address> {
    let refusal = "the cluster's pods have IPv6, and k3s exits on a machine that has no such address: give it one";
    addresses.iter().find(|address| is_usable_ipv6(address.ip)).ok_or_else(|| Refusal(refusal.into()).into())
}

#[cfg(test)]
mod tests {
    use AddressKind::{Private, Public};

    use super::*;

    fn server() -> Vec<Address> {
        let all = [("eth0", "fe80::1"), ("eth0", "203.0.113.7"), ("eth0", "2001:db8::1"), ("enp7s0", "10.0.0.7")];
        all.map(|(interface, ip)| Address {
            interface: interface.into(),
            ip: ip.parse().unwrap(),
            prefix: 32,
            is_dynamic: true,
        })
        .into()
    }

    /// node-ip, flannel-iface and node-external-ip.
    fn given(node_ip: AddressKind, flannel: AddressKind, external: bool, families: Families) -> [String; 3] {
        let wanted =
            NodeAddresses { node_ip: Some(node_ip), flannel_interface: Some(flannel), external_ip: Some(external) };
        let network = of_server(wanted, server().last(), &server(), families).unwrap();
        [network.node_ip(), Some(network.interface.clone()), network.node_external_ip()].map(Option::unwrap_or_default)
    }

    #[test]
    fn each_address_follows_the_machine() {
        assert_eq!(given(Public, Public, false, Families::Ipv4), ["203.0.113.7", "eth0", ""]);
        assert_eq!(given(Private, Public, false, Families::Ipv4), ["10.0.0.7", "eth0", ""]);
        assert_eq!(given(Private, Private, true, Families::Ipv4), ["10.0.0.7", "enp7s0", "203.0.113.7"]);
    }

    #[test]
    fn a_floating_ip_is_not_taken_for_the_servers_own() {
        let floating =
            Address { interface: "eth0".into(), ip: [198, 51, 100, 1].into(), prefix: 32, is_dynamic: false };
        let addresses = [vec![floating], server()].concat();
        let network = of_server(ON_PRIVATE_NETWORK, addresses.last(), &addresses, Families::Ipv4).unwrap();
        assert_eq!(network.node_external_ip().unwrap(), "203.0.113.7");
    }

    #[test]
    fn the_families_are_those_of_the_pods_in_their_order() {
        let both = ["10.0.0.7,2001:db8::1", "enp7s0", "203.0.113.7,2001:db8::1"];
        assert_eq!(given(Private, Private, true, Families::Ipv4First), both);
        assert_eq!(given(Public, Public, false, Families::Ipv6First), ["2001:db8::1,203.0.113.7", "eth0", ""]);
        assert_eq!(given(Public, Public, true, Families::Ipv6), ["2001:db8::1", "eth0", "2001:db8::1"]);
    }

    #[test]
    fn a_joined_machine_gets_its_ipv6_address_from_another_interface_or_is_refused() {
        let mut addresses = server();
        let network = of_joined(addresses.last(), &addresses, Families::Ipv4First).unwrap().unwrap();
        assert_eq!(network.node_ip().unwrap(), "10.0.0.7,2001:db8::1");
        assert_eq!(of_joined(addresses.last(), &addresses, Families::Ipv4).unwrap().unwrap().node_ip(), None);
        addresses.remove(2);
        assert!(of_joined(None, &addresses, Families::Ipv4First).unwrap_err().is::<Refusal>());
    }
}
