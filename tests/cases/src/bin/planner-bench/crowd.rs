//! How long one plan takes when a large cluster is suddenly asked for a third more.

use std::{
    process::Command,
    time::{Duration, Instant},
};

use fastrand::Rng;
use k8s_openapi::{
    api::{apps::v1::DaemonSet, policy::v1::PodDisruptionBudget},
    apimachinery::pkg::apis::meta::v1::Time,
};
use muster_cases::{CATALOG, Case};
use muster_model::{Plan, node_settings};
use muster_providers::hetzner::registration_labels;
use muster_shared::{
    keys,
    resources::{Machine, MachineSpec, Purchase},
};
use serde_json::{Value, json};

use super::pods::waiting_pod;

const RUNS: usize = 9;
const LOCATIONS: [&str; 3] = ["fsn1", "nbg1", "hel1"];
const PODS_PER_NODE: usize = 30;
const WAITING_PER_NODE: usize = 10;
const REPLICAS: usize = 20;

#[derive(Clone, Copy, PartialEq)]
enum Rules {
    None,
    /// A third of the apps keep to one pod a node, and a third spread over the zones.
    AntiAffinityAndSpread,
}

pub fn measure() {
    for (rules, target, what) in [
        (Rules::None, 150, "Planning 10,000 pods beside 1,000 nodes, 30,000 pods and 255 pools"),
        (Rules::AntiAffinityAndSpread, 500, "The same with anti-affinity and spread"),
    ] {
        let (tenth, whole) = (time(&crowd(100, 25, rules)), time(&crowd(1000, 255, rules)));
        println!("{what}\t≤ {target} ms\t{} ms", whole.as_millis());
        println!("… against a tenth of that input\t≤ 12 times\t{:.1} times", whole.div_duration_f64(tenth));
    }
    println!(
        "Planning with 1,000 full nodes to consolidate\t≤ 500 ms\t{} ms",
        time_search(&dear_fleet(1000)).as_millis()
    );

    let [(time, memory), (large_time, large_memory)] = [1000, 5000].map(measure_apart);
    println!(
        "Planning 50,000 pods beside 5,000 nodes and 150,000 pods\t≤ 6 times\t{large_time:.0} ms, {:.1} times",
        large_time / time
    );
    println!("… and its peak memory\t≤ 6 times\t{large_memory:.0} MiB, {:.1} times", large_memory / memory);
}

/// Milliseconds and MiB, in a process that does nothing else.
fn measure_apart(nodes: usize) -> (f64, f64) {
    let output = Command::new(std::env::current_exe().unwrap()).args(["crowd", &nodes.to_string()]).output().unwrap();
    serde_json::from_slice(&output.stdout).unwrap()
}

pub fn measure_alone(nodes: usize) {
    let took = time(&crowd(nodes, 255, Rules::None));
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    let kib: f64 = peak.trim_end_matches("kB").trim().parse().unwrap();
    println!("{}", json!([took.as_secs_f64() * 1000.0, kib / 1024.0]));
}

fn time(case: &Case) -> Duration {
    let waiting = case.cluster.nodes.len() * WAITING_PER_NODE;
    median_time(case, |plan| assert_eq!(plan.placements.len(), waiting, "pods were left out"))
}

fn time_search(case: &Case) -> Duration {
    median_time(case, |plan| assert!(plan.saving.is_some(), "no saving was found"))
}

/// One pool on a dear type, with 30 pods of many sizes that fill each node.
fn dear_fleet(nodes: usize) -> Case {
    let (mut case, mut random) = (Case::default(), Rng::with_seed(1));
    add_pool(&mut case, 0);
    (0..nodes).for_each(|node| add_machine(&mut case, node, 0, "cpx42", LOCATIONS[node % LOCATIONS.len()]));
    case.boot();
    case.go_live();
    case.wait(120);
    for (team, slot) in (0..nodes / REPLICAS).flat_map(|team| (0..PODS_PER_NODE).map(move |slot| (team, slot))) {
        // Each two of them take a fifteenth of the node.
        let (app, cpu) = (format!("old-{team}-{slot}"), 50 + (team + slot / 2) as u32 % 8 * 50);
        let size = (if slot % 2 == 0 { cpu } else { 525 - cpu }, random.u32(1..=4) * 112);
        for node in team * REPLICAS..(team + 1) * REPLICAS {
            let spec = json!({"nodeName": format!("node-{node}")});
            case.cluster.apply(waiting_pod(&format!("{app}-{node}"), ("ReplicaSet", &app), size, spec), case.now);
        }
    }
    case
}

fn median_time(case: &Case, check: impl Fn(&Plan)) -> Duration {
    let once = |_| {
        let began = Instant::now();
        let plan = case.plan();
        let took = began.elapsed();
        check(&plan);
        took
    };
    let mut times: Vec<_> = (0..RUNS).map(once).collect();
    times.sort_unstable();
    times[RUNS / 2]
}

/// As the running scaler would see it. Each pool is one team's, and every other one is tainted. A fifth of the
/// waiting pods belong to no team, and may go to any of the rest.
fn crowd(nodes: usize, pools: usize, rules: Rules) -> Case {
    let (mut case, mut random) = (Case::default(), Rng::with_seed(1));
    (0..pools).for_each(|pool| add_pool(&mut case, pool));
    (0..nodes)
        .for_each(|node| add_machine(&mut case, node, node % pools, "cx43", LOCATIONS[node / pools % LOCATIONS.len()]));
    case.boot();
    case.go_live();
    case.wait(120);
    for name in ["logs", "metrics", "csi"] {
        let spec = waiting_pod(name, ("", ""), (20, 64), json!({"tolerations": [{"operator": "Exists"}]})).spec;
        let metadata = json!({"name": name, "namespace": "default"});
        case.add::<DaemonSet>(json!({"metadata": metadata, "spec": {"selector": {}, "template": {"spec": spec}}}));
    }

    for (pool, slot) in (0..pools).flat_map(|pool| (0..PODS_PER_NODE).map(move |slot| (pool, slot))) {
        let (app, size) = (format!("old-{pool}-{slot}"), (random.u32(1..=8) * 50, random.u32(1..=6) * 128));
        for node in (pool..nodes).step_by(pools) {
            let mut spec = placement(&app, Some(pool), rules, slot);
            spec["nodeName"] = json!(format!("node-{node}"));
            let pod = waiting_pod(&format!("{app}-{node}"), ("ReplicaSet", &app), size, spec);
            case.cluster.apply(pod, case.now);
        }
        if slot == 0 {
            let (metadata, selector) =
                (json!({"name": app, "namespace": "default"}), json!({"matchLabels": {"app": app}}));
            let status = json!({"disruptionsAllowed": 1, "currentHealthy": 4, "desiredHealthy": 3, "expectedPods": 4});
            case.add::<PodDisruptionBudget>(
                json!({"metadata": metadata, "spec": {"selector": selector}, "status": status}),
            );
        }
    }
    for index in 0..nodes * WAITING_PER_NODE / REPLICAS {
        let (app, size) = (format!("new-{index}"), (random.u32(1..=40) * 50, random.u32(1..=32) * 128));
        let spec = placement(&app, (index % 5 > 0).then(|| random.usize(..pools)), rules, index);
        for replica in 0..REPLICAS {
            let pod = waiting_pod(&format!("{app}-{replica}"), ("ReplicaSet", &app), size, spec.clone());
            case.cluster.apply(pod, case.now);
        }
    }
    case
}

fn add_pool(case: &mut Case, index: usize) {
    let name = format!("pool-{index}");
    let taints = (index % 2 == 1).then(|| json!({"key": "team", "value": name, "effect": "NoSchedule"}));
    let node = json!({"labels": {"team": name}, "taints": Vec::from_iter(taints)});
    let hetzner = json!({"serverTypes": ["cx*", "cpx*"], "locations": LOCATIONS});
    case.pool(&name, &format!("max: 2000, node: {node}, hetzner: {hetzner}"));
}

fn add_machine(case: &mut Case, index: usize, pool: usize, server_type: &str, location: &str) {
    let (name, pool) = (format!("node-{index}"), format!("pool-{pool}"));
    let purchase = Purchase {
        server_type: server_type.into(),
        location: location.into(),
        monthly_cost: CATALOG.monthly_price(CATALOG.server_type(server_type).unwrap(), location, true).unwrap(),
        ..Purchase::default()
    };
    let (cluster, now) = (&mut case.cluster, Some(Time(case.now)));
    let node = node_settings(&cluster.pools[&pool], None, &registration_labels(server_type, location));
    let (joined_at, ready_at) = (now.clone(), now.clone());
    let spec = MachineSpec { pool, server: Some(purchase), node, joined_at, ready_at, ..MachineSpec::default() };
    let mut machine = Machine::new(&name, spec);
    machine.metadata.creation_timestamp = now;
    machine.metadata.finalizers = Some(vec![keys::FINALIZER.into()]);
    cluster.machines.insert(name, machine);
}

/// The part of a pod's spec that says where it may go.
fn placement(app: &str, pool: Option<usize>, rules: Rules, index: usize) -> Value {
    let mut spec = json!({});
    if let Some(team) = pool.map(|pool| format!("pool-{pool}")) {
        spec = json!({"nodeSelector": {"team": team}, "tolerations": [{"key": "team", "value": team}]});
    }
    let own = json!({"matchLabels": {"app": app}});
    match (rules, index % 3) {
        (Rules::AntiAffinityAndSpread, 0) => {
            let term = json!({"labelSelector": own, "topologyKey": keys::HOSTNAME});
            spec["affinity"] = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
        }
        (Rules::AntiAffinityAndSpread, 1) => {
            spec["topologySpreadConstraints"] = json!([
                {"labelSelector": own, "topologyKey": keys::ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"},
            ]);
        }
        _ => {}
    }
    spec
}
