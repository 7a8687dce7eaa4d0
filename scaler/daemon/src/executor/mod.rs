//! Carries out a plan, and decides nothing. A step that fails is not retried here: the next plan names it again.

mod calls;
mod objects;
mod tickets;

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result};
use futures::{StreamExt, stream};
use jiff::Timestamp;
use kube::Client;
use muster_shared::{
    drain::{self, CordonCause},
    resources::Machine,
};
pub use tickets::{Joining, delete_ticket};
use tokio::task::JoinSet;
use tracing::{info, warn};

pub use self::calls::{Request, change_groups};
use crate::{
    hetzner::Hetzner,
    planner::{EVICTION_INTERVAL, Plan, Step},
    project::Outcome,
    snapshot::{Call, GROUP_CALL, Snapshot},
};

/// Requests to the API server.
const AT_ONCE: usize = 16;

pub struct Executor<H> {
    client: Client,
    hetzner: H,
    joining: Joining,
    /// Requests to Hetzner run on while the scaler plans.
    calls: JoinSet<(String, Outcome)>,
    evicted_at: HashMap<String, Timestamp>,
    /// The last pass's errors, so that one that lasts is logged once.
    errors: HashSet<String>,
}

pub enum Progress {
    Idle,
    /// The snapshot has changed, so the next plan may go further.
    Wrote,
    Failed,
}

/// How far one machine's steps got.
struct Errand {
    machine: Machine,
    request: Option<Request>,
}

/// The cluster was not as the snapshot had it. That is no fault: the watches are about to say so.
#[derive(Debug, thiserror::Error)]
#[error("overtaken by a change")]
struct Overtaken;

impl<H: Hetzner> Executor<H> {
    pub fn new(client: Client, hetzner: H, joining: Joining) -> Self {
        Self { client, hetzner, joining, calls: JoinSet::new(), evicted_at: HashMap::new(), errors: HashSet::new() }
    }

    pub fn finished_call(&mut self) -> Option<(String, Outcome)> {
        self.calls.try_join_next()?.ok()
    }

    pub async fn next_call(&mut self) -> (String, Outcome) {
        match self.calls.join_next().await {
            Some(Ok(finished)) => finished,
            _ => std::future::pending().await,
        }
    }

    /// Stores what it writes in the snapshot, so that the next plan does not depend on the watches' speed.
    pub async fn carry_out(&mut self, plan: &Plan, snapshot: &mut Snapshot, now: Timestamp) -> Progress {
        let mut errors = Vec::new();
        let wrote = self.create_machines(plan, snapshot, &mut errors, now).await
            | self.reclaim(plan, snapshot, &mut errors, now).await
            | self.take_steps(plan, snapshot, &mut errors, now).await
            | self.update_pools(plan, snapshot, &mut errors, now).await;
        if let (Some(step), Some(project)) = (plan.group_step.clone(), &mut snapshot.cloud.project) {
            project.calls.insert(GROUP_CALL.into(), Call::InFlight);
            let call = change_groups(self.hetzner.clone(), step);
            self.calls.spawn(async move { (GROUP_CALL.into(), call.await) });
        }

        let failed = !errors.is_empty();
        let errors: HashSet<_> =
            errors.iter().filter(|error| !is_overtaken(error)).map(|error| format!("{error:#}")).collect();
        errors.difference(&self.errors).for_each(|error| warn!("{error}"));
        self.errors = errors;
        match (wrote, failed) {
            (true, _) => Progress::Wrote,
            (_, true) => Progress::Failed,
            _ => Progress::Idle,
        }
    }

    async fn create_machines(
        &self,
        plan: &Plan,
        snapshot: &mut Snapshot,
        errors: &mut Vec<anyhow::Error>,
        now: Timestamp,
    ) -> bool {
        let writes = plan
            .create
            .iter()
            .map(async |create| (create, objects::create_machine(&self.client, &create.name, &create.spec).await));
        let (mut wrote, errors_before) = (false, errors.len());
        for (create, result) in stream::iter(writes).buffered(AT_ONCE).collect::<Vec<_>>().await {
            match result {
                Ok(machine) => {
                    let (reason, pods) = (create.reason, create.pods.len());
                    info!(
                        machine = create.name,
                        ?reason,
                        pods,
                        "buying a {} in {} for {} a month",
                        create.server_type,
                        create.location,
                        create.monthly_cost
                    );
                    wrote |= snapshot.cluster.apply(machine, now);
                }
                Err(error) => errors.push(error.context(format!("cannot create the Machine {}", create.name))),
            }
        }
        // A write that seemed to fail may have landed. Drawing the same name again makes the second one fail too.
        if wrote && errors.len() == errors_before {
            snapshot.seed = fastrand::u64(..);
        }
        wrote
    }

    async fn reclaim(
        &self,
        plan: &Plan,
        snapshot: &mut Snapshot,
        errors: &mut Vec<anyhow::Error>,
        now: Timestamp,
    ) -> bool {
        let mut wrote = false;
        for (name, spec) in &plan.reclaim {
            match objects::create_machine(&self.client, name, spec).await {
                Ok(machine) => {
                    info!(machine = name, "taking back a live server that had lost its Machine");
                    wrote |= snapshot.cluster.apply(machine, now);
                }
                Err(error) => errors.push(error.context(format!("cannot create the Machine {name}"))),
            }
        }
        wrote
    }

    async fn take_steps(
        &mut self,
        plan: &Plan,
        snapshot: &mut Snapshot,
        errors: &mut Vec<anyhow::Error>,
        now: Timestamp,
    ) -> bool {
        self.evicted_at.retain(|_, at| EVICTION_INTERVAL.after(*at) > now);
        let (this, view) = (&*self, &*snapshot);
        let errands = plan.steps.iter().filter_map(|(name, steps)| Some((view.cluster.machines.get(name)?, steps)));
        let errands = errands.map(async |(machine, steps)| {
            let mut errand = Errand { machine: machine.clone(), request: None };
            for step in steps {
                if let Err(error) = this.take(step, &mut errand, view, now).await {
                    return (errand, Some(error));
                }
            }
            (errand, None)
        });
        let finished: Vec<_> = stream::iter(errands).buffer_unordered(AT_ONCE).collect().await;
        for (name, _) in plan.steps.iter().filter(|(_, steps)| steps.contains(&Step::Evict)) {
            self.evicted_at.entry(name.clone()).or_insert(now);
        }
        let mut wrote = false;
        for (Errand { machine, request }, error) in finished {
            let name = machine.name().to_owned();
            errors.extend(error.map(|error| error.context(format!("machine {name}"))));
            if let (Some(request), Some(project)) = (request, &mut snapshot.cloud.project) {
                project.calls.insert(name.clone(), Call::InFlight);
                let call = request.send(self.hetzner.clone(), project.owner.clone(), machine.clone());
                self.calls.spawn(async move { (name, call.await) });
            }
            wrote |= snapshot.cluster.apply(machine, now);
        }
        wrote
    }

    async fn take(&self, step: &Step, errand: &mut Errand, snapshot: &Snapshot, now: Timestamp) -> Result<()> {
        let (client, name) = (&self.client, errand.machine.name().to_owned());
        let node_uid = || snapshot.cluster.nodes.get(&name).map(|node| node.uid.as_str()).ok_or(Overtaken);
        match step {
            Step::Save(spec) => {
                errand.machine = objects::save(client, &errand.machine, spec).await.context("cannot save it")?
            }
            Step::Order(order) => {
                errand.request = Some(self.joining.prepare(client, &mut errand.machine, order).await?)
            }
            Step::RevokeTickets => tickets::revoke(client, &errand.machine).await?,
            Step::EditNode(edit) => {
                objects::edit_node(client, &name, node_uid()?, edit).await.context("cannot edit its Node")?
            }
            Step::Evict if self.evicted_at.contains_key(&name) => {}
            Step::Evict => {
                drain::cordon(client, &name, CordonCause::Removal).await.context("cannot cordon it")?;
                let began = errand.machine.spec.removal.as_ref().map_or(now, |removal| removal.since.0);
                drain::evict_step(client, &name, began, now).await.context("cannot evict its pods")?;
            }
            Step::Uncordon => {
                drain::uncordon(client, &name, CordonCause::Removal).await.context("cannot uncordon it")?
            }
            Step::ConfirmEmpty => {
                let remaining = drain::remaining_pods(client, &name, now).await.context("cannot list its pods")?;
                anyhow::ensure!(remaining.is_empty(), Overtaken);
            }
            Step::Act(id, act) => errand.request = Some(Request::Act(*id, act.clone())),
            Step::DeleteNode => {
                objects::delete_node(client, &name, node_uid()?).await.context("cannot delete its Node")?
            }
            Step::DeleteMachine => {
                objects::delete_machine(client, &errand.machine).await.context("cannot delete its Machine")?
            }
        }
        Ok(())
    }

    async fn update_pools(
        &self,
        plan: &Plan,
        snapshot: &mut Snapshot,
        errors: &mut Vec<anyhow::Error>,
        now: Timestamp,
    ) -> bool {
        let steps =
            plan.pool_steps.iter().filter_map(|(name, step)| Some((name, snapshot.cluster.pools.get(name)?, step)));
        let writes = steps.map(async |(name, pool, step)| {
            objects::update_pool(&self.client, pool, step).await.with_context(|| format!("cannot update pool {name}"))
        });
        let mut wrote = false;
        for result in stream::iter(writes).buffer_unordered(AT_ONCE).collect::<Vec<_>>().await {
            match result {
                Ok(pool) => wrote |= pool.is_some_and(|pool| snapshot.cluster.apply(pool, now)),
                Err(error) => errors.push(error),
            }
        }
        wrote
    }
}

fn is_overtaken(error: &anyhow::Error) -> bool {
    error.is::<Overtaken>()
        || matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if [404, 409].contains(&status.code))
}
