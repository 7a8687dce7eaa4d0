//! The objects that most scenarios need, as text for [`crate::Lab::apply`].

use serde_json::{Value, json};

/// For the `hetzner` section of a pool in another network than the control plane's, which would otherwise buy nothing.
pub const ROUTED: &str = "addresses: {nodeIP: Private, flannelInterface: Private}";

/// Applies a JSON merge patch.
pub fn merge(target: &mut Value, patch: Value) {
    let Value::Object(fields) = patch else { return *target = patch };
    if !target.is_object() {
        *target = json!({});
    }
    for (key, value) in fields {
        match (value, target.as_object_mut()) {
            (Value::Null, Some(target)) => drop(target.remove(&key)),
            (value, _) => merge(&mut target[&key], value),
        }
    }
}

fn with(mut base: Value, yaml: &str) -> Value {
    if !yaml.trim().is_empty() {
        merge(&mut base, serde_saphyr::from_str(yaml).unwrap_or_else(|error| panic!("{yaml} is not YAML: {error}")));
    }
    base
}

fn document(api_version: &str, kind: &str, metadata: Value, spec: Value) -> String {
    format!("---\n{}\n", json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}))
}

/// A pool of up to 10 cx23 in fsn1 that returns idle servers at once. `spec` is merged over that.
pub fn pool(name: &str, spec: &str) -> String {
    let base = json!({
        "max": 10,
        "hetzner": {"serverTypes": ["cx23"], "locations": ["fsn1"]},
        "scaleDown": {"idleFor": "1s", "usePaidHour": false, "maxAtOnce": "100%"},
    });
    document("muster.k3s/v1alpha1", "NodePool", json!({"name": name}), with(base, spec))
}

fn template(name: &str, cpu: &str, changes: &str) -> Value {
    let container = json!({"name": "main", "image": "example.invalid/app", "resources": {"requests": {"cpu": cpu, "memory": "64Mi"}}});
    with(json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [container]}}), changes)
}

/// Its pods have the label `app=<name>`. `changes` is merged over the pod template.
pub fn deployment(name: &str, replicas: usize, cpu: &str, changes: &str) -> String {
    let selector = json!({"matchLabels": {"app": name}});
    let spec = json!({"replicas": replicas, "selector": selector, "template": template(name, cpu, changes)});
    document("apps/v1", "Deployment", json!({"name": name}), spec)
}

/// It tolerates every taint, so it runs on the control plane too.
pub fn daemon_set(name: &str, cpu: &str, changes: &str) -> String {
    let mut template = template(name, cpu, changes);
    template["spec"]["tolerations"] = json!([{"operator": "Exists"}]);
    let spec = json!({"selector": {"matchLabels": {"app": name}}, "template": template});
    document("apps/v1", "DaemonSet", json!({"name": name}), spec)
}

/// A pod without a controller.
pub fn pod(name: &str, cpu: &str, changes: &str) -> String {
    let mut pod = template(name, cpu, changes);
    pod["metadata"]["name"] = json!(name);
    document("v1", "Pod", pod["metadata"].take(), pod["spec"].take())
}

/// A disruption budget that keeps so many pods of `app` available.
pub fn budget(app: &str, available: usize) -> String {
    let spec = json!({"minAvailable": available, "selector": {"matchLabels": {"app": app}}});
    document("policy/v1", "PodDisruptionBudget", json!({"name": app}), spec)
}
