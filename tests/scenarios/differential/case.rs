//! One random cluster: pools, nodes, DaemonSets, pods that run and pods that wait.

use fastrand::Rng;
use muster_lab::hetzner::Location;
use muster_lab::host::Hardware;
use muster_lab::{Json, NodeSpec};
use serde_json::{Value, json};

use super::workload::{
    CASE, Feature, GPU, HOST, LOCATIONS, NAMESPACES, PORTS, Storage, TEAMS, Workload, ZONE, one_in, pick,
};

pub struct Case {
    pub seed: u64,
    pub pools: Vec<Value>,
    pub nodes: Vec<NodeSpec>,
    pub daemon_sets: Vec<Value>,
    pub storage: Vec<Storage>,
    /// Pods that are on one of `nodes` already.
    pub residents: Vec<Value>,
    pub workloads: Vec<Workload>,
}

impl Case {
    pub fn random(seed: u64, features: &[Feature]) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let pools = (0..rng.usize(1..=3)).map(|index| pool(rng, seed, index)).collect();
        let nodes: Vec<_> = (0..rng.usize(0..=3)).map(|index| node(rng, &format!("s{seed}-old{index}"))).collect();
        let daemon_sets = (0..rng.usize(0..=2)).map(|index| daemon_set(rng, seed, index)).collect();
        // Each feature leads in turn, so that none is left to chance. A swarm is slow, and sits some rounds out.
        let (round, turn) = (seed as usize / features.len(), seed as usize % features.len());
        let lead = Some(features[turn]).filter(|lead| *lead != Feature::Swarm || round % 3 == 0);
        let apps = rng.usize(2..=4);
        let workloads: Vec<_> = (0..apps)
            .map(|index| {
                let mut chosen: Vec<_> =
                    (0..rng.usize(0..=2)).map(|_| pick(rng, features)).filter(|it| it.is_cheap()).collect();
                chosen.extend(lead.filter(|_| index == 0));
                Workload::random(rng, seed, index, apps, chosen)
            })
            .collect();
        let residents = nodes.iter().flat_map(|node| residents(rng, seed, node, apps)).collect();
        let storage = workloads.iter().flat_map(|workload| workload.storage.clone()).collect();
        Self { seed, pools, nodes, daemon_sets, storage, residents, workloads }
    }

    pub fn forget_resizes(&mut self) {
        for pod in self.residents.iter_mut().filter_map(Value::as_object_mut) {
            pod.remove("status");
        }
    }

    /// A case with no nodes yet, whose pools have no limit that could bind and no taint to wait out.
    pub fn roomy(seed: u64, features: &[Feature]) -> Self {
        let mut case = Self { nodes: vec![], residents: vec![], ..Self::random(seed, features) };
        for pool in &mut case.pools {
            muster_lab::manifest::merge(
                pool,
                json!({"spec": {"max": 40, "monthlyBudget": null, "node": {"startupTaints": null}}}),
            );
        }
        case
    }

    /// The pods that wait.
    pub fn pods(&self) -> Vec<Value> {
        self.workloads.iter().flat_map(|workload| workload.pods.clone()).collect()
    }
}

fn some_of<'a>(rng: &mut Rng, choices: &[&'a str]) -> Vec<&'a str> {
    let mut all = choices.to_vec();
    rng.shuffle(&mut all);
    all.truncate(rng.usize(1..=all.len()));
    all
}

fn pool(rng: &mut Rng, seed: u64, index: usize) -> Value {
    let team = pick(rng, &TEAMS);
    // The first pool takes nearly anything, or most pods would have nowhere to go.
    let taint = (index > 0 && rng.bool()).then(
        || json!({"key": "team", "value": team, "effect": pick(rng, &["NoSchedule", "NoExecute", "PreferNoSchedule"])}),
    );
    let locations = if index == 0 && !one_in(rng, 4) { LOCATIONS.to_vec() } else { some_of(rng, &LOCATIONS) };
    let mut spec = json!({
        "max": if one_in(rng, 5) { rng.usize(1..=3) } else { 20 },
        "hetzner": {"serverTypes": some_of(rng, &["cx23", "cx33", "cx43", "cax11", "cax21", "cpx22", "ccx13"]), "locations": locations},
        "node": {
            "labels": {"team": team, "generation": rng.usize(1..=3).to_string()},
            "taints": Value::from_iter(taint),
            "reserved": {"cpu": format!("{}m", pick(rng, &[100, 100, 0, 350])), "memory": format!("{}Mi", pick(rng, &[256, 256, 700]))},
        },
    });
    match rng.usize(..12) {
        0 => spec["min"] = json!(1),
        1 => spec["spare"] = json!({"cpu": "1", "memory": "1Gi"}),
        2 => spec["monthlyBudget"] = json!(rng.usize(10..40)),
        3 | 4 => spec["node"]["startupTaints"] = json!([{"key": "cni-not-ready", "effect": "NoSchedule"}]),
        _ => {}
    }
    let metadata = json!({"name": format!("s{seed}-pool{index}"), "labels": {CASE: seed.to_string()}});
    json!({"apiVersion": "muster.k3s/v1alpha1", "kind": "NodePool", "metadata": metadata, "spec": spec})
}

/// A node in `location`, with the labels that Hetzner's cloud controller gives it.
pub fn located(mut node: NodeSpec, location: &str) -> NodeSpec {
    node.csi_location = Some(location.to_owned());
    node.label("topology.kubernetes.io/region", location).label(ZONE, Location::named(location).unwrap().zone)
}

fn node(rng: &mut Rng, name: &str) -> NodeSpec {
    let arch = pick(rng, &["amd64", "amd64", "arm64"]).to_owned();
    let mut node = NodeSpec::new(name, &Hardware { cores: rng.u64(2..=6), arch, ..Hardware::default() });
    if !one_in(rng, 4) {
        node = located(node, pick(rng, &LOCATIONS));
    }
    node.allocatable["pods"] = json!(pick(rng, &["6", "110"]));
    node.allocatable[GPU] = json!(rng.usize(0..=2).to_string());
    node.capacity[GPU] = node.allocatable[GPU].clone();
    match rng.usize(..5) {
        0 => node.taint("node-role.kubernetes.io/control-plane", "true", "NoSchedule"),
        1 | 2 => node.label("team", pick(rng, &TEAMS)),
        _ => node,
    }
}

fn daemon_set(rng: &mut Rng, seed: u64, index: usize) -> Value {
    let name = format!("s{seed}-daemon{index}");
    let requests =
        json!({"cpu": format!("{}m", rng.usize(1..=8) * 50), "memory": format!("{}Mi", rng.usize(1..=8) * 64)});
    let mut spec =
        json!({"containers": [{"name": "main", "image": "example.invalid/app", "resources": {"requests": requests}}]});
    if rng.bool() {
        spec["tolerations"] = json!([{"operator": "Exists"}]);
    }
    match rng.usize(..4) {
        0 => spec["nodeSelector"] = json!({"kubernetes.io/arch": "amd64"}),
        1 => {
            spec["nodeSelector"] = json!({"team": pick(rng, &TEAMS)});
            spec["containers"][0]["ports"] = json!([{"containerPort": 80, "hostPort": PORTS[index]}]);
        }
        _ => {}
    }
    let labels = json!({"daemon": name, CASE: seed.to_string()});
    json!({
        "apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": name, "namespace": "default", "labels": labels},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": spec}},
    })
}

/// Whether `daemon_set` gets a pod on `node`. It only tells how many pods to wait for: the real
/// controller makes them.
pub fn runs_on(daemon_set: &Value, node: &NodeSpec) -> bool {
    let spec = &daemon_set["spec"]["template"]["spec"];
    let selected =
        spec["nodeSelector"].as_object().into_iter().flatten().all(|(key, value)| node.labels[key] == *value);
    selected
        && (!spec["tolerations"].items().is_empty() || node.taints.iter().all(|it| it["effect"] == "PreferNoSchedule"))
}

/// Some carry the label of a waiting app, some repel one, and some are being made smaller in place.
fn residents(rng: &mut Rng, seed: u64, node: &NodeSpec, apps: usize) -> Vec<Value> {
    let count = rng.usize(0..=3);
    let resident = |index| {
        let app = |rng: &mut Rng| format!("app{}", rng.usize(..apps + 2));
        let container = json!({"name": "main", "image": "example.invalid/app", "resources": {"requests": {"cpu": format!("{}m", rng.usize(1..=8) * 100)}}});
        let mut pod = json!({
            "apiVersion": "v1", "kind": "Pod",
            "metadata": {"name": format!("{}-{index}", node.name), "namespace": pick(rng, &NAMESPACES), "labels": {"app": app(rng), CASE: seed.to_string()}},
            "spec": {"nodeName": node.name, "containers": [container], "tolerations": [{"operator": "Exists"}]},
        });
        if one_in(rng, 4) {
            let term =
                json!({"labelSelector": {"matchLabels": {"app": app(rng)}}, "topologyKey": pick(rng, &[HOST, ZONE])});
            pod["spec"]["affinity"] =
                json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
        }
        if one_in(rng, 3) {
            let held = json!({"cpu": "1200m"});
            let status = json!({"name": "main", "resources": {"requests": held}, "allocatedResources": held});
            pod["status"] = json!({"phase": "Running", "containerStatuses": [status]});
        }
        pod
    };
    (0..count).map(resident).collect()
}
