//! The drop-in with which k3s registers this machine's Node.

use anyhow::Result;
use muster_shared::{
    keys,
    resources::{Labels, MachineSpec, NodeSettings, Reserved, Taint, TaintEffect},
};
use serde_json::json;

use crate::{
    agent::{Agent, TICKET},
    cluster::servers,
    host::Host,
    k3s::{self, Config},
    managed_files,
    registration::{Network, Registration},
    state::State,
};

/// Keeps Hetzner's volume driver off a machine to which no volume can be attached.
const NOT_A_CLOUD_SERVER: &str = "instance.hetzner.cloud/is-root-server";

/// The lists in k3s's other files, to which the drop-in adds.
#[derive(Default)]
struct OtherFiles {
    taints: Vec<Taint>,
    kubelet_args: Vec<String>,
}

impl OtherFiles {
    fn read(host: &Host) -> Result<Self> {
        let taints = k3s::other_list(host, "node-taint")?.join(",");
        Ok(Self {
            taints: taints.split(',').filter_map(|taint| taint.parse().ok()).collect(),
            kubelet_args: k3s::other_list(host, "kubelet-arg")?,
        })
    }
}

/// Returns the text that it wrote.
pub fn write(agent: &Agent, registration: &Registration, spec: &MachineSpec) -> Result<String> {
    let mut spec = spec.clone();
    if !State::load(&agent.host)?.ready_when.is_empty() {
        // The agent sets this, and not the scaler, so that an agent which knows no `readyWhen` is not held for good.
        spec.node.startup_taints.push(Taint {
            key: keys::UNCHECKED.into(),
            value: String::new(),
            effect: TaintEffect::NoSchedule,
        });
    }
    let mut config = config(agent, registration, &spec, &OtherFiles::read(&agent.host)?);
    if k3s::other_config(&agent.host)?.contains_key("with-node-id") {
        // The Node must have its Machine's name.
        config.insert("with-node-id".into(), false.into());
    }
    let text = k3s::to_yaml(&config);
    managed_files::write(&agent.host, k3s::DROP_IN, text.as_bytes(), 0o644)?;
    Ok(text)
}

/// Lists end in `+`, which adds to those of the machine's own files.
fn config(agent: &Agent, registration: &Registration, spec: &MachineSpec, others: &OtherFiles) -> Config {
    // Later ones win.
    let mut node = NodeSettings::default()
        .with(&agent.settings.labels, &agent.settings.taints)
        .with(&spec.node.labels, &spec.node.startup_taints)
        .with(&Labels::new(), &spec.node.taints);
    // k3s exits if two have the same key and effect. The scaler corrects the value once there is a Node.
    node.taints.retain(|taint| !others.taints.iter().any(|other| other.same_slot(taint)));

    let mut config = Config::new();
    config.insert("server".into(), json!(servers::for_k3s(agent)));
    config.insert("token-file".into(), json!(TICKET));
    config.insert("node-name".into(), json!(agent.name));
    config.insert("node-label+".into(), json!(node_labels(node.labels, registration, &spec.pool)));
    config.insert("kubelet-arg+".into(), json!(kubelet_args(registration, spec.node.reserved, others)));
    if !node.taints.is_empty() {
        config.insert("node-taint+".into(), node.taints.iter().map(Taint::to_string).collect());
    }
    if let Some(network) = &registration.network {
        config.insert("flannel-iface".into(), json!(network.interface));
        if let Some(addresses) = network.node_ip() {
            config.insert("node-ip".into(), json!(addresses));
        }
        if let Some(addresses) = network.node_external_ip() {
            config.insert("node-external-ip".into(), json!(addresses));
        }
    }
    config
}

fn node_labels(mut labels: Labels, registration: &Registration, pool: &str) -> Vec<String> {
    labels.insert(keys::POOL.into(), pool.into());
    if keys::cloud_server(&registration.provider_id).is_none() {
        labels.entry(NOT_A_CLOUD_SERVER.into()).or_insert("true".into());
    }
    // Cloud controllers copy the deprecated labels over the stable ones.
    for (stable, beta) in keys::BETA_TWINS {
        if let Some(value) = labels.get(stable).cloned() {
            labels.insert(beta.into(), value);
        }
    }
    // A pool's host name would make all of its nodes one to anti-affinity.
    labels.retain(|key, _| keys::kubelet_may_set(key) && key != keys::HOSTNAME);
    labels.iter().map(|(key, value)| format!("{key}={value}")).collect()
}

fn kubelet_args(registration: &Registration, reserved: Reserved, others: &OtherFiles) -> Vec<String> {
    let provider_id = format!("provider-id={}", registration.provider_id);
    let mut arguments =
        vec![provider_id.clone(), format!("system-reserved=cpu={},memory={}", reserved.cpu, reserved.memory)];
    let has_own_addresses = others.kubelet_args.iter().any(|it| it.trim_start_matches('-').starts_with("node-ip="));
    let has_two_addresses = |network: &&Network| network.second_address.is_some() && !has_own_addresses;
    if registration.awaits_cloud_controller {
        arguments.push("cloud-provider=external".into());
    } else if let Some(network) = registration.network.as_ref().filter(has_two_addresses) {
        // Without its own cloud controller, k3s tells the kubelet neither of two addresses.
        arguments.extend(network.node_ip().map(|both| format!("node-ip={both}")));
    }
    // k3s drops the argument that follows one without a value, so it is given one to drop.
    if others.kubelet_args.last().is_some_and(|last| !last.contains('=')) {
        arguments.insert(0, provider_id);
    }
    arguments
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::yaml::parse_yaml;

    fn spec(controller: &str) -> MachineSpec {
        let node = json!({
            "labels": {"team": "web", keys::HOSTNAME: "all", "node-role.kubernetes.io/db": "true", keys::ZONE: "fsn1-dc14"},
            "taints": [{"key": "team", "value": "web", "effect": "NoSchedule"}],
            "startupTaints": [{"key": "cni", "effect": "NoExecute"}, {"key": "team", "effect": "NoSchedule"}],
        });
        serde_json::from_value(json!({"pool": "web", "cloudController": controller, "node": node})).unwrap()
    }

    #[test]
    fn the_pool_wins_over_the_machine_and_reserved_labels_are_left_to_the_scaler() {
        let own = "server: https://k3s\nname: w1\nlabels: {team: mine, rack: a}\ntaints: ['gpu:NoSchedule']";
        let agent = Agent::new(Host::new("/nowhere".into()), parse_yaml(own).unwrap()).unwrap();
        let registration = Registration::new(&spec("Hetzner"), "hcloud://7".into(), None, false);
        let config = config(&agent, &registration, &spec("None"), &OtherFiles::default());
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
    fn the_kubelet_gets_both_addresses_unless_its_owner_or_a_cloud_controller_gives_them() {
        let [address, second_address] = ["10.0.0.7", "2001:db8::1"].map(|ip| ip.parse().ok());
        let network = Network { address, second_address, ..Network::default() };
        for (controller, own, is_told) in
            [("None", "v=2", true), ("None", "node-ip=::", false), ("Hetzner", "v=2", false)]
        {
            let others = OtherFiles { kubelet_args: vec![own.into()], ..OtherFiles::default() };
            let registration = Registration::new(&spec(controller), "hcloud://7".into(), Some(network.clone()), false);
            let arguments = kubelet_args(&registration, Reserved::default(), &others);
            assert_eq!(arguments.contains(&"node-ip=10.0.0.7,2001:db8::1".into()), is_told, "{controller}");
        }
    }
}
