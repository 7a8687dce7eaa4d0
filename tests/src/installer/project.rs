//! What each installer leaves in the Hetzner project.

use serde_json::{Value, json};

use super::{CLUSTER, Installer, Like};
use crate::hetzner::{Project, Server};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Server,
    Agent,
}

pub struct Machine {
    pub server: Server,
    pub role: Role,
}

/// Returns the network's id, and the cluster's own machines.
pub fn create(project: &mut Project, like: Like) -> (u64, Vec<Machine>) {
    // kube-hetzner gives its servers the last subnet, and its agents the first.
    let (range, subnets): (_, &[_]) = match like.installer {
        Installer::K3s | Installer::HetznerK3s => ("10.0.0.0/16", &["10.0.0.0/16"]),
        Installer::KubeHetzner => ("10.0.0.0/8", &["10.255.0.0/16", "10.0.0.0/16"]),
    };
    let network = project.add_network(CLUSTER, range, subnets);
    let key = project.add_ssh_key(if like.installer == Installer::K3s { "laptop" } else { CLUSTER });
    let firewalls = Vec::from_iter(firewall_rules(like).map(|rules| {
        let firewall = project.add_firewall(CLUSTER);
        project.set_firewall_rules(firewall, &rules);
        json!({"firewall": firewall})
    }));

    let names: &[_] = match like.installer {
        Installer::K3s => &["server"],
        Installer::HetznerK3s => &["master1", "master2", "master3", "pool-small-worker1"],
        Installer::KubeHetzner => &["control-plane-fsn1", "control-plane-nbg1", "control-plane-hel1", "agent-small"],
    };
    let mut machines = Vec::new();
    for (index, name) in names.iter().enumerate() {
        let (name, role) =
            (format!("{CLUSTER}-{name}"), if index < like.servers() { Role::Server } else { Role::Agent });
        let location = ["fsn1", "nbg1", "hel1", "fsn1"][index];
        project.add_server(json!({"name": name, "location": location, "ssh_keys": [key], "firewalls": firewalls}));
        // A person who makes a server in the console often attaches a network, whether or not k3s uses it.
        if like.private_node_ip || like.installer == Installer::K3s {
            let subnet = if role == Role::Server { subnets[0] } else { subnets[subnets.len() - 1] };
            project.attach(&name, network, &json!({"ip_range": subnet}));
        }
        machines.push(Machine { server: project.server_mut(&name).clone(), role });
    }
    (network, machines)
}

fn firewall_rules(like: Like) -> Option<Value> {
    let rule = |direction: &str, protocol: &str, port: Option<&str>| {
        let peers = if direction == "in" { "source_ips" } else { "destination_ips" };
        json!({"direction": direction, "protocol": protocol, "port": port, peers: ["0.0.0.0/0", "::/0"]})
    };
    let mut rules = vec![rule("in", "tcp", Some("22")), rule("in", "tcp", Some("6443"))];
    match like.installer {
        Installer::K3s => return None,
        Installer::HetznerK3s => {
            rules.push(rule("in", "icmp", None));
            rules.extend(["tcp", "udp"].map(|protocol| rule("in", protocol, Some("30000-32767"))));
            rules.extend((!like.private_node_ip).then(|| rule("in", "udp", Some("51820"))));
        }
        Installer::KubeHetzner => {
            rules.push(rule("out", "icmp", None));
            rules.extend(["53", "80", "443"].map(|port| rule("out", "tcp", Some(port))));
            rules.extend(["53", "123"].map(|port| rule("out", "udp", Some(port))));
        }
    }
    Some(rules.into())
}
