//! The drop-in with which k3s registers this machine's Node.

use std::net::IpAddr;

use anyhow::Result;
use muster_shared::{
    keys,
    resources::{CloudController, MachineSpec, NodeSettings, Taint},
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Config;
use crate::{
    agent::{Agent, TICKET},
    journal,
};

/// Keeps Hetzner's volume driver off a machine to which no volume can be attached.
const NOT_A_CLOUD_SERVER: &str = "instance.hetzner.cloud/is-root-server";

/// What was decided at the join, and holds for as long as the Node exists. It is stored in the journal.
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
    (!texts.is_empty()).then(|| texts.join(","))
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

    /// Returns the text that it wrote.
    pub fn write(&self, agent: &Agent, spec: &MachineSpec) -> Result<String> {
        let mut config = self.config(agent, spec);
        if super::other_config(&agent.host)?.contains_key("with-node-id") {
            // The Node must have its Machine's name.
            config.insert("with-node-id".into(), false.into());
        }
        let text = super::to_yaml(&config);
        journal::place(&agent.host, super::DROP_IN, text.as_bytes(), 0o644)?;
        Ok(text)
    }

    /// Lists end in `+`, which adds to those of the machine's own files.
    fn config(&self, agent: &Agent, spec: &MachineSpec) -> Config {
        let own = NodeSettings::default().with(&agent.settings.labels, &agent.settings.taints);
        let NodeSettings { mut labels, taints, .. } =
            own.with(&spec.node.labels, &spec.node.startup_taints).with(&Default::default(), &spec.node.taints);
        labels.insert(keys::POOL.into(), spec.pool.clone());
        if keys::cloud_server(&self.provider_id).is_none() {
            labels.entry(NOT_A_CLOUD_SERVER.into()).or_insert("true".into());
        }
        // Cloud controllers copy the deprecated labels over the stable ones.
        for (stable, beta) in keys::BETA_TWINS {
            if let Some(value) = labels.get(stable).cloned() {
                labels.insert(beta.into(), value);
            }
        }
        labels.retain(|key, _| keys::kubelet_may_set(key));
        let labels: Vec<_> = labels.iter().map(|(key, value)| format!("{key}={value}")).collect();

        let reserved = spec.node.reserved;
        let mut kubelet = vec![
            format!("provider-id={}", self.provider_id),
            format!("system-reserved=cpu={},memory={}", reserved.cpu, reserved.memory),
        ];
        kubelet.extend(self.awaits_cloud_controller.then(|| "cloud-provider=external".into()));

        let network = self.network.as_ref();
        let entries = [
            ("server", Some(json!(crate::servers::for_k3s(agent)))),
            ("token-file", Some(json!(TICKET))),
            ("node-name", Some(json!(agent.name))),
            ("node-label+", Some(json!(labels))),
            ("node-taint+", (!taints.is_empty()).then(|| taints.iter().map(Taint::to_string).collect())),
            ("kubelet-arg+", Some(json!(kubelet))),
            ("node-ip", network.and_then(|network| Some(json!(network.node_ip()?)))),
            ("flannel-iface", network.map(|network| json!(network.interface))),
            ("node-external-ip", network.and_then(|network| Some(json!(network.node_external_ip()?)))),
        ];
        entries.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{host::Host, settings::parse_yaml};

    fn spec(controller: &str) -> MachineSpec {
        let node = json!({
            "labels": {"team": "web", "node-role.kubernetes.io/db": "true", keys::ZONE: "fsn1-dc14"},
            "taints": [{"key": "team", "value": "web", "effect": "NoSchedule"}],
            "startupTaints": [{"key": "cni", "effect": "NoExecute"}, {"key": "team", "effect": "NoSchedule"}],
        });
        serde_json::from_value(json!({"pool": "web", "cloudController": controller, "node": node})).unwrap()
    }

    #[test]
    fn the_pool_wins_over_the_machine_and_reserved_labels_are_left_to_the_scaler() {
        let own = "server: https://k3s\nname: w1\nlabels: {team: mine, rack: a}\ntaints: ['gpu:NoSchedule']";
        let agent = Agent::new(Host::new("/nowhere".into()), parse_yaml(own).unwrap()).unwrap();
        let config =
            Registration::new(&spec("Hetzner"), "hcloud://7".into(), None, false).config(&agent, &spec("None"));
        let labels = [
            "failure-domain.beta.kubernetes.io/zone=fsn1-dc14",
            "muster.k3s/pool=web",
            "rack=a",
            "team=web",
            "topology.kubernetes.io/zone=fsn1-dc14",
        ];
        assert_eq!(config["node-label+"], json!(labels));
        assert_eq!(config["node-taint+"], json!(["gpu:NoSchedule", "cni:NoExecute", "team=web:NoSchedule"]));
        let kubelet = ["provider-id=hcloud://7", "system-reserved=cpu=100m,memory=256Mi", "cloud-provider=external"];
        assert_eq!(config["kubelet-arg+"], json!(kubelet));
    }

    #[test]
    fn a_node_waits_only_for_a_cloud_controller_that_will_come() {
        for (controller, id, overlay) in [
            ("Embedded", "hcloud://7", false),
            ("None", "hcloud://7", false),
            ("Hetzner", "muster://abc", false),
            ("Hetzner", "hrobot://7", false),
            ("Hetzner", "hcloud://7", true),
        ] {
            let registration = Registration::new(&spec(controller), id.into(), None, overlay);
            assert!(!registration.awaits_cloud_controller, "{controller} {id} {overlay}");
        }
    }
}
