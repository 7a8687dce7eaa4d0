//! Random pods, with the things that the scheduler filters on.

use fastrand::Rng;
use muster_lab::manifest::merge;
use muster_lab::{Json, csi};
use serde_json::{Value, json};

pub const HOST: &str = "kubernetes.io/hostname";
pub const ZONE: &str = "topology.kubernetes.io/zone";
/// On everything that belongs to one case. Its value is the seed.
pub const CASE: &str = "lab.muster.k3s/case";
pub const GPU: &str = "example.com/gpu";
pub const LOCATIONS: [&str; 3] = ["fsn1", "nbg1", "hel1"];
pub const NAMESPACES: [&str; 4] = ["default", "default", "default", "other"];
pub const TEAMS: [&str; 2] = ["red", "blue"];
pub const PORTS: [u16; 2] = [8080, 9100];
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

pub fn one_in(rng: &mut Rng, times: usize) -> bool {
    rng.usize(..times) == 0
}

macro_rules! features {
    ($($name:ident),* $(,)?) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Feature { $($name),* }

        impl Feature {
            pub const ALL: [Self; [$(Self::$name),*].len()] = [$(Self::$name),*];
        }
    };
}

// Applied in this order, so that pod-level resources can cover the containers before them.
features! {
    LimitsOnly, InitContainer, Sidecar, PodResources, Overhead, Gpu, EphemeralStorage, Swarm,
    NodeSelector, NodeAffinity, Toleration, HostPort, PodAffinity, PodAntiAffinity, OwnHost, ZoneSpread, HostSpread,
    BoundVolume, UnboundClaim, ManyVolumes, Preferences, Priority,
}

impl Feature {
    /// The others need a hundred objects to matter, and so come only in their turn.
    pub fn is_cheap(self) -> bool {
        ![Self::Swarm, Self::ManyVolumes].contains(&self)
    }

    /// With the others, an unlucky early placement can leave a later pod no node that could be bought.
    pub fn fits_in_any_order(self) -> bool {
        self.is_cheap() && ![Self::PodAffinity, Self::PodAntiAffinity, Self::ZoneSpread, Self::Gpu].contains(&self)
    }
}

#[derive(Clone)]
pub struct Storage {
    pub claim: Value,
    /// Where its volume is, if it has one yet.
    pub location: Option<&'static str>,
}

/// The replicas of one app.
pub struct Workload {
    pub features: Vec<Feature>,
    pub pods: Vec<Value>,
    pub storage: Vec<Storage>,
}

impl Workload {
    pub fn random(rng: &mut Rng, seed: u64, index: usize, apps: usize, mut features: Vec<Feature>) -> Self {
        if features.contains(&Feature::Swarm) {
            features = vec![Feature::Swarm];
        }
        features.sort();
        features.dedup();
        let (app, namespace) = (format!("app{index}"), pick(rng, &NAMESPACES));
        let (replicas, cpu, memory) =
            match (features.contains(&Feature::Swarm), features.contains(&Feature::ManyVolumes)) {
                (true, _) => (115, 1, 1),
                (_, true) => (4, 50, 64),
                _ => (rng.usize(1..=5), rng.usize(1..=30) * 50, rng.usize(1..=40) * 64),
            };
        let labels = json!({"app": app, "version": pick(rng, &["v1", "v2"]), CASE: seed.to_string()});
        let mut spec = json!({"containers": [container("main", cpu, memory)]});
        for feature in &features {
            let others = format!("app{}", rng.usize(..apps));
            add(&mut spec, *feature, rng, &app, &others);
        }
        let mut workload = Self { features, pods: vec![], storage: vec![] };
        for replica in 0..replicas {
            let metadata =
                json!({"name": format!("s{seed}-{app}-{replica}"), "namespace": namespace, "labels": labels});
            let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec});
            workload.give_volumes(rng, &mut pod);
            workload.pods.push(pod);
        }
        workload
    }

    fn give_volumes(&mut self, rng: &mut Rng, pod: &mut Value) {
        let has = |feature| usize::from(self.features.contains(&feature));
        let (bound, unbound) = (has(Feature::BoundVolume), has(Feature::UnboundClaim) + 6 * has(Feature::ManyVolumes));
        for number in 0..bound + unbound {
            let mut claim = csi::claim(pod["metadata"]["namespace"].text(), &format!("{}-{number}", pod.name()));
            claim["metadata"]["labels"] = pod["metadata"]["labels"].clone();
            let volume = json!({"name": format!("v{number}"), "persistentVolumeClaim": {"claimName": claim.name()}});
            push(&mut pod["spec"]["volumes"], volume);
            self.storage.push(Storage { claim, location: (number < bound).then(|| pick(rng, &LOCATIONS)) });
        }
    }
}

fn push(list: &mut Value, item: Value) {
    *list = list.items().iter().cloned().chain([item]).collect();
}

fn container(name: &str, millis: usize, mebibytes: usize) -> Value {
    let requests = json!({"cpu": format!("{millis}m"), "memory": format!("{mebibytes}Mi")});
    json!({"name": name, "image": "example.invalid/app", "resources": {"requests": requests}})
}

fn add(spec: &mut Value, feature: Feature, rng: &mut Rng, app: &str, other_app: &str) {
    let resources = &mut spec["containers"][0]["resources"];
    match feature {
        Feature::LimitsOnly => *resources = json!({"limits": resources["requests"]}),
        Feature::Gpu => resources["limits"][GPU] = json!("1"),
        Feature::EphemeralStorage => {
            resources["requests"]["ephemeral-storage"] = json!(format!("{}G", rng.usize(5..30)))
        }
        Feature::InitContainer => {
            push(&mut spec["initContainers"], container("init", rng.usize(100..1500), rng.usize(64..2500)))
        }
        Feature::Sidecar => {
            let mut sidecar = container("sidecar", rng.usize(50..400), rng.usize(32..500));
            sidecar["restartPolicy"] = json!("Always");
            push(&mut spec["initContainers"], sidecar);
            // An init container runs beside the sidecars that come before it.
            rng.shuffle(spec["initContainers"].as_array_mut().unwrap());
        }
        Feature::PodResources => {
            spec["resources"] = json!({"requests": {"cpu": format!("{}m", rng.usize(1900..2600)), "memory": "3100Mi"}});
        }
        Feature::Overhead => {
            merge(spec, json!({"runtimeClassName": "sandbox", "overhead": {"cpu": "250m", "memory": "120Mi"}}))
        }
        Feature::NodeSelector => {
            let choices = [
                ("team", "red"),
                ("team", "blue"),
                ("kubernetes.io/arch", "arm64"),
                (ZONE, "nbg1-dc3"),
                (csi::LOCATION, "hel1"),
            ];
            let (key, value) = pick(rng, &choices);
            spec["nodeSelector"] = json!({key: value});
        }
        Feature::NodeAffinity => {
            let term = |rng: &mut Rng| json!({"matchExpressions": (0..rng.usize(1..=2)).map(|_| requirement(rng)).collect::<Value>()});
            let terms: Value = (0..rng.usize(1..=2)).map(|_| term(rng)).collect();
            spec["affinity"]["nodeAffinity"][REQUIRED] = json!({"nodeSelectorTerms": terms});
        }
        Feature::Toleration => {
            spec["tolerations"] = match rng.usize(..4) {
                0 => json!([{"operator": "Exists"}]),
                1 => json!([{"key": "team", "operator": "Exists", "effect": "NoSchedule"}]),
                _ => json!([{"key": "team", "value": pick(rng, &TEAMS)}]),
            };
        }
        Feature::HostPort => {
            let (protocol, address) =
                (pick(rng, &["TCP", "TCP", "UDP"]), pick(rng, &["", "0.0.0.0", "127.0.0.1", "127.0.0.2"]));
            let port =
                json!({"containerPort": 80, "hostPort": pick(rng, &PORTS), "protocol": protocol, "hostIP": address});
            spec["containers"][0]["ports"] = json!([port]);
        }
        Feature::PodAffinity => push(&mut spec["affinity"]["podAffinity"][REQUIRED], pod_term(rng, other_app)),
        Feature::PodAntiAffinity => push(&mut spec["affinity"]["podAntiAffinity"][REQUIRED], pod_term(rng, other_app)),
        Feature::OwnHost => {
            let term = json!({"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": HOST});
            push(&mut spec["affinity"]["podAntiAffinity"][REQUIRED], term);
        }
        Feature::ZoneSpread => push(&mut spec["topologySpreadConstraints"], spread(rng, ZONE, app)),
        Feature::HostSpread => push(&mut spec["topologySpreadConstraints"], spread(rng, HOST, app)),
        Feature::Preferences => {
            let liked = json!([{"weight": 50, "preference": {"matchExpressions": [requirement(rng)]}}]);
            let shunned = json!([{"weight": 100, "podAffinityTerm": pod_term(rng, app)}]);
            spec["affinity"]["nodeAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"] = liked;
            spec["affinity"]["podAntiAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"] = shunned;
            let soft = json!({"maxSkew": 1, "topologyKey": "rack", "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": {}});
            push(&mut spec["topologySpreadConstraints"], soft);
        }
        Feature::Priority => merge(spec, json!({"priorityClassName": "urgent", "priority": 1000})),
        Feature::Swarm | Feature::BoundVolume | Feature::UnboundClaim | Feature::ManyVolumes => {}
    }
}

fn requirement(rng: &mut Rng) -> Value {
    let choices: [(&str, &str, &[&str]); 8] = [
        ("topology.kubernetes.io/region", "In", &["nbg1", "hel1"]),
        (ZONE, "NotIn", &["fsn1-dc14"]),
        ("node.kubernetes.io/instance-type", "NotIn", &["cx23", "cax11"]),
        ("muster.k3s/pool", "Exists", &[]),
        ("muster.k3s/pool", "DoesNotExist", &[]),
        ("generation", "Gt", &["1"]),
        ("generation", "Lt", &["3"]),
        ("team", "In", &["red"]),
    ];
    let (key, operator, values) = pick(rng, &choices);
    json!({"key": key, "operator": operator, "values": values})
}

fn pod_term(rng: &mut Rng, app: &str) -> Value {
    let mut term = json!({"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": pick(rng, &[HOST, ZONE])});
    match rng.usize(..8) {
        0 => term["namespaces"] = json!(["other"]),
        1 => term["namespaceSelector"] = json!({}),
        2 => term["namespaceSelector"] = json!({"matchLabels": {"kubernetes.io/metadata.name": "default"}}),
        3 => term["matchLabelKeys"] = json!(["version"]),
        _ => {}
    }
    term
}

fn spread(rng: &mut Rng, key: &str, app: &str) -> Value {
    let mut spread = json!({
        "maxSkew": pick(rng, &[1, 1, 2]), "topologyKey": key, "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"app": app}},
    });
    match rng.usize(..8) {
        0 => spread["minDomains"] = json!(rng.usize(2..=3)),
        1 => spread["nodeAffinityPolicy"] = json!("Ignore"),
        2 => spread["nodeTaintsPolicy"] = json!("Honor"),
        3 => spread["matchLabelKeys"] = json!(["version"]),
        _ => {}
    }
    spread
}
