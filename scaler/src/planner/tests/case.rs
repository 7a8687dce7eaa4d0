//! A cluster to plan for, and a stand-in for everything that acts on a plan.

use std::sync::LazyLock;

use jiff::Timestamp;
use k8s_openapi::{api::core::v1 as core, apimachinery::pkg::apis::meta::v1::Time};
use muster_shared::{
    keys,
    resources::{Machine, NodePool},
    values::Period,
};
use serde_json::{Value, json};

use crate::{
    planner::{self, KeepReason, Plan, PoolStep, Step, Target, WaitReason},
    snapshot::{Binding, Catalog, Kind, Snapshot},
};

pub static CATALOG: LazyLock<Catalog> =
    LazyLock::new(|| serde_json::from_str(include_str!("../../../../tests/fixtures/catalog.json")).unwrap());

pub fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(&format!("{{{text}}}")).unwrap()
}

pub fn merge(into: &mut Value, from: Value) {
    match (into.as_object_mut(), from) {
        (Some(fields), Value::Object(more)) => {
            more.into_iter().for_each(|(key, value)| merge(fields.entry(key).or_insert(Value::Null), value));
        }
        (_, from) => *into = from,
    }
}

#[derive(Clone)]
pub struct Case {
    pub snapshot: Snapshot,
    pub now: Timestamp,
}

impl Case {
    pub fn new() -> Self {
        let mut snapshot = Snapshot::default();
        snapshot.cloud.catalog = CATALOG.clone();
        Self { snapshot, now: "2027-01-01T10:00:00Z".parse().unwrap() }
    }

    /// With one pool, `workers`.
    pub fn with_pool(spec: &str) -> Self {
        let mut case = Self::new();
        case.pool("workers", spec);
        case
    }

    pub fn add<K: Kind>(&mut self, object: Value) {
        self.snapshot.cluster.apply::<K>(serde_json::from_value(object).unwrap(), self.now);
    }

    pub fn pool(&mut self, name: &str, spec: &str) {
        let mut whole = yaml(
            "max: 20, hetzner: {serverTypes: ['cx*'], locations: [fsn1]}, scaleDown: {usePaidHour: false, maxAtOnce: 100%}",
        );
        merge(&mut whole, yaml(spec));
        self.add::<NodePool>(json!({"metadata": {"name": name, "finalizers": [keys::FINALIZER]}, "spec": whole}));
    }

    /// Waiting pods `app-0`, `app-1`, … of a ReplicaSet. `more` is merged into each.
    pub fn pods(&mut self, app: &str, count: usize, cpu: &str, more: &str) {
        for index in 0..count {
            let mut pod = yaml(&format!(
                "metadata: {{name: {app}-{index}, namespace: default, labels: {{app: {app}}}, \
                   ownerReferences: [{{apiVersion: apps/v1, kind: ReplicaSet, name: {app}, uid: '1', controller: true}}]}}, \
                 spec: {{containers: [{{name: main, resources: {{requests: {{cpu: '{cpu}'}}}}}}]}}, \
                 status: {{conditions: [{{type: PodScheduled, status: 'False', reason: Unschedulable}}]}}"
            ));
            merge(&mut pod, yaml(more));
            self.add::<core::Pod>(pod);
        }
    }

    pub fn delete_pods(&mut self, app: &str) {
        self.snapshot.cluster.pods.retain(|_, pod| pod.labels["app"] != app);
    }

    pub fn wait(&mut self, minutes: u64) {
        self.now = Period::minutes(minutes).after(self.now);
    }

    pub fn plan(&self) -> Plan {
        planner::plan(&self.snapshot, self.now)
    }

    /// Writes what the plan writes to Machines and pools. No server boots, and none goes.
    pub fn write(&mut self, plan: &Plan) {
        let cluster = &mut self.snapshot.cluster;
        for (name, step) in plan.steps.iter().flat_map(|(name, steps)| steps.iter().map(move |step| (name, step))) {
            if let Step::Save(spec) = step {
                cluster.machines.get_mut(name).unwrap().spec = (**spec).clone();
            }
        }
        for (name, step) in &plan.pool_steps {
            if let PoolStep::Report(status) = step {
                cluster.pools.get_mut(name).unwrap().status = Some((**status).clone());
            }
        }
        for create in &plan.create {
            let mut machine = Machine::new(&create.name, create.spec.clone());
            machine.metadata.creation_timestamp = Some(Time(self.now));
            machine.metadata.finalizers = Some(vec![keys::FINALIZER.into()]);
            cluster.machines.insert(create.name.clone(), machine);
        }
        self.snapshot.seed += 1;
    }

    /// Gives every Machine a Node with the room that the manual says the planner assumes.
    pub fn boot(&mut self) {
        for (name, machine) in self.snapshot.cluster.machines.clone() {
            let purchase = machine.spec.server.as_ref().unwrap();
            let server_type = CATALOG.server_type(&purchase.server_type).unwrap();
            let mut labels = machine.spec.node.labels.clone();
            labels.insert(keys::ARCH.into(), server_type.architecture.kubernetes_name().into());
            let allocatable = json!({
                "cpu": format!("{}m", u64::from(server_type.cores) * 1000 - 100),
                "memory": ((server_type.memory * 0.925 * 1073741824.0) as u64 - (256 << 20)).to_string(),
                "ephemeral-storage": ((server_type.disk * 0.85e9) as u64).to_string(),
                "pods": "110",
            });
            if !self.snapshot.cluster.nodes.contains_key(&name) {
                self.add::<core::Node>(json!({
                    "metadata": {"name": name, "labels": labels},
                    "spec": {"taints": machine.spec.node.taints},
                    "status": {"allocatable": allocatable},
                }));
            }
        }
    }

    /// One whole round: servers boot, pods go where they were planned, and removed machines vanish.
    pub fn carry_out(&mut self, plan: &Plan) {
        self.write(plan);
        self.boot();
        let cluster = &mut self.snapshot.cluster;
        for placement in &plan.placements {
            let node = match &placement.on {
                Target::Node(name) => name,
                Target::Create(index) => &plan.create[*index].name,
            };
            cluster.pods.get_mut(&placement.pod).unwrap().binding = Binding::Bound(node.clone());
        }
        for remove in &plan.remove {
            cluster.machines.remove(&remove.machine);
            cluster.nodes.remove(&remove.machine);
            for pod in cluster.pods.values_mut().filter(|pod| pod.node() == Some(&remove.machine)) {
                pod.binding = Binding::Unschedulable { seen: self.now };
            }
        }
    }

    /// Plans and carries out twice, which is enough for bought servers to be in service.
    pub fn settle(&mut self) {
        for _ in 0..2 {
            self.carry_out(&self.plan());
        }
    }

    pub fn machine_names(&self) -> Vec<String> {
        self.snapshot.cluster.machines.keys().cloned().collect()
    }
}

pub fn bought(plan: &Plan) -> Vec<&str> {
    let mut types: Vec<_> = plan.create.iter().map(|create| create.server_type.as_str()).collect();
    types.sort_unstable();
    types
}

pub fn waiting(plan: &Plan) -> Vec<WaitReason> {
    plan.unplaceable.iter().map(|waiting| waiting.why.reason).collect()
}

pub fn kept(plan: &Plan) -> Vec<KeepReason> {
    let mut reasons: Vec<_> = plan.keep.iter().map(|keep| keep.why.reason).collect();
    reasons.sort_by_key(|reason| reason.as_str());
    reasons
}
