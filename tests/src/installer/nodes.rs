//! The Nodes of the cluster's own machines, as each installer configures k3s on them.

use std::net::IpAddr;

use serde_json::json;

use super::project::{Machine, Role};
use super::{Installer, Like};
use crate::hetzner::Hetzner;
use crate::host::Hardware;
use crate::k3s::addresses::Addresses;
use crate::kubelet::NodeSpec;

const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

/// It registers uninitialised, and the stand-in for the cloud controller does the rest.
pub fn describe(hetzner: &Hetzner, Machine { server, role }: &Machine, like: Like) -> NodeSpec {
    let hardware = hetzner.with(|project| Hardware::of(server, project.catalog.server_type(&server.server_type)));
    let mut node = NodeSpec::new(&server.name, &hardware);
    node.csi_location = node.csi_location.filter(|_| like.has_csi_driver());
    if *role == Role::Server {
        node = node.label(CONTROL_PLANE, "true");
        node = match like.installer {
            Installer::K3s => node,
            Installer::HetznerK3s => node.taint("CriticalAddonsOnly", "true", "NoExecute"),
            Installer::KubeHetzner => node.taint(CONTROL_PLANE, "", "NoSchedule"),
        };
    }

    let public = IpAddr::from(server.public_ipv4.expect("the cluster's own servers are public"));
    let own = server.private_ip().filter(|_| like.private_node_ip).map_or(public, IpAddr::from);
    let ipv6 =
        server.public_ipv6.as_ref().filter(|_| like.dual_stack).and_then(|prefix| format!("{prefix}1").parse().ok());
    let addresses = Addresses {
        node: [own].into_iter().chain(ipv6).collect(),
        external: if like.installer == Installer::HetznerK3s { vec![public] } else { Vec::new() },
        // Both tools set flannel-iface. Somebody who runs k3s's script seldom does.
        flannel: if like.installer == Installer::K3s { public } else { own },
    };
    node.annotations["k3s.io/node-args"] = json!(json!(arguments(*role, like)).to_string());
    addresses.publish(node, &like.setup().for_agents(), true)
}

fn arguments(role: Role, like: Like) -> Vec<String> {
    let setup = like.setup();
    let mut line = String::from(if role == Role::Server { "server" } else { "agent" });
    if like.installer != Installer::K3s {
        line += " --kubelet-arg cloud-provider=external";
    }
    if role == Role::Server {
        if like.installer != Installer::K3s {
            line += " --disable-cloud-controller --disable servicelb --disable traefik";
        }
        if like.installer != Installer::K3s || like.dual_stack {
            line +=
                &format!(" --cluster-cidr {} --service-cidr {}", setup.pod_ranges.join(","), setup.service_ranges());
        }
        if setup.flannel_backend != "vxlan" {
            line += &format!(" --flannel-backend {}", setup.flannel_backend);
        }
    }
    line.split(' ').map(String::from).collect()
}
