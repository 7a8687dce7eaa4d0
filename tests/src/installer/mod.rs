//! Clusters as the usual installers leave them by default. Each is called `shop`.
//!
//! | | `k3s` | `hetzner-k3s` | `kube-hetzner` |
//! |---|---|---|---|
//! | Servers' taint | None | `CriticalAddonsOnly` | The control plane's |
//! | Ingress | ServiceLB | None | A Hetzner load balancer |
//! | Firewall | None | Inbound | Inbound and outbound |
//! | Default storage | local-path | Hetzner volumes | Hetzner volumes |
//! | Upgrade tools | None | system-upgrade-controller | That, and kured |

pub(crate) mod addons;
pub(crate) mod nodes;
pub(crate) mod project;

use crate::cluster::{CloudController, Setup};

pub const CLUSTER: &str = "shop";

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Installer {
    /// k3s's own script on one server: its cloud controller, ServiceLB, and everything on the public interface.
    K3s,
    /// Three servers and a worker: Hetzner's cloud controller with routes, and WireGuard on the private network.
    HetznerK3s,
    /// Three servers and a worker: Hetzner's cloud controller with routes, VXLAN on the private network, and kured.
    KubeHetzner,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Cni {
    #[default]
    Flannel,
    Cilium,
}

/// An installer, and what its user changed.
#[derive(Clone, Copy, Debug)]
pub struct Like {
    pub installer: Installer,
    pub cni: Cni,
    pub dual_stack: bool,
    /// Whether the nodes use the private network: as node-ip with k3s's script, and throughout with the tools.
    pub private_node_ip: bool,
}

impl Like {
    pub fn new(installer: Installer) -> Self {
        Self { installer, cni: Cni::Flannel, dual_stack: false, private_node_ip: installer != Installer::K3s }
    }

    pub(crate) fn servers(self) -> usize {
        if self.installer == Installer::K3s { 1 } else { 3 }
    }

    pub(crate) fn has_csi_driver(self) -> bool {
        self.installer != Installer::K3s
    }

    pub(crate) fn setup(self) -> Setup {
        let cloud_controller =
            if self.installer == Installer::K3s { CloudController::Embedded } else { CloudController::Hetzner };
        let flannel_backend = match (self.cni, self.installer) {
            (Cni::Cilium, _) => "none",
            (Cni::Flannel, Installer::HetznerK3s) => "wireguard-native",
            (Cni::Flannel, _) => "vxlan",
        };
        let mut pod_ranges =
            vec![if self.installer == Installer::HetznerK3s { "10.244.0.0/16" } else { "10.42.0.0/16" }];
        pod_ranges.extend(self.dual_stack.then_some("fd00:42::/56"));
        Setup {
            cloud_controller,
            flannel_backend,
            pod_ranges,
            allots_pod_ranges: true,
            has_tunnel: true,
            real_k3s: None,
        }
    }
}
