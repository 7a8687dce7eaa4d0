//! What a kubelet registers.

use std::time::Duration;

use serde_json::{Value, json};

use crate::K3S_VERSION;
use crate::host::Hardware;

#[derive(Clone, Debug)]
pub struct NodeSpec {
    pub name: String,
    pub labels: Value,
    pub annotations: Value,
    pub taints: Vec<Value>,
    pub provider_id: Option<String>,
    pub capacity: Value,
    pub allocatable: Value,
    pub addresses: Vec<Value>,
    pub version: String,
    /// Where Hetzner's CSI driver finds itself, if it runs on this node.
    pub csi_location: Option<String>,
    /// How long after its registration it turns Ready, which a kubelet does once its CNI has started.
    pub cni_takes: Duration,
}

impl NodeSpec {
    /// A node with k3s's defaults: nothing is reserved but 5% of the disk.
    pub fn new(name: &str, hardware: &Hardware) -> Self {
        let disk_kib = hardware.disk_gb * 1_000_000_000 / 1024;
        let capacity = json!({
            "cpu": hardware.cores.to_string(), "memory": format!("{}Ki", hardware.memory_kib),
            "ephemeral-storage": format!("{disk_kib}Ki"), "pods": "110",
        });
        let mut allocatable = capacity.clone();
        allocatable["ephemeral-storage"] = json!((disk_kib * 1024 / 100 * 95).to_string());
        Self {
            name: name.to_owned(),
            labels: json!({
                "kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "beta.kubernetes.io/os": "linux",
                "kubernetes.io/arch": hardware.arch, "beta.kubernetes.io/arch": hardware.arch,
            }),
            annotations: json!({"volumes.kubernetes.io/controller-managed-attach-detach": "true"}),
            taints: Vec::new(),
            provider_id: None,
            capacity,
            allocatable,
            addresses: vec![json!({"type": "Hostname", "address": name})],
            version: K3S_VERSION.to_owned(),
            csi_location: hardware.location.clone(),
            cni_takes: Duration::ZERO,
        }
    }

    /// A machine with 4 cores and 8 GiB that is not at Hetzner. Without a providerID, Hetzner's cloud controller would
    /// delete its Node before it is Ready.
    pub fn foreign(name: &str) -> Self {
        Self::new(name, &Hardware::default()).provider_id(&format!("k3s://{name}"))
    }

    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.labels[key] = json!(value);
        self
    }

    pub fn taint(mut self, key: &str, value: &str, effect: &str) -> Self {
        self.taints.push(json!({"key": key, "value": value, "effect": effect}));
        self
    }

    pub fn provider_id(self, provider_id: &str) -> Self {
        Self { provider_id: Some(provider_id.to_owned()), ..self }
    }

    pub(super) fn node(&self, ready: bool) -> Value {
        json!({
            "apiVersion": "v1", "kind": "Node",
            "metadata": {"name": self.name, "labels": self.labels, "annotations": self.annotations},
            "spec": {"providerID": self.provider_id, "taints": self.taints},
            "status": self.status(ready),
        })
    }

    pub(super) fn status(&self, ready: bool) -> Value {
        let now = crate::json::now();
        let condition = |kind: &str, holds: bool, reason: &str| {
            let status = if holds { "True" } else { "False" };
            json!({"type": kind, "status": status, "reason": reason, "message": reason, "lastHeartbeatTime": now, "lastTransitionTime": now})
        };
        json!({
            "capacity": self.capacity, "allocatable": self.allocatable, "addresses": self.addresses,
            "nodeInfo": {
                "kubeletVersion": self.version, "operatingSystem": "linux",
                "architecture": self.labels["kubernetes.io/arch"],
            },
            "conditions": [
                condition("MemoryPressure", false, "KubeletHasSufficientMemory"),
                condition("DiskPressure", false, "KubeletHasNoDiskPressure"),
                condition("PIDPressure", false, "KubeletHasSufficientPID"),
                condition("Ready", ready, if ready { "KubeletReady" } else { "KubeletNotReady" }),
            ],
        })
    }
}
