use std::collections::BTreeSet;

use k8s_openapi::api::{apps::v1 as apps, core::v1 as core, policy::v1::PodDisruptionBudget};
use muster_cases::{Case, bought, kept, waiting, yaml};
use muster_model::{Binding, KeepReason::*, WaitReason};

const APART: &str = "spec: {affinity: {podAntiAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [\
    {weight: 1, podAffinityTerm: {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: web}}}}]}}}";

/// Seven pods of one core on a server with dedicated cores, in a pool that now allows this too.
fn on_a_dear_server(pool: &str) -> Case {
    let mut case = Case::with_pool("hetzner: {serverTypes: [ccx33]}");
    case.pods("web", 7, "1", "");
    case.settle();
    case.pool("workers", pool);
    case
}

/// One cx23 for each of these many pods of `web`.
fn one_pod_each(count: usize, more: &str) -> Case {
    let mut case = Case::with_pool("hetzner: {serverTypes: [cx23]}");
    case.pods("filler", count, "1500m", "");
    case.settle();
    case.delete_pods("filler");
    case.pods("web", count, "100m", more);
    let names = case.machine_names();
    case.cluster.pods.values_mut().zip(names).for_each(|(pod, node)| pod.binding = Binding::Bound(node.into()));
    case
}

#[test]
fn each_evicted_pod_has_its_place_on_the_servers_that_were_bought_for_it() {
    let mut case = on_a_dear_server("hetzner: {serverTypes: [ccx33, cx33]}");
    let plan = case.after_idling();
    assert_eq!((bought(&plan), plan.moves.len()), (vec!["cx33"; 3], 0));
    case.carry_out(&plan);

    let mut from_files = case.clone();
    from_files.cluster.machines.values_mut().for_each(|machine| machine.spec.moves.clear());
    for plan in [case.plan(), from_files.plan()] {
        let nodes: BTreeSet<_> = plan.moves.iter().map(|it| &it.node).collect();
        assert_eq!((plan.remove.len(), plan.moves.len(), nodes.len(), plan.create.len()), (1, 7, 3, 0));
    }
}

#[test]
fn pods_move_to_a_cheaper_pool_if_they_may_and_min_is_made_up() {
    let mut case = on_a_dear_server("hetzner: {serverTypes: [ccx13, ccx33]}, min: 1");
    case.pool("tainted", "node: {taints: [{key: own, effect: NoSchedule}]}");
    assert_eq!(bought(&case.after_idling()), [""; 0]);
    case.pool("cheap", "");
    let plan = case.after_idling();
    let mut pools: Vec<_> = plan.create.iter().map(|it| (it.pool.as_str(), it.server_type.as_str())).collect();
    pools.sort_unstable();
    assert_eq!(pools, [("cheap", "cx43"), ("workers", "ccx13")]);
}

#[test]
fn an_adopted_server_is_replaced_for_money_only_if_its_price_was_given() {
    for (is_assumed, expected) in [(true, vec![]), (false, vec!["cx43"])] {
        let mut case = on_a_dear_server("hetzner: {serverTypes: [ccx33, cx43]}");
        case.cluster
            .machines
            .values_mut()
            .for_each(|it| it.spec.server.as_mut().unwrap().cost_is_assumed = Some(is_assumed));
        let plan = case.after_idling();
        assert_eq!(bought(&plan), expected);
        assert_eq!(plan.keep[0].why.detail.contains("unknown price"), is_assumed);
    }
}

#[test]
fn the_lowest_cost_overlooks_what_protects_a_machine() {
    let mut case = on_a_dear_server("");
    case.cluster.nodes.values_mut().for_each(|node| node.protected_by = Some("an annotation"));
    let snapshot = case.snapshot();
    assert_eq!(muster_planner::lowest_cost(&snapshot, &muster_lifecycle::observe(&snapshot)).to_string(), "16.49");
}

#[test]
fn replicas_that_prefer_to_be_apart_keep_two_nodes_and_no_more() {
    let plan = one_pod_each(4, APART).after_idling();
    assert_eq!((plan.remove.len(), kept(&plan)), (2, vec![ReplicasApart; 2]));
    assert_eq!(one_pod_each(4, "").after_idling().remove.len(), 3);
}

#[test]
fn new_replicas_that_prefer_to_be_apart_are_parted_where_that_is_free() {
    let mut case = Case::with_pool("hetzner: {serverTypes: [cx23]}");
    case.pods("web", 2, "900m", APART);
    assert_eq!(bought(&case.plan()), ["cx23"]);
    case.pods("other", 2, "950m", "");
    let plan = case.plan();
    let replicas: Vec<_> =
        plan.create.iter().map(|it| it.pods.iter().filter(|pod| pod.contains("web")).count()).collect();
    assert_eq!(replicas, [1, 1]);
}

#[test]
fn a_draining_node_is_no_domain_for_a_spread_that_honours_taints() {
    for (policy, removed) in [("Honor", 1), ("Ignore", 0)] {
        let spread = format!(
            "spec: {{topologySpreadConstraints: [{{maxSkew: 1, minDomains: 2, topologyKey: kubernetes.io/hostname, \
             whenUnsatisfiable: DoNotSchedule, nodeTaintsPolicy: {policy}, labelSelector: {{matchLabels: {{app: web}}}}}}]}}"
        );
        let mut case = one_pod_each(3, &spread);
        let plan = case.after_idling();
        assert_eq!(plan.remove.len(), removed, "{policy}");
        case.write(&plan);
        assert_eq!((case.plan().remove.len(), case.plan().create.len()), (removed, 0), "{policy}");
    }
}

#[test]
fn replicas_under_one_budget_leave_a_node_one_after_the_other() {
    let mut case = Case::with_pool("");
    case.pods("web", 3, "100m", "");
    case.settle();
    case.add::<core::Node>(yaml("metadata: {name: own}, status: {allocatable: {cpu: '4', pods: '110'}}"));
    for (allowed, removed) in [(0, 0), (1, 1)] {
        case.add::<PodDisruptionBudget>(yaml(&format!(
            "metadata: {{name: web, namespace: default}}, spec: {{selector: {{matchLabels: {{app: web}}}}}}, status: {{disruptionsAllowed: {allowed}}}"
        )));
        assert_eq!(case.after_idling().remove.len(), removed);
    }
}

#[test]
fn pods_that_might_not_be_created_again_are_not_moved_to_save_money() {
    let webhook = "Internal error occurred: failed calling webhook";
    for (set, message, minutes_ago, is_kept) in [
        ("web", "violates PodSecurity", 600, true),
        ("web", webhook, 600, true),
        ("web", "exceeded quota: q, requested: pods=1, used: pods=2, limited: pods=0", 0, true),
        ("web", "exceeded quota: q, requested: cpu=1,pods=1, used: cpu=1500m,pods=2, limited: cpu=2,pods=2", 0, false),
        ("other", "violates PodSecurity", 0, false),
        ("other", webhook, 45, true),
        ("other", webhook, 55, false),
    ] {
        let mut case = one_pod_each(2, "");
        case.cluster.pods.values_mut().for_each(|pod| pod.workload = String::from("default/ReplicaSet/web").into());
        let since = muster_shared::values::Period::minutes(minutes_ago).before(case.now);
        case.add::<apps::ReplicaSet>(yaml(&format!(
            "metadata: {{name: {set}, namespace: default}}, spec: {{replicas: 2, selector: {{}}}}, status: {{replicas: 1, conditions: \
             [{{type: ReplicaFailure, status: 'True', reason: FailedCreate, message: '{message}', lastTransitionTime: '{since}'}}]}}"
        )));
        let plan = case.after_idling();
        assert_eq!(kept(&plan) == [ReplicaFailure; 2], is_kept, "{set}: {message}, {minutes_ago}");
    }
}

#[test]
fn pods_in_a_rollout_are_not_moved_to_save_money() {
    let mut case = one_pod_each(2, "");
    let set_revisions = |case: &mut Case, hashes: [&str; 2]| {
        for (pod, hash) in case.cluster.pods.values_mut().zip(hashes) {
            pod.workload = format!("default/ReplicaSet/web-{hash}").into();
            std::sync::Arc::make_mut(&mut pod.labels).insert("pod-template-hash".into(), hash.into());
        }
    };
    set_revisions(&mut case, ["5d9c", "77f4"]);
    assert_eq!(kept(&case.after_idling()), [RollingOut; 2]);
    set_revisions(&mut case, ["77f4", "77f4"]);
    assert_eq!(case.after_idling().remove.len(), 1);
}

#[test]
fn a_daemon_pod_that_waits_for_room_on_its_node_is_listed() {
    let mut case = one_pod_each(1, "");
    let node = case.machine_names().remove(0);
    let more = format!(
        "metadata: {{ownerReferences: [{{apiVersion: apps/v1, kind: DaemonSet, name: logs, uid: '1', controller: true}}]}}, \
         spec: {{nodeSelector: {{kubernetes.io/hostname: {node}}}}}"
    );
    case.pods("logs", 1, "1850m", &more);
    let plan = case.plan();
    assert_eq!((bought(&plan), waiting(&plan)), (vec![], vec![WaitReason::NodeFull]));
    assert!(plan.unplaceable[0].why.detail.contains(&node));
}

#[test]
fn only_a_replica_whose_rollout_would_run_two_gets_its_successor_first() {
    let volume = "spec: {volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]}";
    for (deployment, mode, expected) in [
        ("replicas: 1", "Many", true),
        ("strategy: {rollingUpdate: {maxSurge: 1%}}", "Many", true),
        ("strategy: {rollingUpdate: {maxSurge: 0}}", "Many", false),
        ("strategy: {type: Recreate}", "Many", false),
        ("replicas: 2", "Many", false),
        ("replicas: 1", "Once", false),
    ] {
        let mut case = Case::default();
        let owner = "{apiVersion: apps/v1, kind: ReplicaSet, name: web-5d9c, uid: '1', controller: true}";
        case.pods(
            "web",
            1,
            "1",
            &format!("metadata: {{labels: {{pod-template-hash: 5d9c}}, ownerReferences: [{owner}]}}, {volume}"),
        );
        let object =
            |name: &str, spec: &str| yaml(&format!("metadata: {{name: {name}, namespace: default}}, spec: {{{spec}}}"));
        case.add::<core::PersistentVolumeClaim>(object("data", &format!("accessModes: [ReadWrite{mode}]")));
        case.add::<apps::ReplicaSet>(object("web-5d9c", "selector: {}"));
        case.add::<apps::Deployment>(object("web", &format!("{deployment}, selector: {{}}, template: {{}}")));
        let can = case.snapshot().can_start_successor_first(&case.cluster.pods["default/web-0"]);
        assert_eq!(can, expected, "{deployment}, {mode}");
    }
}

#[test]
fn servers_that_share_a_budget_all_run_their_idle_time_and_then_take_turns() {
    let mut case = one_pod_each(3, "");
    let allow = |case: &mut Case, allowed: u32| {
        case.add::<PodDisruptionBudget>(yaml(&format!(
            "metadata: {{name: web, namespace: default}}, spec: {{selector: {{matchLabels: {{app: web}}}}}}, status: {{disruptionsAllowed: {allowed}}}"
        )));
    };
    allow(&mut case, 1);
    let plan = case.after_idling();
    assert_eq!((plan.remove.len(), kept(&plan)), (1, vec![DisruptionBudget, PodsDoNotFit]));
    case.carry_out(&plan);
    allow(&mut case, 0);
    case.settle();
    assert_eq!(case.machine_names().len(), 2);
    allow(&mut case, 1);
    assert_eq!(case.plan().remove.len(), 1);
}

#[test]
fn a_pool_at_its_max_is_never_passed_but_its_pods_may_move_to_another() {
    let mut case = on_a_dear_server("hetzner: {serverTypes: [ccx33, cx43]}, max: 1");
    let plan = case.after_idling();
    assert_eq!((bought(&plan), plan.remove.len(), kept(&plan)), (vec![], 0, vec![NoRoomForReplacement]));
    case.pool("other", "hetzner: {serverTypes: [cx33]}");
    assert_eq!(bought(&case.plan()), ["cx33"; 3]);
}

#[test]
fn a_pool_close_to_its_budget_begins_with_the_server_whose_successor_costs_least() {
    let mut case = Case::with_pool("hetzner: {serverTypes: [ccx33]}");
    case.pods("large", 5, "7900m", "");
    case.settle();
    case.pool("workers", "hetzner: {serverTypes: [ccx33, cpx22]}");
    case.pods("small", 1, "1500m", "");
    case.settle();
    let budget = case.plan().monthly_cost.before.as_f64() + 7.0;
    case.pool("workers", &format!("hetzner: {{serverTypes: [ccx33, cpx22, cx23, cx43]}}, monthlyBudget: {budget:.2}"));
    assert_eq!(bought(&case.after_idling()), ["cx23"]);
}

#[test]
fn a_replacement_that_keeps_failing_is_tried_ever_more_rarely() {
    let mut case = on_a_dear_server("hetzner: {serverTypes: [ccx33, cx43]}");
    let mut hours = Vec::new();
    for hour in 0..75 {
        let plan = case.after_idling();
        if let [successor] = &plan.create[..] {
            hours.push(hour);
            case.carry_out(&plan);
            case.add::<core::Node>(yaml(&format!(
                "metadata: {{name: {}}}, status: {{allocatable: {{cpu: '1', pods: '110'}}}}",
                successor.name
            )));
            // No further server may make up for it.
            case.pool("workers", "hetzner: {serverTypes: [ccx33, cx43]}, max: 2");
            case.write(&case.plan());
            case.remove(&successor.name);
        }
        case.wait(50);
    }
    assert_eq!(hours, [0, 2, 6, 22, 46, 70]);
}
