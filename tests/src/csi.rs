//! The controller half of Hetzner's CSI driver: it makes volumes, and attaches them.

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::api::{Api, Watch};
use crate::json::Json;
use crate::process::Task;

pub const DRIVER: &str = "csi.hetzner.cloud";
pub const LOCATION: &str = "csi.hetzner.cloud/location";
pub const CLASS: &str = "hcloud-volumes";
/// The scheduler puts this on a claim once it has chosen the node of the claim's pod.
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
pub const IS_DEFAULT: &str = "storageclass.kubernetes.io/is-default-class";
/// A VolumeAttachment with this annotation does not finish detaching.
pub const STUCK: &str = "lab.muster.k3s/stuck";

pub fn storage_class() -> Value {
    json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": CLASS},
        "provisioner": DRIVER, "volumeBindingMode": "WaitForFirstConsumer",
    })
}

/// A claim whose volume is made when a pod needs it.
pub fn claim(namespace: &str, name: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name, "namespace": namespace},
        "spec": {"storageClassName": CLASS, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "10Gi"}}},
    })
}

/// A volume for `claim` that can be used on nodes with this label.
pub fn volume(claim: &Value, key: &str, value: &str) -> Value {
    let metadata = &claim["metadata"];
    let name = format!("{}-{}", metadata["namespace"].text(), claim.name());
    let term = json!({"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]});
    json!({
        "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name, "labels": metadata["labels"]},
        "spec": {
            "storageClassName": CLASS, "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "10Gi"},
            "csi": {"driver": DRIVER, "volumeHandle": name}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
            "claimRef": {"namespace": metadata["namespace"], "name": claim.name(), "uid": metadata["uid"]},
        },
    })
}

/// The same as [`start`], for claims that name no class too.
pub async fn start_as_default(admin: &Api) -> Result<Task> {
    let task = start(admin).await?;
    admin.patch("storageclasses", CLASS, &json!({"metadata": {"annotations": {IS_DEFAULT: "true"}}})).await?;
    Ok(task)
}

/// Installs the storage class, and serves it until the task is dropped.
pub async fn start(admin: &Api) -> Result<Task> {
    admin.apply(&storage_class()).await?;
    let admin = admin.clone();
    Ok(Task::spawn(async move {
        let unserved = |claim: &Value| {
            claim["metadata"]["annotations"][SELECTED_NODE].is_string() && claim["spec"]["volumeName"].is_null()
        };
        // What fails is tried again on the next pass.
        let provisioner = async {
            let mut claims = Watch::start(&admin, "persistentvolumeclaims");
            loop {
                for claim in claims.next(Duration::from_secs(1), unserved).await {
                    let _ = provision(&admin, &claim).await;
                }
            }
        };
        let attacher = async {
            let mut attachments = Watch::start(&admin, "volumeattachments");
            loop {
                for attachment in attachments.next(Duration::from_secs(1), |_| true).await {
                    let _ = follow_attachment(&admin, &attachment).await;
                }
            }
        };
        tokio::join!(provisioner, attacher);
    }))
}

async fn provision(admin: &Api, claim: &Value) -> Result<Value> {
    let node = admin.get("nodes", claim["metadata"]["annotations"][SELECTED_NODE].text()).await?.unwrap_or_default();
    admin.create(&volume(claim, LOCATION, node.label(LOCATION).context("the node is not at Hetzner")?)).await
}

/// As with the real attacher, a finalizer holds the attachment until the volume has come off.
async fn follow_attachment(admin: &Api, attachment: &Value) -> Result<()> {
    let finalizers = |names: &[&str]| json!({"metadata": {"finalizers": names}});
    if attachment.is_deleting() {
        if attachment["metadata"]["annotations"][STUCK].is_null() {
            admin.patch("volumeattachments", attachment.name(), &finalizers(&[])).await?;
        }
    } else if attachment["status"]["attached"] != true {
        admin
            .patch("volumeattachments", attachment.name(), &finalizers(&["external-attacher/csi-hetzner-cloud"]))
            .await?;
        admin.merge_status("volumeattachments", attachment.name(), json!({"attached": true})).await?;
    }
    Ok(())
}
