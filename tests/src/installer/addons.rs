//! What each installer runs in the cluster. The pods take room and are seen by Muster, but no container starts.

use anyhow::Result;
use serde_json::{Value, json};

use super::{CLUSTER, Cni, Installer, Like};
use crate::api::Api;
use crate::cluster::HETZNER_DEPLOYMENT;
use crate::controllers::local_path;

pub fn manifests(like: Like) -> String {
    let mut objects = vec![workload("Deployment", "coredns", "kube-dns", "rancher/mirrored-coredns-coredns")];
    if like.installer == Installer::K3s {
        objects.push(json!({
            "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "provisioner": "rancher.io/local-path",
            "metadata": {"name": local_path::CLASS, "annotations": {crate::csi::IS_DEFAULT: "true"}},
            "volumeBindingMode": "WaitForFirstConsumer",
        }));
    } else {
        objects.push(cloud_controller(like));
        objects.push(workload("DaemonSet", "hcloud-csi-node", "hcloud-csi", "hetznercloud/hcloud-csi-driver"));
        let upgrades = "system-upgrade-controller";
        objects.push(workload("Deployment", upgrades, upgrades, "rancher/system-upgrade-controller"));
    }
    if like.installer == Installer::KubeHetzner {
        objects.push(workload("DaemonSet", "kured", "kured", "kubereboot/kured"));
    }
    if like.installer != Installer::HetznerK3s {
        objects.push(workload("Deployment", "traefik", "traefik", "traefik"));
        objects.push(json!({
            "apiVersion": "v1", "kind": "Service", "metadata": {"name": "traefik", "namespace": "kube-system"},
            "spec": {"type": "LoadBalancer", "selector": {"k8s-app": "traefik"}, "ports": [{"port": 443}]},
        }));
    }
    if like.cni == Cni::Cilium {
        objects.push(workload("DaemonSet", "cilium", "cilium", "cilium/cilium"));
    }
    objects.iter().map(|object| format!("---\n{object}\n")).collect()
}

/// kube-hetzner's ingress is behind a Hetzner load balancer, whose address does not depend on nodes.
pub async fn publish_ingress(admin: &Api, like: Like) -> Result<()> {
    if like.installer == Installer::KubeHetzner {
        let status = json!({"status": {"loadBalancer": {"ingress": [{"ip": "198.51.100.1"}]}}});
        admin.patch("services/status", "kube-system/traefik", &status).await?;
    }
    Ok(())
}

/// The stand-in for the cloud controller obeys these variables, also after `kubectl set env`.
fn cloud_controller(like: Like) -> Value {
    let image = "hetznercloud/hcloud-cloud-controller-manager";
    let mut deployment = workload("Deployment", HETZNER_DEPLOYMENT, HETZNER_DEPLOYMENT, image);
    deployment["spec"]["template"]["spec"]["containers"][0]["env"] = cloud_controller_variables(like).into();
    deployment
}

pub fn cloud_controller_variables(like: Like) -> Vec<Value> {
    let mut variables = Vec::new();
    variables.extend(like.private_node_ip.then(|| json!({"name": "HCLOUD_NETWORK", "value": CLUSTER})));
    variables.extend(like.dual_stack.then(|| json!({"name": "HCLOUD_INSTANCES_ADDRESS_FAMILY", "value": "dualstack"})));
    // It can make no IPv6 route, and would leave every node tainted for that.
    variables.extend(like.dual_stack.then(|| json!({"name": "HCLOUD_NETWORK_ROUTES_ENABLED", "value": "false"})));
    variables
}

fn workload(kind: &str, name: &str, app: &str, image: &str) -> Value {
    let container = json!({"name": name, "image": image, "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}}});
    let tolerations = match kind {
        "DaemonSet" => json!([{"operator": "Exists"}]),
        _ => json!([
            {"key": "CriticalAddonsOnly", "operator": "Exists"},
            {"key": "node-role.kubernetes.io/control-plane", "operator": "Exists"},
        ]),
    };
    let pod = json!({"containers": [container], "tolerations": tolerations});
    let template = json!({"metadata": {"labels": {"k8s-app": app}}, "spec": pod});
    json!({
        "apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name, "namespace": "kube-system"},
        "spec": {"selector": {"matchLabels": {"k8s-app": app}}, "template": template},
    })
}
