//! Which room counts as `spare`, and how it is had within the limits.

use muster_cases::{Case, bought, bought_in};
use muster_model::Binding;

const SMALL: &str = "hetzner: {serverTypes: [cx23]}";

#[test]
fn an_expendable_pod_takes_none() {
    for (priority, servers) in [(-100, 0), (0, 1)] {
        let mut case = Case::with_pool(&format!("spare: {{cpu: 1500m}}, {SMALL}"));
        case.settle();
        let node = case.machine_names().remove(0);
        case.pods("batch", 1, "1500m", &format!("spec: {{priority: {priority}, nodeName: {node}}}"));
        assert_eq!(case.plan().create.len(), servers);
    }
}

#[test]
fn a_cordoned_node_has_none() {
    let mut case = Case::with_pool(&format!("spare: {{cpu: 1500m}}, {SMALL}"));
    case.settle();
    let node = case.machine_names().remove(0);
    case.cluster.nodes.get_mut(&node).unwrap().cordoned = true;
    assert!(case.plan().create.is_empty(), "an upgrade tool may cordon a new node for a moment");
    case.wait(2);
    assert_eq!(bought(&case.plan()), ["cx23"]);

    // Nor is it kept for that, which would leave a full pool without any.
    case.pool("workers", &format!("max: 1, spare: {{cpu: 1500m}}, {SMALL}"));
    case.write(&case.plan());
    case.wait(61);
    let plan = case.after_idling();
    assert_eq!(plan.remove.len(), 1);
    case.write(&plan);
    let next = case.plan();
    assert_eq!((next.remove.len(), next.keep.len()), (1, 0), "its removal is called off");
    case.write(&next);
    assert!(case.cluster.machines[&node].spec.removal.is_some(), "its removal is called off");
}

#[test]
fn a_member_has_none_if_it_has_a_taint_of_its_own() {
    let taints = "taints: [{key: own, effect: NoSchedule}]";
    for (of_pool, servers) in [("", 2), (taints, 1)] {
        let members = format!("members: [{{name: shop, {taints}}}]");
        let case = Case::with_pool(&format!("spare: {{cpu: 1}}, {members}, node: {{{of_pool}}}, {SMALL}"));
        assert_eq!(case.plan().create.len(), servers);
    }
}

#[test]
fn small_servers_for_min_or_for_pods_do_not_take_the_places_that_it_needs() {
    let plan = Case::with_pool("min: 3, max: 3, spare: {cpu: 8}").plan();
    assert_eq!((plan.create.len(), plan.warnings), (3, vec![]));

    let mut case = Case::with_pool("max: 1, spare: {cpu: 2}");
    case.pods("web", 1, "500m", "");
    assert_eq!(bought(&case.plan()), ["cx33"]);
}

#[test]
fn that_of_another_pool_does_not_keep_an_expired_server() {
    let mut case = Case::with_pool(SMALL);
    case.pods("web", 1, "1500m", "");
    case.settle();
    case.pool("burst", &format!("spare: {{cpu: 1500m}}, {SMALL}"));
    case.settle();
    case.pool("workers", &format!("maxAge: 720h, {SMALL}"));
    case.wait(720 * 60);
    let plan = case.plan();
    assert_eq!(bought_in(&plan), ["workers"]);
    case.carry_out(&plan);
    assert_eq!(case.plan().remove.len(), 1);
}

#[test]
fn a_dear_server_that_holds_it_is_replaced_by_cheap_ones_that_do() {
    for pods in [0, 1] {
        let mut case = Case::with_pool("spare: {cpu: 3}, hetzner: {serverTypes: [ccx33]}");
        case.pods("web", pods, "1", "");
        case.settle();
        case.pool("workers", "spare: {cpu: 3}, hetzner: {serverTypes: [ccx33, cx23]}");
        let plan = case.after_idling();
        assert_eq!(bought(&plan), vec!["cx23"; 2 + pods]);
        case.carry_out(&plan);
        let plan = case.plan();
        assert_eq!((plan.remove.len(), plan.create.len()), (1, 0));
        case.carry_out(&plan);
        case.settle();
        let plan = case.after_idling();
        assert_eq!((plan.remove.len(), plan.create.len()), (0, 0));
    }
}

#[test]
fn an_outdated_server_that_holds_it_is_replaced_by_as_many_as_it_takes() {
    let mut case = Case::with_pool("spare: {cpu: 3}, hetzner: {serverTypes: [cx33]}");
    case.settle();
    case.pool("workers", &format!("spare: {{cpu: 3}}, {SMALL}"));
    assert_eq!(bought(&case.plan()), ["cx23"; 2]);
}

#[test]
fn a_replacement_counts_on_no_idle_server_for_it_or_for_min() {
    for wanted in ["spare: {cpu: 1500m}", "min: 2"] {
        let mut case = Case::with_pool("hetzner: {serverTypes: [ccx33]}");
        case.pods("filler", 3, "7", "");
        case.settle();
        case.delete_pods("filler");
        case.pods("web", 2, "900m", "");
        let names = case.machine_names();
        case.cluster.pods.values_mut().zip(names).for_each(|(pod, node)| pod.binding = Binding::Bound(node.into()));
        case.pool("workers", &format!("{wanted}, hetzner: {{serverTypes: [ccx33, cx23]}}"));
        let plan = case.after_idling();
        assert_eq!((plan.remove.len(), bought(&plan)), (1, vec!["cx23"; 2]), "{wanted}");
    }
}

#[test]
fn the_lowest_cost_pays_for_it() {
    let mut case = Case::with_pool("spare: {cpu: 3}, hetzner: {serverTypes: [ccx33]}");
    case.pods("web", 1, "1", "");
    case.settle();
    case.pool("workers", "spare: {cpu: 3}, hetzner: {serverTypes: [ccx33, cx23]}");
    let snapshot = case.snapshot();
    let three_cx23 = "17.97";
    assert_eq!(muster_planner::lowest_cost(&snapshot, &muster_lifecycle::observe(&snapshot)).to_string(), three_cx23);
}

#[test]
fn more_than_any_pool_could_hold_ends_the_search_for_savings() {
    let mut case = Case::with_pool("max: 1, spare: {cpu: 1000000000}");
    case.settle();
    let plan = case.after_idling();
    assert_eq!((plan.create.len(), plan.remove.len()), (0, 0));
}
