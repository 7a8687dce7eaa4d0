//! What a machine is made of.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::hetzner::{Attachment, Server};
use crate::json::Json;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hardware {
    pub vendor: String,
    pub serial: String,
    /// `amd64` or `arm64`.
    pub arch: String,
    pub cores: u64,
    pub memory_kib: u64,
    pub disk_gb: u64,
    /// Set on a Hetzner Cloud server, where the CSI driver works.
    pub location: Option<String>,
}

impl Default for Hardware {
    /// A small machine that is not at Hetzner.
    fn default() -> Self {
        let (vendor, serial, arch) = ("LENOVO".to_owned(), "PF1ABCDE".to_owned(), "amd64".to_owned());
        Self { vendor, serial, arch, cores: 4, memory_kib: mem_total("", 8), disk_gb: 100, location: None }
    }
}

impl Hardware {
    /// Where the k3s stand-in finds this, under a machine's root.
    pub(crate) const FILE: &str = "sys/lab/hardware.json";

    /// For `MUSTER_CAPACITY`. Like a container, a lab machine would otherwise measure its host.
    pub(super) fn as_capacity(&self) -> String {
        format!("cpu={},memory={}Ki,ephemeral-storage={}G", self.cores, self.memory_kib, self.disk_gb)
    }

    pub fn of(server: &Server, server_type: &Value) -> Self {
        let number = |field: &str| server_type[field].as_f64().unwrap_or_default() as u64;
        Self {
            vendor: "Hetzner".to_owned(),
            serial: server.id.to_string(),
            arch: if server_type["architecture"] == "arm" { "arm64" } else { "amd64" }.to_owned(),
            cores: number("cores"),
            memory_kib: mem_total(server_type.name(), number("memory")),
            disk_gb: number("disk"),
            location: Some(server.location.name.to_owned()),
        }
    }
}

/// Linux sees less than is advertised. Types without a published measurement lose the same share
/// as those of their size that have one.
fn mem_total(server_type: &str, gib: u64) -> u64 {
    let kib = gib << 20;
    match (server_type, gib) {
        ("cx23", _) => 3_918_244,
        ("cx33", _) => 7_944_076,
        ("cx43", _) => 15_995_704,
        ("cpx22", _) => 3814 << 10,
        ("cpx32", _) => 7_938_240,
        (_, ..=4) => kib * 931 / 1000,
        (_, 5..=8) => kib * 946 / 1000,
        _ => kib * 953 / 1000,
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Interface {
    pub name: String,
    pub mtu: u32,
    pub mac: String,
    /// Each with its prefix length.
    pub addresses: Vec<(IpAddr, u8)>,
}

impl Interface {
    pub fn ethernet(name: &str, addresses: Vec<(IpAddr, u8)>) -> Self {
        Self { name: name.to_owned(), mtu: 1500, mac: "96:00:00:00:00:01".to_owned(), addresses }
    }

    pub(super) fn loopback() -> Self {
        let addresses = vec![([127, 0, 0, 1].into(), 8), (std::net::Ipv6Addr::LOCALHOST.into(), 128)];
        Self { name: "lo".to_owned(), mtu: 65536, mac: "00:00:00:00:00:00".to_owned(), addresses }
    }

    /// A server's public interface, if it has a public address, and one for each private network.
    pub(crate) fn all_of(server: &Server) -> Vec<Self> {
        let ipv6 = server.public_ipv6.as_ref().and_then(|prefix| Some((format!("{prefix}1").parse().ok()?, 64)));
        let public: Vec<_> = server.public_ipv4.map(|ip| (ip.into(), 32)).into_iter().chain(ipv6).collect();
        let public = (!public.is_empty()).then(|| Self::ethernet("eth0", public));
        let private = |(attachment, slot): (&Attachment, u8)| Self {
            name: format!("enp{slot}s0"),
            mtu: 1450,
            mac: attachment.mac_address(),
            addresses: vec![(attachment.ip.into(), 32)],
        };
        public.into_iter().chain(server.networks.iter().zip(7..).map(private)).collect()
    }

    /// As `ip -json address` shows it.
    pub(super) fn render(&self, index: usize) -> Value {
        let (kind, flag, state, scope) = match self.name.as_str() {
            "lo" => ("loopback", "LOOPBACK", "UNKNOWN", "host"),
            _ => ("ether", "BROADCAST", "UP", "global"),
        };
        let address = |(ip, prefix): &(IpAddr, u8)| {
            let family = if ip.is_ipv4() { "inet" } else { "inet6" };
            json!({"family": family, "local": ip, "prefixlen": prefix, "scope": scope, "valid_life_time": u32::MAX})
        };
        json!({
            "ifindex": index, "ifname": self.name, "flags": [flag, "UP", "LOWER_UP"], "mtu": self.mtu,
            "operstate": state, "group": "default", "link_type": kind, "address": self.mac,
            "addr_info": self.addresses.iter().map(address).collect::<Value>(),
        })
    }
}
