//! What a pod asks of a node, by the arithmetic of kube-scheduler.

use k8s_openapi::api::core::v1::{Container, ContainerStatus, PodSpec, PodStatus, ResourceRequirements};

use super::{ResourceList, Resources};

pub(super) fn is_sidecar(container: &Container) -> bool {
    container.restart_policy.as_deref() == Some("Always")
}

/// The API server fills a missing request from its limit. Templates and files have not been through that.
fn with_defaults(resources: Option<&ResourceRequirements>) -> ResourceList {
    let lists = resources.into_iter().flat_map(|resources| [&resources.limits, &resources.requests]);
    lists.flatten().flatten().map(|(name, amount)| (name.clone(), amount.clone())).collect()
}

/// During an in-place resize a container holds the larger of what it has and what it wants,
/// unless the node has said that it can never have that.
fn container_requests(container: &Container, status: Option<&PodStatus>) -> Resources {
    let wanted = Resources::from_list(Some(&with_defaults(container.resources.as_ref())));
    let Some(status) = status else { return wanted };
    let mut reports = status.container_statuses.iter().chain(&status.init_container_statuses).flatten();
    let Some(ContainerStatus { resources: Some(applied), allocated_resources, .. }) =
        reports.find(|report| report.name == container.name)
    else {
        return wanted;
    };
    let mut conditions = status.conditions.iter().flatten();
    let infeasible = conditions.any(|c| c.type_ == "PodResizePending" && c.reason.as_deref() == Some("Infeasible"));
    let mut held = if infeasible { Resources::default() } else { wanted };
    held.raise_to(&Resources::from_list(applied.requests.as_ref()));
    held.raise_to(&Resources::from_list(allocated_resources.as_ref()));
    held
}

pub(super) fn pod_requests(spec: &PodSpec, status: Option<&PodStatus>) -> Resources {
    let (mut total, mut init_peak) = (Resources::default(), Resources::default());
    for container in spec.init_containers.iter().flatten() {
        if is_sidecar(container) {
            total.add(&container_requests(container, status));
        } else {
            // It runs beside the sidecars that are listed before it.
            let mut during = container_requests(container, None);
            during.add(&total);
            init_peak.raise_to(&during);
        }
    }
    for container in &spec.containers {
        total.add(&container_requests(container, status));
    }
    total.raise_to(&init_peak);
    apply_pod_level(&mut total, spec);
    total.add(&Resources::from_list(spec.overhead.as_ref()));
    total.pods = 1;
    total
}

fn apply_pod_level(total: &mut Resources, spec: &PodSpec) {
    let Some(pod_level) = &spec.resources else { return };
    for (name, amount) in with_defaults(Some(pod_level)) {
        let requested = pod_level.requests.as_ref().is_some_and(|requests| requests.contains_key(&name));
        let mut containers = spec.containers.iter().chain(spec.init_containers.iter().flatten());
        // A pod-level limit stands in for the request only where no container names that resource.
        let from_containers = containers.any(|c| with_defaults(c.resources.as_ref()).contains_key(&name));
        let huge_pages = name.starts_with("hugepages-");
        if huge_pages || (matches!(name.as_str(), "cpu" | "memory") && (requested || !from_containers)) {
            total.set(&name, &amount);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn container(name: &str, cpu: &str) -> Value {
        json!({"name": name, "resources": {"requests": {"cpu": cpu}}})
    }

    fn cpu(spec: Value, status: Value) -> i64 {
        pod_requests(&from_value(spec).unwrap(), Some(&from_value(status).unwrap())).cpu
    }

    #[test]
    fn an_init_container_runs_beside_earlier_sidecars_only() {
        let mut sidecar = container("side", "300m");
        sidecar["restartPolicy"] = "Always".into();
        let spec = |init: Value| json!({"initContainers": init, "containers": [container("main", "100m")]});
        assert_eq!(cpu(spec(json!([sidecar, container("init", "1")])), json!({})), 1300);
        assert_eq!(cpu(spec(json!([container("init", "1"), sidecar])), json!({})), 1000);
        assert_eq!(cpu(spec(json!([container("init", "50m"), sidecar])), json!({})), 400);
    }

    #[test]
    fn pod_level_requests_replace_the_sum_and_overhead_comes_on_top() {
        let spec = |level: Value| json!({"containers": [container("main", "100m")], "resources": level, "overhead": {"cpu": "10m"}});
        assert_eq!(cpu(spec(json!({"requests": {"cpu": "2"}})), json!({})), 2010);
        assert_eq!(cpu(spec(json!({"limits": {"cpu": "2"}})), json!({})), 110);
    }

    #[test]
    fn a_limit_stands_in_for_a_missing_request() {
        assert_eq!(
            cpu(json!({"containers": [{"name": "main", "resources": {"limits": {"cpu": "2"}}}]}), json!({})),
            2000
        );
    }

    #[test]
    fn a_resize_holds_the_larger_amount_unless_it_is_infeasible() {
        let spec = |cpu| json!({"containers": [container("main", cpu)]});
        let mut status = json!({"containerStatuses": [{"name": "main", "resources": {"requests": {"cpu": "1"}}}]});
        assert_eq!(cpu(spec("500m"), status.clone()), 1000);
        assert_eq!(cpu(spec("64"), status.clone()), 64_000);
        status["conditions"] = json!([{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]);
        assert_eq!(cpu(spec("64"), status), 1000);
    }
}
