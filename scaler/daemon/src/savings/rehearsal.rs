//! Carries plans out on a copy of the cluster, in which nothing takes any time.

use jiff::Timestamp;
use muster_model::{ApiServer, Binding, Cluster, Plan, Settings, Snapshot, Source, Step, Target};
use muster_providers::hetzner::State;
use muster_shared::{
    resources::{Machine, Purchase},
    values::{Count, Period, Share},
};

use crate::plan::plan;

/// Servers that share a disruption budget go one a round. Stopping early only promises less.
const MOST_ROUNDS: u64 = 200;

pub struct Rehearsal<'r> {
    pub cluster: Cluster,
    settings: Settings,
    hetzner: &'r State,
    api_server: ApiServer,
    now: Timestamp,
    /// Every server that has gone.
    pub returned: Vec<Purchase>,
}

impl<'r> Rehearsal<'r> {
    pub fn new(mut cluster: Cluster, settings: &Settings, hetzner: &'r State, now: Timestamp) -> Self {
        // The question is what the pods cost that run now.
        cluster.pods.retain(|_, pod| pod.node().is_some());
        let nodes = &cluster.nodes;
        cluster.machines.retain(|name, _| nodes.contains_key(name));
        for spec in cluster.pools.values_mut().map(|pool| &mut pool.spec) {
            spec.disruption_windows.clear();
            spec.purchases_per_hour = Some(Count(u32::MAX));
            spec.scale_down.idle_for = Period::default();
            spec.scale_down.use_paid_hour = false;
            if spec.scale_down.max_at_once.of(1) > 0 {
                spec.scale_down.max_at_once = Share::Percent(100);
            }
        }
        let settings = Settings { placement_patience: Period::default(), ..settings.clone() };
        Self { cluster, settings, hetzner, api_server: ApiServer::default(), now, returned: Vec::new() }
    }

    /// Returns the last plan, which says why each server stays.
    pub fn settle(&mut self) -> Plan {
        let (mut last, mut quiet_rounds) = (Plan::default(), 0);
        for round in 0..MOST_ROUNDS {
            last = plan(&self.snapshot(), round);
            quiet_rounds = if last.create.is_empty() && last.remove.is_empty() { quiet_rounds + 1 } else { 0 };
            // One round may only end what the one before has left.
            if quiet_rounds == 2 {
                break;
            }
            self.buy(&last);
            self.move_pods(&last);
            self.remove(&last);
        }
        last
    }

    fn snapshot(&self) -> Snapshot<'_> {
        let describe = |snapshot: &Snapshot| self.hetzner.describe(snapshot);
        Snapshot::new(&self.settings, &self.cluster, &self.api_server, Source::Files, self.now, describe)
    }

    fn buy(&mut self, plan: &Plan) {
        for (name, steps) in &plan.steps {
            for step in steps {
                if let (Step::Save(spec), Some(machine)) = (step, self.cluster.machines.get_mut(name)) {
                    machine.spec = (**spec).clone();
                }
            }
        }
        if plan.create.is_empty() {
            return;
        }
        for create in &plan.create {
            self.cluster.machines.insert(create.name.clone(), Machine::new(&create.name, create.spec.clone()));
        }
        let nodes = {
            let snapshot = self.snapshot();
            muster_planner::expected_nodes(&snapshot, &muster_lifecycle::observe(&snapshot))
        };
        self.cluster.nodes.extend(nodes);
    }

    fn move_pods(&mut self, plan: &Plan) {
        let placed = plan.placements.iter().map(|placement| match &placement.on {
            Target::Node(node) => (&placement.pod, node),
            Target::Create(index) => (&placement.pod, &plan.create[*index].name),
        });
        for (name, node) in placed.chain(plan.moves.iter().map(|it| (&it.pod, &it.node))) {
            if let Some(pod) = self.cluster.pods.get_mut(name) {
                pod.binding = Binding::Bound(node.clone().into());
            }
        }
    }

    fn remove(&mut self, plan: &Plan) {
        for name in plan.remove.iter().map(|remove| remove.machine.as_str()) {
            self.returned.extend(self.cluster.machines.remove(name).and_then(|machine| machine.spec.server));
            self.cluster.nodes.remove(name);
            self.cluster.pods.retain(|_, pod| pod.node() != Some(name) || pod.would_be_missed());
            for pod in self.cluster.pods.values_mut().filter(|pod| pod.node() == Some(name)) {
                pod.binding = Binding::Unschedulable { seen: self.now };
            }
        }
    }
}
