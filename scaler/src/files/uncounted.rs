//! Objects that will make pods, but of which Muster cannot tell how many or how large.

use serde_json::Value;

use super::document::Document;

/// Fields by which operators' objects ask for pods.
const COUNTS: [&str; 4] = ["instances", "minRunners", "replicaCount", "replicas"];
/// These only resize another workload, or are read for what they are.
const MAKE_NONE: [&str; 6] = [
    "CustomResourceDefinition",
    "HorizontalPodAutoscaler",
    "ResourceQuota",
    "ScaledObject",
    "StorageClass",
    "VerticalPodAutoscaler",
];
const CHARTS: [&str; 2] = ["HelmChart", "HelmRelease"];
/// A CronJob's containers are five levels down.
const DEEPEST: usize = 5;

pub fn makes_pods(document: &Document) -> bool {
    let is_among = |kinds: &[&str]| kinds.iter().any(|kind| kind.eq_ignore_ascii_case(&document.kind));
    !is_among(&MAKE_NONE) && (is_among(&CHARTS) || document.spec().is_some_and(|spec| asks_for_pods(&spec, DEEPEST)))
}

fn asks_for_pods(value: &Value, depth: usize) -> bool {
    let Some(fields) = value.as_object().filter(|_| depth > 0) else { return false };
    fields.contains_key("containers")
        || value["resources"].get("requests").is_some_and(|it| it.get("cpu").or(it.get("memory")).is_some())
        || COUNTS.iter().any(|count| fields.contains_key(*count))
        || fields.values().any(|field| asks_for_pods(field, depth - 1))
}
