use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Context;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use kube::Client;
use muster_lifecycle::EVICTION_INTERVAL;
use muster_model::{Create, Plan, Snapshot, Step};
use muster_providers::Provider;
use muster_shared::{
    errors::describe,
    resources::{Machine, NodePool},
};
use tokio::sync::OnceCell;
use tracing::{info, warn};

use super::{
    objects::{self, is_conflict},
    steering::Steering,
    steps::{MachineSteps, Request},
    tickets::Joining,
};

/// Requests to the API server.
const AT_ONCE: usize = 16;

pub struct Executor {
    client: Client,
    joining: Joining,
    steering: Steering,
    evicted_at: HashMap<String, Timestamp>,
    eviction_refusals: BTreeMap<String, String>,
    /// The last pass's errors, so that one that lasts is logged once.
    logged: BTreeSet<String>,
}

/// What came of a plan. The API server's answers are here, so that the next plan need not wait for the watches.
#[derive(Default)]
pub struct Written {
    pub machines: Vec<Machine>,
    pub pools: Vec<NodePool>,
    /// Whether there were new Machines, and every one of them is known to exist.
    pub used_its_names: bool,
    pub errors: Vec<anyhow::Error>,
}

impl Executor {
    pub fn new(client: Client, joining: Joining) -> Self {
        Self {
            client,
            joining,
            steering: Steering::default(),
            evicted_at: HashMap::new(),
            eviction_refusals: BTreeMap::new(),
            logged: BTreeSet::new(),
        }
    }

    pub fn steering_failure(&self, now: Timestamp) -> Option<String> {
        self.steering.failure(now)
    }

    pub fn refused_releases(&self, now: Timestamp) -> Vec<String> {
        self.steering.refused_releases(now)
    }

    pub fn eviction_refusals(&self) -> &BTreeMap<String, String> {
        &self.eviction_refusals
    }

    pub async fn carry_out(&mut self, plan: &Plan, snapshot: &Snapshot<'_>, provider: &mut impl Provider) -> Written {
        let mut written = Written::default();
        self.create_machines(plan, &mut written).await;
        self.take_steps(plan, snapshot, provider, &mut written).await;
        self.update_pools(plan, snapshot, &mut written).await;

        let faults = written.errors.iter().filter(|error| !is_conflict(error));
        let messages: BTreeSet<_> = faults.map(describe).collect();
        messages.difference(&self.logged).for_each(|message| warn!("{message}"));
        self.logged = messages;
        written
    }

    async fn create_machines(&self, plan: &Plan, written: &mut Written) {
        let write = async |create: &Create| {
            let machine = objects::create_machine(&self.client, &create.name, &create.spec).await?;
            let Create { server_type, location, monthly_cost, reason, .. } = create;
            let pods = create.pods.len();
            info!(
                machine = create.name,
                ?reason,
                pods,
                "buying a {server_type} in {location} for {monthly_cost} a month"
            );
            Ok(machine)
        };
        let results = stream::iter(&plan.create).map(write).buffered(AT_ONCE).collect::<Vec<_>>().await;
        written.used_its_names = !results.is_empty() && results.iter().all(Result::is_ok);
        results.into_iter().for_each(|result| written.note(result));

        for (name, spec) in &plan.reclaim {
            let result = objects::create_machine(&self.client, name, spec).await;
            if result.is_ok() {
                info!(machine = name, "taking in a live server that has no Machine");
            }
            written.note(result);
        }
    }

    async fn take_steps(
        &mut self,
        plan: &Plan,
        snapshot: &Snapshot<'_>,
        provider: &mut impl Provider,
        written: &mut Written,
    ) {
        let mut by_machine = Vec::new();
        for (name, steps) in &plan.steps {
            by_machine.extend(snapshot.cluster.machines.get(name).map(|machine| (machine, steps)));
        }
        let to_order = by_machine.iter().filter(|(_, steps)| steps.contains(&Step::Order));
        let orders = provider.prepare(snapshot, &to_order.map(|(machine, _)| *machine).collect::<Vec<_>>());
        let mut orders: HashMap<_, _> = orders.into_iter().map(|order| (order.machine.clone(), order)).collect();

        // However often it plans, a node gets one round of evictions in an interval.
        self.evicted_at.retain(|_, at| !snapshot.has_lasted(EVICTION_INTERVAL, *at));
        let mut refusals = std::mem::take(&mut self.eviction_refusals);
        self.steering.forget_placed(snapshot.cluster);
        // Nothing else is as urgent as an order.
        by_machine.sort_by_key(|(machine, _)| !orders.contains_key(machine.name()));
        let ca_bundle = OnceCell::new();
        let mut runs = Vec::new();
        for (machine, steps) in by_machine {
            let evicts = steps.iter().any(|step| matches!(step, Step::Evict { .. } | Step::EvictPod(_)));
            let may_evict = evicts && !self.evicted_at.contains_key(machine.name());
            if may_evict {
                self.evicted_at.insert(machine.name().into(), snapshot.now);
            }
            let run = MachineSteps {
                client: &self.client,
                joining: &self.joining,
                ca_bundle: &ca_bundle,
                snapshot,
                steering: &self.steering,
                machine: machine.clone(),
                may_evict,
                eviction_refusal: refusals.remove(machine.name()).filter(|_| evicts),
                order: orders.remove(machine.name()),
                request: None,
                steered: None,
            };
            runs.push(run.take_all(steps));
        }
        let mut runs = stream::iter(runs).buffer_unordered(AT_ONCE);
        let mut steered = Vec::new();
        while let Some((run, result)) = runs.next().await {
            match run.request {
                Some(Request::Order(request, user_data)) => provider.create(&run.machine, request, user_data),
                Some(Request::Act(server, act)) => provider.act(&run.machine, server, act),
                None => {}
            }
            self.eviction_refusals.extend(run.eviction_refusal.map(|refusal| (run.machine.name().into(), refusal)));
            written.errors.extend(result.err());
            written.machines.push(run.machine);
            steered.extend(run.steered);
        }
        drop(runs);
        written.errors.extend(self.steering.note(steered, snapshot.now));
    }

    async fn update_pools(&self, plan: &Plan, snapshot: &Snapshot<'_>, written: &mut Written) {
        let mut writes = Vec::new();
        for (name, step) in &plan.pool_steps {
            let Some(pool) = snapshot.cluster.pools.get(name) else { continue };
            let write = objects::update_pool(&self.client, pool, step);
            writes.push(async move { write.await.with_context(|| format!("cannot update pool {name}")) });
        }
        for result in stream::iter(writes).buffer_unordered(AT_ONCE).collect::<Vec<_>>().await {
            match result {
                Ok(pool) => written.pools.extend(pool),
                Err(error) => written.errors.push(error),
            }
        }
    }
}

impl Written {
    fn note(&mut self, result: anyhow::Result<Machine>) {
        match result {
            Ok(machine) => self.machines.push(machine),
            Err(error) => self.errors.push(error),
        }
    }
}
