use k8s_openapi::api::core::v1 as core;
use muster_cases::merge;
use serde_json::{Value, json};

/// A pod that the scheduler has found no node for. `spec` is merged into its own.
pub fn waiting_pod(
    name: &str,
    (kind, app): (&str, &str),
    (millicores, mebibytes): (u32, u32),
    spec: Value,
) -> core::Pod {
    let requests = json!({"cpu": format!("{millicores}m"), "memory": format!("{mebibytes}Mi")});
    let owner = json!({"apiVersion": "v1", "kind": kind, "name": app, "uid": app, "controller": true});
    let mut pod = json!({
        "metadata": {"name": name, "namespace": "default", "labels": {"app": app}, "ownerReferences": [owner]},
        "spec": {"containers": [{"name": "main", "resources": {"requests": requests}}]},
        "status": {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]},
    });
    merge(&mut pod["spec"], spec);
    serde_json::from_value(pod).unwrap()
}
