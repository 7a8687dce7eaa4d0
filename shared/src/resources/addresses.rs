use std::net::{IpAddr, Ipv4Addr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Which of a server's addresses its node uses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NodeAddresses {
    /// Whether k3s's node-ip is the Private or the Public address.
    #[serde(rename = "nodeIP", skip_serializing_if = "Option::is_none")]
    pub node_ip: Option<AddressKind>,
    /// Whether flannel runs on the Private or the Public interface.
    #[serde(rename = "flannelInterface", skip_serializing_if = "Option::is_none")]
    pub flannel_interface: Option<AddressKind>,
    /// Whether the public address is also k3s's node-external-ip.
    #[serde(rename = "externalIP", skip_serializing_if = "Option::is_none")]
    pub external_ip: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum AddressKind {
    Private,
    Public,
}

impl AddressKind {
    /// Private is RFC 1918, and the range that carrier NAT and Tailscale use. Hetzner's networks have no IPv6.
    pub fn of(ip: IpAddr) -> Self {
        let is_shared = |ip: Ipv4Addr| matches!(ip.octets(), [100, 64..=127, ..]);
        match ip {
            IpAddr::V4(ip) if ip.is_private() || is_shared(ip) => Self::Private,
            _ => Self::Public,
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Private => "private",
            Self::Public => "public",
        }
    }
}
