//! The room of expendable pods, which the scheduler gives to any pod that may preempt.

use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use muster_cases::{Case, bought, waiting, yaml};
use muster_model::WaitReason;

fn fill(case: &mut Case, node: &str, cpu: &str, metadata: &str) {
    case.pods("batch", 1, cpu, &format!("metadata: {{{metadata}}}, spec: {{priority: -100, nodeName: {node}}}"));
}

#[test]
fn a_successor_that_expendable_pods_have_filled_still_takes_over() {
    let mut case = Case::with_pool("hetzner: {serverTypes: [ccx33]}");
    case.pods("web", 7, "1", "");
    case.settle();
    case.pool("workers", "hetzner: {serverTypes: [ccx33, cx43]}");
    let plan = case.after_idling();
    case.carry_out(&plan);
    fill(&mut case, &plan.create[0].name, "7", "");

    for pass in ["chosen", "draining"] {
        let plan = case.plan();
        assert_eq!((plan.remove.len(), plan.moves.len(), plan.create.len()), (1, 7, 0), "{pass}");
        case.write(&plan);
    }
}

const PROTECTED: &str = "annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: 'false'}";

fn with_a_filled_server(pool: &str, metadata: &str) -> Case {
    let mut case = Case::with_pool(&format!("{pool}, hetzner: {{serverTypes: [cx23]}}"));
    case.settle();
    let node = case.machine_names().remove(0);
    fill(&mut case, &node, "1500m", metadata);
    case
}

#[test]
fn a_server_is_bought_for_their_room_only_where_preemption_would_fail_or_do_harm() {
    let seeking = "affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [\
                   {topologyKey: topology.kubernetes.io/region, labelSelector: {matchLabels: {app: batch}}}]}}";
    for (of_web, of_batch, servers) in [
        ("", "", 0),
        ("preemptionPolicy: Never", "", 1),
        (seeking, "", 1),
        ("", PROTECTED, 1),
        ("", "deletionTimestamp: '2026-12-01T00:00:00Z'", 1),
        ("", "labels: {has-budget: 'true'}", 1),
    ] {
        let mut case = with_a_filled_server("min: 1", of_batch);
        case.add::<PodDisruptionBudget>(yaml(
            "metadata: {name: batch, namespace: default}, spec: {selector: {matchLabels: {has-budget: 'true'}}}",
        ));
        case.pods("web", 1, "1", &format!("spec: {{{of_web}}}"));
        assert_eq!(bought(&case.plan()).len(), servers, "{of_web} {of_batch}");
    }
}

#[test]
fn not_even_a_protected_one_gets_a_server_by_way_of_spare() {
    assert_eq!(with_a_filled_server("spare: {cpu: 1}", PROTECTED).plan().create, []);
}

#[test]
fn one_expendable_pod_does_not_get_the_room_of_another() {
    let mut case = Case::with_pool("min: 1, hetzner: {serverTypes: [cx23]}");
    case.settle();
    case.pods("batch", 2, "1500m", "spec: {priority: -100}");
    let plan = case.plan();
    assert_eq!((plan.placements.len(), waiting(&plan)), (1, vec![WaitReason::Expendable]));
}
