//! A kubelet without containers: it registers, keeps its Lease, and reports on its pods.

mod pods;
mod spec;

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use crate::api::{Api, Refusal};
use crate::json::Json;
pub use pods::STOP_SECONDS;
pub(crate) use pods::runs_known_commands;
pub use spec::NodeSpec;

const HEARTBEAT: Duration = Duration::from_secs(8);

pub struct Kubelet {
    api: Api,
    spec: NodeSpec,
    uid: Value,
}

impl Kubelet {
    /// Registers, which happens once in a kubelet's life, and turns Ready.
    pub async fn register(api: Api, spec: NodeSpec) -> Result<Self> {
        let mut node = api.create(&spec.node(false)).await;
        if Refusal::code_of(&node) == Some(409) {
            // Taints and providerID apply only at creation. k3s rewrites the labels at every start.
            let metadata = json!({"labels": spec.labels, "annotations": spec.annotations});
            node = api.patch("nodes", &spec.name, &json!({"metadata": metadata})).await;
        }
        let kubelet = Self { uid: node?["metadata"]["uid"].take(), api, spec };
        kubelet.renew_lease().await?;
        tokio::time::sleep(kubelet.spec.cni_takes).await;
        kubelet.report_ready().await?;
        kubelet.register_csi_driver().await?;
        Ok(kubelet)
    }

    pub async fn run(self) {
        tokio::join!(self.beat(), pods::run(&self.api, &self.spec.name));
    }

    /// Keeps the Node Ready, and leaves its pods alone.
    pub async fn beat(&self) {
        loop {
            tokio::time::sleep(HEARTBEAT).await;
            let _ = self.renew_lease().await;
            // After an outage of the API server, the node controller may have marked the Node as unknown.
            if matches!(self.api.get("nodes", &self.spec.name).await, Ok(Some(node)) if !node.is_ready()) {
                let _ = self.report_ready().await;
            }
        }
    }

    async fn report_ready(&self) -> Result<()> {
        let mut status = self.spec.status(true);
        // From the registration on, they are the cloud controller's.
        status.as_object_mut().map(|fields| fields.remove("addresses"));
        self.api.merge_status("nodes", &self.spec.name, status).await.map(drop)
    }

    fn owned_metadata(&self) -> Value {
        let name = &self.spec.name;
        json!({"name": name, "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": name, "uid": self.uid}]})
    }

    async fn renew_lease(&self) -> Result<()> {
        let now = format!("{:.6}", jiff::Timestamp::now());
        let mut lease = json!({
            "apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": self.owned_metadata(),
            "spec": {"holderIdentity": self.spec.name, "leaseDurationSeconds": 40, "renewTime": now},
        });
        lease["metadata"]["namespace"] = json!("kube-node-lease");
        self.api.apply(&lease).await.map(drop)
    }

    /// The driver is a pod, so its label comes only after the node is Ready.
    async fn register_csi_driver(&self) -> Result<()> {
        let Some(location) = &self.spec.csi_location else { return Ok(()) };
        let driver = json!({
            "name": "csi.hetzner.cloud", "nodeID": self.spec.name,
            "topologyKeys": ["csi.hetzner.cloud/location"], "allocatable": {"count": 16},
        });
        let csi_node = json!({
            "apiVersion": "storage.k8s.io/v1", "kind": "CSINode", "metadata": self.owned_metadata(),
            "spec": {"drivers": [driver]},
        });
        self.api.apply(&csi_node).await?;
        let label = json!({"metadata": {"labels": {"csi.hetzner.cloud/location": location}}});
        self.api.patch("nodes", &self.spec.name, &label).await.map(drop)
    }
}
