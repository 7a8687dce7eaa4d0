//! A cluster to plan for, and a stand-in for everything that acts on a plan.

use std::sync::LazyLock;

use jiff::Timestamp;
use k8s_openapi::{api::core::v1 as core, apimachinery::pkg::apis::meta::v1::Time};
use muster_model::{
    ApiServer, Binding, Cluster, KeepReason, Kind, Lease, Memory, Plan, PoolStep, Power, Settings, Snapshot, Source,
    Step, Target, WaitReason,
};
use muster_providers::hetzner::{Answer, Arch, Catalog, Found, Project, Server, State};
use muster_shared::{
    keys,
    resources::{Machine, NodePool},
    values::Period,
};
use serde_json::{Value, json};

pub static CATALOG: LazyLock<Catalog> =
    LazyLock::new(|| serde_json::from_str(include_str!("../../fixtures/catalog.json")).unwrap());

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
    pub settings: Settings,
    pub cluster: Cluster,
    pub api_server: ApiServer,
    pub hetzner: State,
    pub memory: Memory,
    pub source: Source,
    pub seed: u64,
    pub now: Timestamp,
}

impl Default for Case {
    fn default() -> Self {
        Self {
            settings: Settings::default(),
            cluster: Cluster::default(),
            api_server: ApiServer::default(),
            hetzner: State { catalog: CATALOG.clone(), ..State::default() },
            memory: Memory::default(),
            source: Source::Files,
            seed: 0,
            now: "2027-01-01T10:00:00Z".parse().unwrap(),
        }
    }
}

impl Case {
    /// With one pool, `workers`.
    pub fn with_pool(spec: &str) -> Self {
        let mut case = Self::default();
        case.pool("workers", spec);
        case
    }

    pub fn add<K: Kind>(&mut self, object: Value) {
        self.cluster.apply::<K>(serde_json::from_value(object).unwrap(), self.now);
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
        self.cluster.pods.retain(|_, pod| pod.labels["app"] != app);
    }

    pub fn wait(&mut self, minutes: u64) {
        self.now = Period::minutes(minutes).after(self.now);
    }

    pub fn snapshot(&self) -> Snapshot<'_> {
        let describe = |snapshot: &Snapshot| self.hetzner.describe(snapshot);
        let mut snapshot =
            Snapshot::new(&self.settings, &self.cluster, &self.api_server, self.source, self.now, describe);
        snapshot.memory = self.memory.clone();
        snapshot
    }

    pub fn plan(&self) -> Plan {
        muster_daemon::plan(&self.snapshot(), self.seed)
    }

    /// Writes what the plan writes to Machines and pools. No server boots, and none goes.
    pub fn write(&mut self, plan: &Plan) {
        let cluster = &mut self.cluster;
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
        self.seed += 1;
    }

    /// Gives every Machine a Node with the room that the manual says the planner assumes.
    pub fn boot(&mut self) {
        self.boot_after(Period::default());
    }

    /// The same for those that are at least this old.
    pub fn boot_after(&mut self, age: Period) {
        let cluster = &self.cluster;
        let is_due = |machine: &&Machine| {
            let created = machine.metadata.creation_timestamp.as_ref();
            !cluster.nodes.contains_key(machine.name()) && created.is_none_or(|time| age.after(time.0) <= self.now)
        };
        for machine in cluster.machines.values().filter(is_due).cloned().collect::<Vec<_>>() {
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
            self.add::<core::Node>(json!({
                "metadata": {"name": machine.name(), "labels": labels},
                "spec": {"taints": machine.spec.node.taints},
                "status": {"allocatable": allocatable},
            }));
        }
    }

    /// Makes it what the running scaler sees: every Machine has a server, and every Node a Lease that never lapses.
    pub fn go_live(&mut self) {
        let Self { settings, cluster, hetzner: State { defaults, project, .. }, source, .. } = self;
        *source = Source::Watches { complete_since: self.now };
        settings.server_url = Some("https://cluster.example:6443".into());
        let project = project.insert(Project::default());
        for hetzner in cluster.pools.values().filter_map(|pool| pool.spec.hetzner.as_ref()) {
            let found = |lookup| (lookup, Answer { found: Some(Found::default()), at: self.now });
            project.lookups.extend(defaults.fill_in(hetzner).lookups(Arch::X86).into_iter().map(found));
        }
        for (id, (name, machine)) in (1..).zip(&mut cluster.machines) {
            (machine.metadata.uid, machine.spec.server.as_mut().unwrap().id) = (Some(name.clone()), Some(id));
            let mut labels = project.owner.labels();
            labels.extend([(keys::MACHINE_UID.into(), name.clone()), (keys::POOL.into(), machine.spec.pool.clone())]);
            labels.extend(machine.spec.member.clone().map(|member| (keys::MEMBER.into(), member)));
            let purchase = machine.spec.server.as_ref().unwrap();
            let server = Server {
                id,
                name: name.clone(),
                power: Power::On,
                created: self.now,
                labels,
                server_type: purchase.server_type.clone(),
                location: purchase.location.clone(),
                public_ipv4: true,
                lacks_firewall: false,
                private_address: None,
                delete_protected: false,
            };
            project.servers.insert(id, server);
        }
        let lease =
            Lease { fresh_until: Timestamp::MAX, renewal: Some(self.now), seen_renewed: true, renewed_since: self.now };
        cluster.leases = cluster.nodes.keys().map(|name| (name.clone(), lease)).collect();
    }

    /// One whole round: servers boot, pods go where they were planned, and removed machines vanish.
    pub fn carry_out(&mut self, plan: &Plan) {
        self.write(plan);
        self.boot();
        let cluster = &mut self.cluster;
        for placement in &plan.placements {
            let node = match &placement.on {
                Target::Node(name) => name,
                Target::Create(index) => &plan.create[*index].name,
            };
            cluster.pods.get_mut(&placement.pod).unwrap().binding = Binding::Bound(node.clone().into());
        }
        plan.remove.iter().for_each(|remove| self.remove(&remove.machine));
    }

    /// The machine vanishes, and its pods wait again.
    pub fn remove(&mut self, machine: &str) {
        let cluster = &mut self.cluster;
        cluster.machines.remove(machine);
        cluster.nodes.remove(machine);
        for pod in cluster.pods.values_mut().filter(|pod| pod.node() == Some(machine)) {
            pod.binding = Binding::Unschedulable { seen: self.now };
        }
    }

    /// Plans and carries out twice, which is enough for bought servers to be in service.
    pub fn settle(&mut self) {
        for _ in 0..2 {
            self.carry_out(&self.plan());
        }
    }

    /// The plan once whatever is unneeded has been so for the default `idleFor`.
    pub fn after_idling(&mut self) -> Plan {
        self.write(&self.plan());
        self.wait(10);
        self.plan()
    }

    pub fn machine_names(&self) -> Vec<String> {
        self.cluster.machines.keys().cloned().collect()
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

/// The pool of each server that is bought.
pub fn bought_in(plan: &Plan) -> Vec<&str> {
    let mut pools: Vec<_> = plan.create.iter().map(|create| create.pool.as_str()).collect();
    pools.sort_unstable();
    pools
}
