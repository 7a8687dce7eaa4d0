//! A CSI volume is attached to each node on which a pod claims it, until that node has unmounted it.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::{api::Store, json::Json, world::World};

/// It leaves alone the attachments that a scenario writes with another attacher.
pub const DRIVER: &str = "csi.example.com";

pub fn run(world: &mut World) {
    let mut wanted = BTreeMap::new();
    for pod in world.api.store.all("pods").iter().filter(|pod| !pod.has_finished()) {
        for volume in volumes_of(&world.api.store, pod) {
            if world.api.store.get("nodes", pod.node()).is_some() {
                let spec =
                    json!({"attacher": DRIVER, "nodeName": pod.node(), "source": {"persistentVolumeName": volume}});
                wanted.insert(format!("{volume}-on-{}", pod.node()), spec);
            }
        }
    }
    for attachment in world.api.store.all("volumeattachments") {
        let is_wanted = wanted.remove(attachment.name()).is_some();
        let spec = &attachment["spec"];
        if !is_wanted && spec["attacher"] == DRIVER && can_detach_from(world, spec["nodeName"].text()) {
            world.api.store.delete("volumeattachments", attachment.name());
        }
    }
    for (name, spec) in wanted {
        let attachment = json!({"apiVersion": "storage.k8s.io/v1", "kind": "VolumeAttachment", "metadata": {"name": name}, "spec": spec});
        world.api.store.create("volumeattachments", attachment);
    }
}

fn volumes_of(store: &Store, pod: &Value) -> Vec<String> {
    let volume_of = |entry: &Value| {
        let claim = entry["persistentVolumeClaim"]["claimName"].as_str()?;
        let claim = store.get("persistentvolumeclaims", &format!("{}/{claim}", pod["metadata"]["namespace"].text()))?;
        let volume = store.get("persistentvolumes", claim["spec"]["volumeName"].text())?;
        (volume["spec"]["csi"]["driver"] == DRIVER).then(|| volume.name().to_owned())
    };
    pod["spec"]["volumes"].items().iter().filter_map(volume_of).collect()
}

/// Kubernetes may also detach by force from an unhealthy node, which a cluster can turn off. Here it is off.
fn can_detach_from(world: &World, node: &str) -> bool {
    let unmounts = world.hosts.iter().any(|host| host.name == node && host.runs_pods() && host.unmounts_volumes);
    unmounts || world.api.store.get("nodes", node).is_none()
}
