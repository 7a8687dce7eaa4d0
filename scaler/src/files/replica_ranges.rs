//! The ranges that HorizontalPodAutoscalers and KEDA keep workloads in. Charts leave `replicas` to them.

use std::collections::HashMap;

use serde_json::Value;

use super::document::Document;

/// By the workload's kind and `namespace/name`.
#[derive(Default)]
pub struct ReplicaRanges(HashMap<(String, String), Range>);

struct Range {
    least: i32,
    most: i32,
    /// A HorizontalPodAutoscaler leaves a workload alone that is scaled to zero.
    starts_from_zero: bool,
}

impl ReplicaRanges {
    /// Skips other kinds.
    pub fn note(&mut self, document: &Document) {
        let (least, most, starts_from_zero) = match (document.group(), document.kind.as_str()) {
            ("autoscaling", "HorizontalPodAutoscaler") => ("minReplicas", "maxReplicas", false),
            ("keda.sh", "ScaledObject") => ("minReplicaCount", "maxReplicaCount", true),
            _ => return,
        };
        let (Some(spec), Some(own_name)) = (document.spec(), document.namespaced_name()) else { return };
        let Some(name) = spec["scaleTargetRef"]["name"].as_str() else { return };
        let kind = spec["scaleTargetRef"]["kind"].as_str().unwrap_or("Deployment");
        let namespace = own_name.split('/').next().unwrap_or_default();
        let (least, most) = (count(&spec[least]).unwrap_or(0), count(&spec[most]).unwrap_or(i32::MAX));
        self.0.insert((kind.into(), format!("{namespace}/{name}")), Range { least, most, starts_from_zero });
    }

    pub fn apply(&self, workload: &(String, String), replicas: i32) -> i32 {
        match self.0.get(workload) {
            Some(range) if replicas > 0 || range.starts_from_zero => replicas.min(range.most).max(range.least).max(0),
            _ => replicas,
        }
    }
}

/// Quoted or not.
fn count(value: &Value) -> Option<i32> {
    value.to_string().trim_matches('"').parse().ok()
}
