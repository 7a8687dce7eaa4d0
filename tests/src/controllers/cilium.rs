//! Cilium's operator, which taints each node until Cilium's pod on it is Ready.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use serde_json::json;

use super::repeat;
use crate::api::{Api, Watch};
use crate::json::Json;

pub const NOT_READY: &str = "node.cilium.io/agent-not-ready";
/// Pods start at once in the lab, and Cilium's does not.
const STARTS_IN: Duration = Duration::from_secs(3);

pub async fn run(admin: Api) {
    let (nodes, pods) = (Watch::start(&admin, "nodes"), Watch::start(&admin, "pods?labelSelector=k8s-app=cilium"));
    let mut first_seen = HashMap::new();
    repeat(async move || {
        for node in nodes.objects() {
            let seen = *first_seen.entry(node.name().to_owned()).or_insert_with(Instant::now);
            let has_pod = pods.objects().iter().any(|pod| pod.node() == node.name() && pod.is_ready());
            let mut taints = node["spec"]["taints"].items().to_vec();
            match (has_pod && seen.elapsed() > STARTS_IN, node.taint(NOT_READY)) {
                (false, None) => taints.push(json!({"key": NOT_READY, "effect": "NoSchedule"})),
                (true, Some(_)) => taints.retain(|taint| taint["key"] != NOT_READY),
                _ => continue,
            }
            let unchanged = json!({"resourceVersion": node["metadata"]["resourceVersion"]});
            admin.patch("nodes", node.name(), &json!({"metadata": unchanged, "spec": {"taints": taints}})).await?;
        }
        Ok(())
    })
    .await;
}
