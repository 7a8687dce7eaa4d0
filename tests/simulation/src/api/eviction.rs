//! Deleting a pod if its disruption budget allows it.

use serde_json::{Value, json};

use super::{
    request::Request,
    status::{Refusal, success},
    store::Store,
    writes,
};
use crate::json::Json;

pub fn evict(store: &mut Store, request: &Request) -> Result<Value, Refusal> {
    let pod = writes::existing(store, request)?;
    writes::check_preconditions(&pod, &request.body["deleteOptions"]["preconditions"])?;
    if pod["status"]["phase"] == "Running" && !pod.is_deleting() {
        charge_budget(store, &pod)?;
    }
    store.delete("pods", &pod.key());
    Ok(success())
}

fn charge_budget(store: &mut Store, pod: &Value) -> Result<(), Refusal> {
    let mut budgets = store.all("poddisruptionbudgets");
    budgets.retain(|budget| {
        budget["metadata"]["namespace"] == pod["metadata"]["namespace"]
            && pod["metadata"]["labels"].includes(&budget["spec"]["selector"]["matchLabels"])
    });
    let budget = match budgets.as_slice() {
        [] => return Ok(()),
        [budget] => budget,
        _ => return Err(Refusal::new(500, "This pod has more than one PodDisruptionBudget")),
    };
    let count = |field: &str| budget["status"][field].as_u64().unwrap_or(0);
    let is_met = count("currentHealthy") >= count("desiredHealthy") && count("desiredHealthy") > 0;
    if !pod.is_ready() && (is_met || budget["spec"]["unhealthyPodEvictionPolicy"] == "AlwaysAllow") {
        return Ok(());
    }
    let is_current = budget["status"]["observedGeneration"] == budget["metadata"]["generation"];
    if !is_current || count("disruptionsAllowed") == 0 {
        return Err(Refusal::new(429, "Cannot evict pod as it would violate the pod's disruption budget."));
    }
    let left = json!({"status": {"disruptionsAllowed": count("disruptionsAllowed") - 1}});
    store.merge("poddisruptionbudgets", &budget.key(), &left);
    Ok(())
}
