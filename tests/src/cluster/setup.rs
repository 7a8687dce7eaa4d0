//! What the k3s servers were started with.

use base64::prelude::{BASE64_STANDARD, Engine};
use ipnet::IpNet;
use serde_json::{Value, json};

use super::{CloudController, Daemon, RealK3s};

#[derive(Clone, Debug)]
pub struct Setup {
    pub cloud_controller: CloudController,
    pub flannel_backend: &'static str,
    /// One for each IP family.
    pub pod_ranges: Vec<&'static str>,
    /// Whether each Node gets a part of those. That limits a cluster to 256 nodes.
    pub allots_pod_ranges: bool,
    /// Whether the API server reaches kubelets through [`super::tunnel`].
    pub has_tunnel: bool,
    /// It takes the place of the four daemons, and of the stand-ins for k3s's endpoints and tunnel.
    pub real_k3s: Option<RealK3s>,
}

impl Setup {
    pub fn new(cloud_controller: CloudController) -> Self {
        let pod_ranges = vec!["10.42.0.0/16"];
        Self {
            cloud_controller,
            flannel_backend: "vxlan",
            pod_ranges,
            allots_pod_ranges: false,
            has_tunnel: false,
            real_k3s: None,
        }
    }

    pub fn service_ranges(&self) -> String {
        ["10.43.0.0/16", "fd00:43::/112"][..self.pod_ranges.len()].join(",")
    }

    /// The answer of `/v1-k3s/config`.
    pub fn for_agents(&self) -> Value {
        // As Go writes a `net.IPNet`.
        let render = |range: IpNet| {
            let mask = match range {
                IpNet::V4(range) => BASE64_STANDARD.encode(range.netmask().octets()),
                IpNet::V6(range) => BASE64_STANDARD.encode(range.netmask().octets()),
            };
            json!({"IP": range.addr(), "Mask": mask})
        };
        let ranges: Vec<_> = self.pod_ranges.iter().filter_map(|range| range.parse().ok()).map(render).collect();
        json!({
            "DisableCCM": self.cloud_controller != CloudController::Embedded, "FlannelBackend": self.flannel_backend,
            "ClusterIPRange": ranges[0], "ClusterIPRanges": ranges,
        })
    }

    pub(super) fn flags(&self, daemon: Daemon) -> Vec<String> {
        let mut flags = Vec::new();
        if daemon == Daemon::ApiServer {
            flags.push(format!("--service-cluster-ip-range={}", self.service_ranges()));
            flags.extend(self.has_tunnel.then(|| format!("--egress-selector-config-file={}", super::tunnel::CONFIG)));
        }
        if daemon == Daemon::ControllerManager && self.allots_pod_ranges {
            flags.extend(["--allocate-node-cidrs".to_owned(), format!("--cluster-cidr={}", self.pod_ranges.join(","))]);
        }
        if daemon == Daemon::K3s {
            flags.push(format!("--cluster-cidr={}", self.pod_ranges.join(",")));
            flags.push(format!("--service-cidr={}", self.service_ranges()));
            flags.push(format!("--flannel-backend={}", self.flannel_backend));
            if self.cloud_controller != CloudController::Embedded {
                flags.push("--disable-cloud-controller".to_owned());
            }
        }
        flags
    }
}
