//! Running pods with as much in them as those of a usual Helm chart.

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use muster_lab::api::Api;
use muster_lab::json::{now, random_hex};
use muster_lab::{Json, Lab};
use serde_json::{Value, json};

const PODS_PER_NODE: usize = 30;
const REPLICAS: usize = 10;

/// The controller manager must be stopped, since these pods are not of its making.
pub async fn move_in(lab: &Lab, nodes: &[String]) -> Result<()> {
    let apps = nodes.chunks(REPLICAS).flat_map(|nodes| (0..PODS_PER_NODE).map(move |_| nodes));
    stream::iter(apps).map(Ok).try_for_each_concurrent(8, |nodes| deploy(&lab.cluster.admin, nodes)).await
}

async fn deploy(admin: &Api, nodes: &[String]) -> Result<()> {
    let (app, hash) = (format!("service-{}", random_hex(8)), random_hex(10));
    let (name, template) = (format!("{app}-{hash}"), template(&app, &hash));
    let selector = json!({"matchLabels": {"app.kubernetes.io/instance": app, "pod-template-hash": hash}});
    let spec = json!({"replicas": nodes.len(), "selector": selector, "template": template});
    let set = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": name}, "spec": spec});
    let uid = admin.create(&set).await?["metadata"]["uid"].take();
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": uid, "controller": true});
    for node in nodes {
        let mut pod = template.clone();
        (pod["apiVersion"], pod["kind"], pod["spec"]["nodeName"]) = (json!("v1"), json!("Pod"), json!(node));
        pod["metadata"]["name"] = json!(format!("{name}-{}", random_hex(8)));
        pod["metadata"]["ownerReferences"] = json!([owner]);
        admin.create(&pod).await?;
        admin.merge_status("pods", pod.name(), running(&pod)).await?;
    }
    Ok(())
}

pub fn template(app: &str, hash: &str) -> Value {
    let container = |name: &str, port: u16, variables: usize| {
        let variable = |index| json!({"name": format!("SETTING_NUMBER_{index}"), "value": random_hex(24)});
        let probe = json!({"httpGet": {"path": "/healthz", "port": port}, "periodSeconds": 10});
        let requests = json!({"cpu": format!("{}m", fastrand::u32(5..=20) * 10), "memory": "128Mi"});
        json!({
            "name": name, "image": format!("registry.example.invalid/team/{app}-{name}:1.42.0"),
            "args": ["serve", "--config=/etc/app/config.yaml"], "env": (0..variables).map(variable).collect::<Value>(),
            "ports": [{"name": name, "containerPort": port}], "livenessProbe": probe, "readinessProbe": probe,
            "resources": {"requests": requests, "limits": {"memory": "512Mi"}},
            "securityContext": {"runAsNonRoot": true, "capabilities": {"drop": ["ALL"]}},
            "volumeMounts": [{"name": "config", "mountPath": "/etc/app"}, {"name": "tmp", "mountPath": "/tmp"}],
        })
    };
    let labels = json!({
        "app.kubernetes.io/name": "service", "app.kubernetes.io/instance": app, "app.kubernetes.io/version": "1.42.0",
        "app.kubernetes.io/managed-by": "Helm", "helm.sh/chart": "service-3.1.4", "pod-template-hash": hash,
    });
    let annotations = json!({"checksum/config": random_hex(64), "prometheus.io/scrape": "true"});
    let volumes = json!([{"name": "config", "configMap": {"name": app}}, {"name": "tmp", "emptyDir": {}}]);
    json!({
        "metadata": {"labels": labels, "annotations": annotations},
        "spec": {"containers": [container("main", 8080, 12), container("proxy", 9090, 3)], "volumes": volumes},
    })
}

pub fn running(pod: &Value) -> Value {
    let now = now();
    let conditions = ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"];
    let container = |container: &Value| {
        json!({
            "name": container["name"], "image": container["image"], "ready": true, "started": true, "restartCount": 0,
            "imageID": format!("{}@sha256:{}", container["image"].text(), random_hex(64)),
            "containerID": format!("containerd://{}", random_hex(64)), "state": {"running": {"startedAt": now}},
            "resources": container["resources"], "allocatedResources": container["resources"]["requests"],
            "volumeMounts": container["volumeMounts"],
        })
    };
    json!({
        "phase": "Running", "startTime": now, "hostIP": "10.0.1.2", "podIP": "10.42.1.2",
        "conditions": conditions.map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": now})),
        "containerStatuses": pod["spec"]["containers"].items().iter().map(container).collect::<Value>(),
    })
}
