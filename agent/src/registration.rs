//! What was decided about the Node at the join.

use std::net::IpAddr;

use muster_shared::{
    keys,
    resources::{CloudController, MachineSpec},
};
use serde::{Deserialize, Serialize};

/// Holds for as long as the Node exists, and is part of the stored state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Registration {
    #[serde(rename = "providerID")]
    pub provider_id: String,
    /// Whether the Node waits, tainted, for Hetzner's cloud controller.
    pub awaits_cloud_controller: bool,
    /// Absent where k3s, the profile or the machine's own configuration chooses.
    pub network: Option<Network>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Network {
    /// flannel's.
    pub interface: String,
    /// The address by which that interface is known, if not `address`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub interface_address: Option<IpAddr>,
    /// Absent where DHCP may change it. k3s then takes the interface's.
    #[serde(default)]
    pub address: Option<IpAddr>,
    #[serde(default)]
    pub external_address: Option<IpAddr>,
    /// Of the other family, in a dual-stack cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub second_address: Option<IpAddr>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub second_external_address: Option<IpAddr>,
}

impl Network {
    pub fn node_ip(&self) -> Option<String> {
        with_commas([self.address, self.second_address])
    }

    pub fn node_external_ip(&self) -> Option<String> {
        with_commas([self.external_address, self.second_external_address])
    }
}

fn with_commas(addresses: [Option<IpAddr>; 2]) -> Option<String> {
    let texts: Vec<_> = addresses.iter().flatten().map(IpAddr::to_string).collect();
    if texts.is_empty() { None } else { Some(texts.join(",")) }
}

impl Registration {
    /// `overlay` says that somebody else chose the node's address.
    pub fn new(spec: &MachineSpec, provider_id: String, network: Option<Network>, overlay: bool) -> Self {
        // That controller never lifts its taint from a foreign Node, or from one with an address that it does not know.
        // k3s passes the flag itself for its embedded one.
        let awaits_cloud_controller = spec.cloud_controller == Some(CloudController::Hetzner)
            && keys::cloud_server(&provider_id).is_some()
            && !overlay;
        Self { provider_id, awaits_cloud_controller, network }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_waits_only_for_a_cloud_controller_that_will_come() {
        for (controller, id, overlay) in [
            (CloudController::Embedded, "hcloud://7", false),
            (CloudController::None, "hcloud://7", false),
            (CloudController::Hetzner, "muster://abc", false),
            (CloudController::Hetzner, "hrobot://7", false),
            (CloudController::Hetzner, "hcloud://7", true),
        ] {
            let spec = MachineSpec { cloud_controller: Some(controller), ..MachineSpec::default() };
            let registration = Registration::new(&spec, id.into(), None, overlay);
            assert!(!registration.awaits_cloud_controller, "{controller:?} {id} {overlay}");
        }
    }
}
