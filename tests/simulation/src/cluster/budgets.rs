//! Keeps the status of each disruption budget. Its limits must be numbers, not percentages.

use serde_json::json;

use crate::{json::Json, world::World};

pub fn run(world: &mut World) {
    let store = &mut world.api.store;
    for budget in store.all("poddisruptionbudgets") {
        let (namespace, spec) = (&budget["metadata"]["namespace"], &budget["spec"]);
        let mut pods = store.all("pods");
        pods.retain(|pod| {
            pod["metadata"]["namespace"] == *namespace
                && pod["metadata"]["labels"].includes(&spec["selector"]["matchLabels"])
        });
        let healthy = pods.iter().filter(|pod| pod.is_ready() && !pod.is_deleting()).count() as u64;
        let (expected, desired) = match spec["maxUnavailable"].as_u64() {
            Some(unavailable) => {
                let owns_some = |uid: &str| pods.iter().any(|pod| pod.owner().is_some_and(|owner| owner["uid"] == uid));
                let sets = store.all("replicasets").into_iter().filter(|set| owns_some(set.uid()));
                let replicas: u64 = sets.filter_map(|set| set["spec"]["replicas"].as_u64()).sum();
                (replicas, replicas.saturating_sub(unavailable))
            }
            None => (pods.len() as u64, spec["minAvailable"].as_u64().unwrap()),
        };
        let status = json!({
            "observedGeneration": budget["metadata"]["generation"],
            "expectedPods": expected,
            "desiredHealthy": desired,
            "currentHealthy": healthy,
            "disruptionsAllowed": if expected == 0 { 0 } else { healthy.saturating_sub(desired) },
        });
        if budget["status"] != status {
            store.merge("poddisruptionbudgets", &budget.key(), &json!({"status": status}));
        }
    }
}
