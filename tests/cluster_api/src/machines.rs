//! A Machine finds its Node by the providerID. When it is deleted: drain, then its server, then its Node.

use serde_json::{Value, json};

use crate::objects::{LAB_MACHINES, MACHINES, Objects, UNINITIALIZED, Write, is_deleting, is_ready, key, name, report};

pub fn reconcile(objects: &Objects, machine: &Value, writes: &mut Vec<Write>) {
    let server = objects.lab_machines.iter().find(|it| machine["spec"]["infrastructureRef"]["name"] == name(it));
    let node = objects.node_of(machine);
    if is_deleting(machine) {
        return delete(objects, machine, server.copied(), node, writes);
    }
    let Some(server) = server else { return };
    let id = &server["spec"]["providerID"];
    if server["status"]["ready"] == true && machine["spec"]["providerID"] != *id {
        writes.push(Write::Patch(MACHINES, key(machine), json!({"spec": {"providerID": id}})));
    }
    if let Some(message) = server["status"]["failureMessage"].as_str() {
        let failure = json!({"failureMessage": message});
        let is_old = machine["apiVersion"].as_str().is_some_and(|version| version.ends_with("v1beta1"));
        report(MACHINES, machine, if is_old { failure } else { json!({"deprecated": {"v1beta1": failure}}) }, writes);
    }
    let Some(node) = node else { return };
    report(MACHINES, machine, json!({"nodeRef": {"name": name(node)}}), writes);
    let mut taints = node["spec"]["taints"].as_array().cloned().unwrap_or_default();
    if taints.extract_if(.., |taint| taint["key"] == UNINITIALIZED).count() > 0 {
        let metadata = json!({"resourceVersion": node["metadata"]["resourceVersion"]});
        writes.push(Write::Patch(
            "nodes",
            name(node).into(),
            json!({"metadata": metadata, "spec": {"taints": taints}}),
        ));
    }
}

fn delete(objects: &Objects, machine: &Value, server: Option<&Value>, node: Option<&Value>, writes: &mut Vec<Write>) {
    if let Some(node) = node.filter(|_| server.is_some()) {
        if node["spec"]["unschedulable"] != true {
            return writes.push(Write::Patch("nodes", name(node).into(), json!({"spec": {"unschedulable": true}})));
        }
        // On a node that is down, no pod will ever be seen to stop.
        let must_leave = |pod: &&&Value| {
            let is_daemon = pod["metadata"]["ownerReferences"][0]["kind"] == "DaemonSet";
            pod["spec"]["nodeName"] == name(node) && !is_daemon && (is_ready(node) || !is_deleting(pod))
        };
        let pods: Vec<_> = objects.pods.iter().filter(must_leave).collect();
        if !pods.is_empty() {
            return writes.extend(pods.iter().filter(|pod| !is_deleting(pod)).map(|pod| Write::Evict(key(pod))));
        }
    }
    let mut annotations = machine["metadata"]["annotations"].as_object().into_iter().flatten();
    if annotations.any(|(key, _)| key.starts_with("pre-terminate.delete.hook.machine.cluster.x-k8s.io")) {
        return;
    }
    writes.push(match (server, node) {
        (Some(server), _) => Write::Delete(LAB_MACHINES, key(server)),
        (None, Some(node)) => Write::Delete("nodes", name(node).into()),
        (None, None) => Write::Patch(MACHINES, key(machine), json!({"metadata": {"finalizers": null}})),
    });
}
