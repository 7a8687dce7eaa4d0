//! The ranges that HorizontalPodAutoscalers and KEDA keep workloads in. Charts leave `replicas` to them.

use std::collections::HashMap;

use serde_json::Value;

use super::document::Document;

/// The least and the most, by the workload's kind and `namespace/name`.
#[derive(Default)]
pub struct ReplicaRanges(HashMap<(String, String), (i32, i32)>);

impl ReplicaRanges {
    /// Skips other kinds.
    pub fn note(&mut self, document: &Document) {
        let (least, most) = match (document.group(), document.kind.as_str()) {
            ("autoscaling", "HorizontalPodAutoscaler") => ("minReplicas", "maxReplicas"),
            ("keda.sh", "ScaledObject") => ("minReplicaCount", "maxReplicaCount"),
            _ => return,
        };
        let (Some(spec), Some(own_name)) = (document.spec(), document.namespaced_name()) else { return };
        let Some(name) = spec["scaleTargetRef"]["name"].as_str() else { return };
        let kind = spec["scaleTargetRef"]["kind"].as_str().unwrap_or("Deployment");
        let namespace = own_name.split('/').next().unwrap_or_default();
        let range = (count(&spec[least]).unwrap_or(1), count(&spec[most]).unwrap_or(i32::MAX));
        self.0.insert((kind.into(), format!("{namespace}/{name}")), range);
    }

    /// A workload that is scaled to zero stays there.
    pub fn apply(&self, workload: &(String, String), replicas: i32) -> i32 {
        match self.0.get(workload) {
            Some(&(least, most)) if replicas > 0 => replicas.min(most).max(least).max(0),
            _ => replicas,
        }
    }
}

/// Quoted or not.
fn count(value: &Value) -> Option<i32> {
    value.to_string().trim_matches('"').parse().ok()
}
