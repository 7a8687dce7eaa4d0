use muster_cases::{Case, bought, bought_in, kept};
use muster_model::{Binding, KeepReason};

const DEAR: &str = "hetzner: {serverTypes: [ccx13, ccx33]}";

#[test]
fn the_heaviest_pool_that_can_take_a_pod_gets_it_and_price_decides_among_equals() {
    for (heavy, pod, expected) in [
        (format!("{DEAR}, weight: 10"), "", vec!["heavy"]),
        (format!("{DEAR}, weight: '0'"), "", vec!["workers"]),
        (format!("{DEAR}, weight: 10, paused: true"), "", vec!["workers"]),
        (format!("{DEAR}, weight: 10, monthlyBudget: 1"), "", vec!["workers"]),
        (format!("{DEAR}, weight: 10, node: {{taints: [{{key: own, effect: NoSchedule}}]}}"), "", vec!["workers"]),
        (format!("{DEAR}, weight: 10"), "spec: {nodeSelector: {muster.k3s/pool: workers}}", vec!["workers"]),
    ] {
        let mut case = Case::with_pool("");
        case.pool("heavy", &heavy);
        case.pods("web", 1, "1", pod);
        assert_eq!(bought_in(&case.plan()), expected, "{heavy}");
    }
}

#[test]
fn pods_overflow_from_one_weight_to_the_next_in_one_plan() {
    let mut case = Case::default();
    for weight in 0..14 {
        case.pool(&format!("p{weight:02}"), &format!("weight: {weight}, max: 1, hetzner: {{serverTypes: [cx23]}}"));
    }
    case.pods("web", 12, "1500m", "");
    let plan = case.plan();
    assert_eq!((bought_in(&plan)[0], plan.create.len(), plan.unplaceable.len()), ("p02", 12, 0));
}

#[test]
fn no_saving_moves_pods_to_a_new_server_of_a_lighter_pool() {
    let mut case = Case::with_pool("hetzner: {serverTypes: [ccx13]}, weight: 10");
    case.pods("web", 1, "1", "");
    case.settle();
    case.pool("cheap", "");
    assert_eq!(kept(&case.after_idling()), [KeepReason::PodsDoNotFit]);
    case.pool("cheap", "weight: 10");
    assert_eq!(bought_in(&case.after_idling()), ["cheap"]);
}

#[test]
fn a_dear_heavy_pool_does_not_keep_a_light_one_from_shrinking() {
    let mut case = Case::with_pool("hetzner: {serverTypes: [cx53]}");
    case.pods("web", 1, "1", "");
    case.settle();
    case.pool("workers", "");
    case.pool("heavy", "hetzner: {serverTypes: [ccx33]}, weight: 10");
    assert_eq!(bought(&case.after_idling()), ["cx23"]);
}

#[test]
fn of_two_servers_that_could_take_each_others_pods_the_lighter_goes() {
    let mut case = Case::with_pool("hetzner: {serverTypes: [cx23]}, min: 1");
    case.pool("heavy", "hetzner: {serverTypes: [cx33]}, min: 1, weight: 1");
    case.settle();
    case.pods("web", 2, "500m", "");
    let names = case.machine_names();
    case.cluster.pods.values_mut().zip(names).for_each(|(pod, node)| pod.binding = Binding::Bound(node.into()));
    case.cluster.pools.values_mut().for_each(|pool| pool.spec.min.0 = 0);
    let plan = case.after_idling();
    assert!(plan.remove.len() == 1 && plan.remove[0].machine.starts_with("workers"), "{:?}", plan.remove);
}
