use k8s_openapi::api::{apps::v1 as apps, core::v1 as core};
use muster_cases::{Case, bought, waiting, yaml};
use muster_model::{Binding, Source, WaitReason::*};
use muster_shared::{
    keys,
    resources::{MachineStatus, Stage},
    values::Period,
};
use serde_json::json;

const NONE: [&str; 0] = [];

#[test]
fn one_larger_server_is_bought_where_it_costs_less_than_two_small_ones() {
    let mut case = Case::with_pool("");
    case.pods("web", 2, "1500m", "");
    assert_eq!(bought(&case.plan()), ["cx33"]);
}

#[test]
fn servers_that_min_calls_for_hold_the_pods_too() {
    let mut case = Case::with_pool("min: 2");
    case.pods("web", 2, "1500m", "");
    assert_eq!(bought(&case.plan()), ["cx23", "cx23"]);
}

#[test]
fn a_binding_limit_goes_to_the_higher_priority() {
    for (limit, reason) in [("max: 1", PoolAtMax), ("monthlyBudget: 31", OverBudget)] {
        let mut case = Case::with_pool(limit);
        case.pods("batch", 3, "5", "");
        case.pods("urgent", 1, "15", "spec: {priority: 10}");
        let plan = case.plan();
        assert_eq!(plan.create[0].pods, ["default/urgent-0"]);
        assert_eq!(waiting(&plan), [reason; 3]);
    }
}

#[test]
fn a_budget_beats_min_and_the_plan_says_so() {
    let plan = Case::with_pool("min: 3, monthlyBudget: 12").plan();
    assert_eq!(bought(&plan), ["cx23", "cx23"]);
    assert!(plan.warnings[0].contains("stays 1 below its min") && plan.warnings[0].contains("monthlyBudget"));
}

#[test]
fn spare_room_is_kept_beside_the_pods() {
    let mut case = Case::with_pool("spare: {cpu: 3}");
    case.settle();
    assert_eq!(bought(&case.plan()), NONE);
    case.pods("web", 1, "2", "");
    assert_eq!(bought(&case.plan()), ["cx23"]);
}

#[test]
fn a_preference_guides_the_choice_and_gives_way_to_a_limit() {
    let prefers = "spec: {affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: \
        [{weight: 1, preference: {matchExpressions: [{key: kubernetes.io/arch, operator: In, values: [arm64]}]}}]}}}";
    for (max, expected) in [(5, "cax11"), (0, "cx23")] {
        let mut case = Case::with_pool("");
        case.pool("arm", &format!("max: {max}, hetzner: {{serverTypes: ['cax*']}}"));
        case.pods("web", 1, "1", prefers);
        assert_eq!(bought(&case.plan()), [expected]);
    }
}

#[test]
fn an_unusable_pool_stops_no_other_and_explains_its_own_pods() {
    let mut case = Case::with_pool("");
    case.pool("typo", "hetzner: {serverTypes: [xc23]}, node: {labels: {team: a}}");
    case.pods("web", 1, "1", "");
    case.pods("team", 1, "1", "spec: {nodeSelector: {team: a}}");
    let plan = case.plan();
    assert_eq!((bought(&plan), waiting(&plan)), (vec!["cx23"], vec![PoolUnusable]));
    assert!(plan.warnings[0].contains("xc23"));
}

#[test]
fn each_pod_that_gets_no_server_is_told_why_with_the_numbers() {
    let requests =
        |resources| format!("spec: {{containers: [{{name: main, resources: {{requests: {{{resources}}}}}}}]}}");
    for (more, reason, words) in [
        (requests("memory: 64Gi"), TooLarge, "needs 64Gi; the largest, cx53, has 29.3Gi"),
        (requests("nvidia.com/gpu: '1'"), ResourceNotOffered, "1 of nvidia.com/gpu"),
        ("spec: {nodeSelector: {team: b}}".into(), NoMatchingPool, "team=b"),
        ("spec: {schedulingGates: [{name: quota}]}".into(), Gated, "quota"),
        ("spec: {priority: -11}".into(), Expendable, "-11"),
        ("spec: {schedulerName: volcano}".into(), NotModelled, "volcano"),
        (
            "spec: {volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]}".into(),
            VolumeNotReady,
            "default/data",
        ),
    ] {
        let mut case = Case::with_pool("");
        case.pods("web", 1, "1", &more);
        let plan = case.plan();
        assert_eq!((bought(&plan), waiting(&plan)), (vec![], vec![reason]));
        assert!(plan.unplaceable[0].why.detail.contains(words), "{:?}", plan.unplaceable);
    }
}

#[test]
fn min_domains_spreads_a_workload_over_the_pools_locations() {
    let mut case = Case::with_pool("hetzner: {locations: [fsn1, nbg1, hel1]}");
    case.pods(
        "web",
        6,
        "100m",
        "spec: {topologySpreadConstraints: [{maxSkew: 1, minDomains: 3, whenUnsatisfiable: DoNotSchedule, \
        topologyKey: topology.kubernetes.io/zone, labelSelector: {matchLabels: {app: web}}}]}",
    );
    let mut places: Vec<_> =
        case.plan().create.into_iter().map(|create| (create.location, create.pods.len())).collect();
    places.sort();
    assert_eq!(places, ["fsn1", "hel1", "nbg1"].map(|location| (location.to_owned(), 2)));
}

#[test]
fn a_rebooting_node_counts_for_five_minutes() {
    let mut case = Case::with_pool("");
    case.pods("web", 1, "1", "");
    case.settle();
    let name = &case.machine_names()[0];
    let since = Some(k8s_openapi::apimachinery::pkg::apis::meta::v1::Time(case.now));
    let cluster = &mut case.cluster;
    cluster.machines.get_mut(name).unwrap().status =
        Some(MachineStatus { stage: Some(Stage::ShuttingDown), since, ..Default::default() });
    let node = cluster.nodes.get_mut(name).unwrap();
    (node.ready, node.cordoned, node.cordon_cause) = (false, true, Some("shutdown".into()));
    case.pods("web", 1, "1", "");
    case.wait(4);
    assert_eq!(bought(&case.plan()), NONE);
    case.wait(1);
    assert_eq!(bought(&case.plan()), ["cx23"]);
}

#[test]
fn a_node_under_its_startup_taint_counts_as_capacity() {
    let mut case = Case::with_pool("node: {startupTaints: [{key: cni, effect: NoSchedule}]}");
    case.pods("web", 1, "1", "");
    case.write(&case.plan());
    case.boot();
    case.cluster.nodes.values_mut().for_each(|node| node.taints.push("cni:NoSchedule".parse().unwrap()));
    case.wait(10);
    let plan = case.plan();
    assert_eq!((bought(&plan), waiting(&plan)), (vec![], vec![]));
    assert_eq!(plan.statuses["workers"].conditions[1].reason, "Healthy");

    case.write(&plan);
    case.wait(10);
    let healthy = &case.plan().statuses["workers"].conditions[1];
    assert!(healthy.reason == "NodesTakeNoPods" && healthy.message.contains("cni:NoSchedule"), "{healthy:?}");
}

#[test]
fn a_node_under_pressure_makes_up_min_and_is_reported() {
    for resource in ["disk", "memory", "pid"] {
        let mut case = Case::with_pool("min: 1");
        case.settle();
        let taint = format!("node.kubernetes.io/{resource}-pressure:NoSchedule");
        case.cluster.nodes.values_mut().for_each(|node| node.taints.push(taint.parse().unwrap()));
        let plan = case.plan();
        assert!(plan.create.is_empty() && plan.remove.is_empty());
        let healthy = &plan.statuses["workers"].conditions[1];
        assert!(healthy.reason == "NodesTakeNoPods" && healthy.message.contains(&taint), "{healthy:?}");
    }
}

#[test]
fn a_pause_holds_for_a_cron_jobs_next_run() {
    let run = |name| {
        format!(
            "metadata: {{ownerReferences: [{{apiVersion: batch/v1, kind: Job, name: {name}, uid: '1', controller: true}}]}}"
        )
    };
    let mut case = Case::with_pool("");
    case.pods("first", 1, "1", &run("report-30000000"));
    case.write(&case.plan());
    case.boot();
    for minutes in [0, 2] {
        case.wait(minutes);
        case.write(&case.plan());
    }
    case.delete_pods("first");
    case.pods("second", 1, "1", &run("report-30000002"));
    assert_eq!(waiting(&case.plan()), [RefusedBefore]);
}

#[test]
fn a_type_that_proved_too_small_is_not_bought_again_for_that_workload() {
    let mut case = Case::with_pool("");
    case.pods("web", 1, "1800m", "");
    case.write(&case.plan());
    case.boot();
    case.cluster.nodes.values_mut().for_each(|node| node.allocatable.cpu = 1500);
    case.write(&case.plan());
    assert_eq!(waiting(&case.plan()), [AwaitingServers]);
    case.wait(2);
    assert_eq!(bought(&case.plan()), ["cx33"]);
}

#[test]
fn a_pool_that_did_not_take_a_pod_for_no_known_reason_pauses_and_then_buys_another() {
    let mut case = Case::with_pool("");
    case.pods("web", 1, "1", "");
    case.write(&case.plan());
    case.boot();
    for minutes in [0, 2, 4] {
        case.wait(minutes);
        case.write(&case.plan());
    }
    let plan = case.plan();
    assert_eq!((bought(&plan), waiting(&plan)), (vec![], vec![RefusedBefore]));
    assert_eq!(plan.deadline, Some(Period::minutes(1).after(case.now)));

    // The server that refused it still has the room, and is not counted on.
    case.wait(10);
    let plan = case.plan();
    assert_eq!((bought(&plan), plan.remove.len()), (vec!["cx23"], 1));
}

#[test]
fn a_lone_pod_is_bought_for_at_once_and_a_growing_deployment_together() {
    let mut case = Case::with_pool("");
    case.source = Source::Watches { complete_since: case.now };
    case.add::<apps::ReplicaSet>(yaml("metadata: {name: web, namespace: default}, spec: {replicas: 4, selector: {}}"));
    case.pods("web", 2, "900m", "");
    let plan = case.plan();
    assert_eq!((bought(&plan), waiting(&plan)), (vec![], vec![Batching; 2]));
    assert_eq!(plan.deadline, Some(Period::seconds(5).after(case.now)));

    let mut with_lone_pod = case.clone();
    with_lone_pod.pods("lone", 1, "1900m", "");
    assert_eq!(with_lone_pod.plan().create[0].pods, ["default/lone-0"]);
    case.pods("web", 4, "900m", "");
    assert_eq!(bought(&case.plan()), ["cx33"]);
}

#[test]
fn pods_that_keep_arriving_after_a_purchase_are_held_until_they_pause() {
    let mut case = Case::with_pool("");
    case.source = Source::Watches { complete_since: case.now };
    case.pods("first", 1, "1500m", "");
    case.write(&case.plan());

    case.now = Period::seconds(15).after(case.now);
    case.pods("next", 3, "1500m", "");
    let plan = case.plan();
    assert_eq!((bought(&plan), waiting(&plan)), (vec![], vec![Batching; 3]));
    case.now = Period::seconds(2).after(case.now);
    assert_eq!(case.plan().create.iter().map(|order| order.pods.len()).sum::<usize>(), 3);
}

#[test]
fn a_nominated_pod_holds_its_room_and_buys_nothing() {
    let mut case = Case::with_pool("");
    case.add::<core::Node>(json!({"metadata": {"name": "old", "labels": {keys::ARCH: "amd64"}}, "status": {"allocatable": {"cpu": "2", "pods": "110"}}}));
    case.pods("urgent", 1, "2", "status: {nominatedNodeName: old}");
    assert_eq!(case.cluster.pods["default/urgent-0"].binding, Binding::Nominated("old".into()));
    assert_eq!(bought(&case.plan()), NONE);
    case.pods("web", 1, "1", "");
    assert_eq!(case.plan().create[0].pods, ["default/web-0"]);
}

#[test]
fn a_daemon_set_takes_the_room_that_its_pods_really_ask_for() {
    let mut case = Case::with_pool("");
    let template = "spec: {containers: [{name: main, resources: {requests: {cpu: 50m}}}]}";
    case.add::<k8s_openapi::api::apps::v1::DaemonSet>(muster_cases::yaml(&format!(
        "metadata: {{name: logs, namespace: default}}, spec: {{selector: {{}}, template: {{{template}}}}}"
    )));
    case.pods("web", 1, "1500m", "");
    assert_eq!(bought(&case.plan()), ["cx23"]);

    let owner = "{apiVersion: apps/v1, kind: DaemonSet, name: logs, uid: '1', controller: true}";
    case.pods("logs", 1, "600m", &format!("metadata: {{ownerReferences: [{owner}]}}, spec: {{nodeName: elsewhere}}"));
    assert_eq!(bought(&case.plan()), ["cx33"]);
}

#[test]
fn a_rule_against_other_tenants_does_not_part_one_tenants_pods() {
    let mut case = Case::with_pool("");
    let selector = "labelSelector: {matchExpressions: [{key: app, operator: Exists}]}";
    let term = format!("topologyKey: kubernetes.io/hostname, {selector}, mismatchLabelKeys: [app]");
    let rule = format!("podAntiAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: [{{{term}}}]}}");
    for app in ["one", "other"] {
        case.pods(app, 3, "100m", &format!("spec: {{affinity: {{{rule}}}}}"));
    }
    assert_eq!(bought(&case.plan()), ["cx23", "cx23"]);
}
