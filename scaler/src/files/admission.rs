//! What the API server and the kubelet fill in.

use std::collections::BTreeSet;

use k8s_openapi::{
    api::{core::v1 as core, node::v1::RuntimeClass, scheduling::v1::PriorityClass},
    apimachinery::pkg::{api::resource::Quantity, apis::meta::v1::ObjectMeta},
};
use kube::ResourceExt;
use muster_model::{Cluster, Table};

use super::objects::Objects;

const BUILT_IN_PRIORITIES: [(&str, i32); 2] =
    [("system-node-critical", 2_000_001_000), ("system-cluster-critical", 2_000_000_000)];

pub fn admit_pod(pod: &mut core::Pod, objects: &Objects) {
    let Some(spec) = &mut pod.spec else { return };
    if spec.priority.is_none() {
        set_priority(spec, &objects.priority_classes);
    }
    // A pod with a UID has been admitted, perhaps before these objects existed.
    if pod.metadata.uid.is_some() {
        return;
    }
    tolerate_outages(spec);
    if let Some(class) = spec.runtime_class_name.as_ref().and_then(|name| objects.runtime_classes.get(name)) {
        use_runtime(spec, class);
    }
    for range in objects.limit_ranges.values().filter(|range| range.metadata.namespace == pod.metadata.namespace) {
        fill_requests(spec, range);
    }
}

/// Of a pod that has been through [`admit_pod`]. The API server would refuse it, or else the input is not whole.
pub fn missing_classes(pod: &core::Pod, objects: &Objects) -> Vec<String> {
    let Some(spec) = pod.spec.as_ref().filter(|_| pod.metadata.uid.is_none()) else { return Vec::new() };
    let mut missing = Vec::new();
    if let Some(name) = spec.priority_class_name.as_ref().filter(|name| !name.is_empty() && spec.priority.is_none()) {
        missing.push(format!("PriorityClass {name}"));
    }
    if let Some(name) = spec.runtime_class_name.as_ref().filter(|name| !objects.runtime_classes.contains_key(*name)) {
        missing.push(format!("RuntimeClass {name}"));
    }
    missing
}

/// For all but the pods, which `cluster` has.
pub fn apply_defaults(objects: &mut Objects, cluster: &Cluster) {
    let mut namespaces: BTreeSet<_> = cluster.pods.values().map(|pod| pod.namespace.to_string()).collect();
    let mut daemon_sets = std::mem::take(&mut objects.daemon_sets);
    for set in daemon_sets.values_mut() {
        let metadata = ObjectMeta { namespace: set.namespace(), ..Default::default() };
        namespaces.extend(set.namespace());
        let Some(spec) = &mut set.spec else { continue };
        let mut pod = core::Pod { metadata, spec: spec.template.spec.take(), status: None };
        admit_pod(&mut pod, objects);
        spec.template.spec = pod.spec;
    }
    objects.daemon_sets = daemon_sets;
    for name in namespaces {
        let metadata = ObjectMeta { name: Some(name.clone()), ..Default::default() };
        objects.namespaces.entry(name).or_insert(core::Namespace { metadata, ..Default::default() });
    }
    for (name, namespace) in &mut objects.namespaces {
        namespace.labels_mut().insert("kubernetes.io/metadata.name".into(), name.clone());
    }
    for status in objects.nodes.values_mut().filter_map(|node| node.status.as_mut()) {
        if let Some(room) = status.allocatable.as_mut().or(status.capacity.as_mut()) {
            room.entry("pods".into()).or_insert_with(|| Quantity("110".into()));
        }
    }
}

fn set_priority(spec: &mut core::PodSpec, classes: &Table<PriorityClass>) {
    let value = |class: &PriorityClass| Option::<i32>::from(class.value);
    let name = spec.priority_class_name.as_deref().filter(|name| !name.is_empty());
    let class = match name {
        Some(name) => classes.get(name),
        None => classes.values().filter(|class| class.global_default == Some(true)).min_by_key(|class| value(class)),
    };
    let built_in = BUILT_IN_PRIORITIES.iter().find(|(known, _)| Some(*known) == name).map(|(_, value)| *value);
    spec.priority = built_in.or(class.and_then(value));
    spec.preemption_policy = spec.preemption_policy.take().or_else(|| class?.preemption_policy.clone());
}

/// The node controller can leave these taints on a Ready node for some seconds, or even add them late.
fn tolerate_outages(spec: &mut core::PodSpec) {
    spec.tolerations.get_or_insert_default().extend(["not-ready", "unreachable"].map(|outage| core::Toleration {
        key: Some(format!("node.kubernetes.io/{outage}")),
        operator: Some("Exists".into()),
        effect: Some("NoExecute".into()),
        ..Default::default()
    }));
}

fn use_runtime(spec: &mut core::PodSpec, class: &RuntimeClass) {
    spec.overhead = spec.overhead.take().or_else(|| class.overhead.as_ref()?.pod_fixed.clone());
    if let Some(scheduling) = class.scheduling.clone() {
        spec.node_selector.get_or_insert_default().extend(scheduling.node_selector.into_iter().flatten());
        spec.tolerations.get_or_insert_default().extend(scheduling.tolerations.into_iter().flatten());
    }
}

/// A container's own limit comes before any default, and a range's defaults fall back on its bounds.
fn fill_requests(spec: &mut core::PodSpec, range: &core::LimitRange) {
    let items = range.spec.iter().flat_map(|spec| &spec.limits).filter(|item| item.type_ == "Container");
    let defaults =
        items.flat_map(|item| [&item.default_request, &item.default, &item.max, &item.min]).flatten().flatten();
    for (name, amount) in defaults {
        for container in spec.containers.iter_mut().chain(spec.init_containers.iter_mut().flatten()) {
            let resources = container.resources.get_or_insert_default();
            if !resources.limits.as_ref().is_some_and(|limits| limits.contains_key(name)) {
                resources.requests.get_or_insert_default().entry(name.clone()).or_insert_with(|| amount.clone());
            }
        }
    }
}
