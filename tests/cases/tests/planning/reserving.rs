//! What the kubelet keeps from pods, and what is learnt from machines' reports.

use muster_cases::{Case, bought, yaml};
use muster_model::PoolStep;
use muster_shared::resources::{Capacity, NodeProfile};
use serde_json::json;

fn with_arguments(pool: &str, arguments: &[&str]) -> Case {
    let mut case = Case::with_pool(pool);
    let spec = json!({"k3sConfig": {"kubelet-arg+": arguments}});
    case.add::<NodeProfile>(json!({"metadata": {"name": "default"}, "spec": spec}));
    case
}

#[test]
fn a_profiles_reservations_take_room_on_a_new_server() {
    for (argument, requests, server_type) in [
        ("v=2", "cpu: 1900m, memory: 3Gi, ephemeral-storage: 34G", "cx23"),
        ("kube-reserved=cpu=1m", "cpu: 1900m", "cx33"),
        ("eviction-hard=memory.available<500Mi", "memory: 3Gi", "cx33"),
        ("system-reserved=ephemeral-storage=1Gi", "ephemeral-storage: 34G", "cx33"),
    ] {
        let mut case = with_arguments("", &[argument]);
        case.pods(
            "web",
            1,
            "1",
            &format!("spec: {{containers: [{{name: main, resources: {{requests: {{{requests}}}}}}}]}}"),
        );
        assert_eq!(bought(&case.plan()), [server_type], "{argument}");
    }
}

#[test]
fn a_profiles_pod_limit_counts_before_any_node_has_reported() {
    for (limit, servers) in [("max-pods=50", 3), ("max-pods=150", 1)] {
        let mut case = with_arguments("", &[limit]);
        case.pods("web", 150, "1m", "");
        assert_eq!(case.plan().create.len(), servers, "{limit}");
    }
}

#[test]
fn no_server_is_bought_that_the_agent_would_refuse() {
    assert_eq!(bought(&with_arguments("min: 1", &["kube-reserved=memory=4Gi"]).plan()), ["cx33"]);
    for (argument, cause) in [("kube-reserved=cpu=99", "too small"), ("kube-reserved=memory=1GB", "is not a quantity")]
    {
        let mut case = with_arguments("min: 1", &[argument]);
        case.pods("web", 1, "1", "");
        let plan = case.plan();
        assert!(plan.create.is_empty() && format!("{:?}", plan.pool_steps).contains(cause), "{plan:#?}");
    }
}

/// What the pool learns of the type from one machine that reports this many pods.
fn learnt(arguments: &[&str], pods: u32) -> Option<Capacity> {
    let mut case = with_arguments("min: 1", arguments);
    case.settle();
    let report = yaml(&format!("capacity: {{cpu: 2, memory: 3800Mi, ephemeralStorage: 38G, pods: {pods}}}"));
    case.cluster.machines.values_mut().next().unwrap().status = serde_json::from_value(report).unwrap();
    case.plan().pool_steps.iter().find_map(|(_, step)| match step {
        PoolStep::Report(status) => status.measured.get("cx23").copied(),
        _ => None,
    })
}

#[test]
fn only_a_kubelets_report_is_learnt_from_and_never_a_profiles_pod_limit() {
    assert_eq!(learnt(&[], 0), None);
    assert_eq!(learnt(&["max-pods=50"], 0), None);
    assert_eq!(learnt(&[], 120).unwrap().pods, 120);
    for limit in [50, 200] {
        let capacity = learnt(&[&format!("max-pods={limit}")], limit).unwrap();
        assert_eq!((capacity.memory.to_string().as_str(), capacity.pods), ("3800Mi", 110));
    }
}
