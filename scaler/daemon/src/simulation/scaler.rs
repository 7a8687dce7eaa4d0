//! The scaler's loop on a simulated clock. Its planner, tracker and Hetzner requests are the real ones;
//! its writes to Kubernetes go straight into the snapshot, and any of them can fail or be its last.

use futures::{FutureExt, future::LocalBoxFuture};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use muster_shared::{
    drain::OVERDUE,
    keys,
    resources::{Machine, MachineSpec},
    values::Period,
};

use super::{Run, kubernetes};
use crate::{
    executor::{Request, change_groups},
    planner::{self, Plan, PoolStep, Step},
    project::{Outcome, Tracker},
    snapshot::{Call, GROUP_CALL, Project, Source},
};

/// A request on its way to Hetzner.
pub struct Flight {
    lands_at: Timestamp,
    /// `None` once the scaler that sent it has died.
    machine: Option<String>,
    call: LocalBoxFuture<'static, Outcome>,
}

impl Run {
    fn project(&mut self) -> &mut Project {
        self.snapshot.cloud.project.as_mut().unwrap()
    }

    /// Orders that have left the process still arrive. Other requests read first, and die with it.
    pub fn kill_scaler(&mut self) {
        *self.project() = Project { owner: self.project().owner.clone(), ..Project::default() };
        (self.tracker, self.snapshot.source) = (Tracker::default(), Source::Watches { complete_since: self.now });
        let machines = &self.snapshot.cluster.machines;
        let is_order = |name: &String| {
            machines.get(name).is_some_and(|machine| machine.spec.server.as_ref().unwrap().id.is_none())
        };
        self.flights.retain_mut(|flight| flight.machine.take().is_none_or(|name| is_order(&name)));
        for lease in self.snapshot.cluster.leases.values_mut() {
            (lease.fresh_until, lease.seen_renewed) = (Period::seconds(40).after(self.now), false);
        }
    }

    /// Passes follow one another for as long as each changes something.
    pub fn run_scaler(&mut self) {
        for _ in 0..6 {
            let now = self.now;
            for flight in self.flights.extract_if(.., |flight| flight.lands_at <= now).collect::<Vec<_>>() {
                let outcome = flight.call.now_or_never().unwrap();
                self.check();
                if let Some(machine) = flight.machine {
                    self.tracker.note(&mut self.snapshot, &machine, outcome, now);
                }
            }
            self.tracker.refresh(&self.cloud, &mut self.snapshot, now).now_or_never().unwrap();
            let plan = planner::plan(&self.snapshot, now);
            let has_more = !plan.create.is_empty()
                || plan.group_step.is_some()
                || plan.steps.values().flatten().any(|step| matches!(step, Step::Order(_) | Step::Act(..)));
            if self.carry_out(plan).is_none() {
                return self.kill_scaler();
            }
            if !has_more {
                return;
            }
        }
    }

    /// `None` if the scaler dies here, else whether the write succeeds.
    fn next_write(&mut self) -> Option<bool> {
        let trouble = self.cloud.state().trouble;
        (self.random.f64() >= trouble / 4.0).then(|| self.random.f64() >= trouble)
    }

    fn carry_out(&mut self, plan: Plan) -> Option<()> {
        self.snapshot.seed = self.random.u64(..);
        for (name, spec) in plan.create.into_iter().map(|create| (create.name, create.spec)).chain(plan.reclaim) {
            if self.next_write()? {
                self.create_machine(&name, spec);
            }
        }
        for (name, steps) in plan.steps {
            for step in steps {
                if !(self.next_write()? && self.take(&name, step)?) {
                    break;
                }
            }
        }
        for (name, step) in plan.pool_steps {
            if let (true, PoolStep::Report(status)) = (self.next_write()?, step) {
                self.snapshot.cluster.pools.get_mut(&name).unwrap().status = Some(*status);
            }
        }
        if let Some(step) = plan.group_step {
            self.launch(GROUP_CALL, change_groups(self.cloud.clone(), step).boxed_local());
        }
        Some(())
    }

    fn create_machine(&mut self, name: &str, spec: MachineSpec) {
        let mut machine = Machine::new(name, spec);
        machine.metadata.uid = Some(self.random.u64(..).to_string());
        machine.metadata.creation_timestamp = Some(Time(self.now));
        machine.metadata.finalizers = Some(vec![keys::FINALIZER.into()]);
        assert!(self.snapshot.cluster.machines.insert(name.into(), machine).is_none());
    }

    /// Says whether the next step may follow.
    fn take(&mut self, name: &str, step: Step) -> Option<bool> {
        let (cluster, now) = (&mut self.snapshot.cluster, self.now);
        let machine = cluster.machines.get_mut(name).unwrap();
        match step {
            Step::Save(spec) => machine.spec = *spec,
            Step::Order(order) => {
                let is_first = machine.spec.tickets.is_empty();
                machine.spec.tickets.push("ticket".into());
                self.ticket_holders.insert(name.into());
                if self.next_write()? {
                    self.send(name, Request::Order { order, user_data: "".into(), is_first });
                }
            }
            Step::Act(id, act) => self.send(name, Request::Act(id, act)),
            Step::RevokeTickets => drop(self.ticket_holders.remove(name)),
            Step::EditNode(edit) => {
                let node = cluster.nodes.get_mut(name).unwrap();
                edit.apply_to(&mut node.labels, &mut node.taints);
            }
            Step::Evict => kubernetes::evict(cluster, name, now),
            Step::Uncordon => {
                let node = cluster.nodes.get_mut(name).unwrap();
                (node.cordoned, node.cordon_cause) = (false, None);
            }
            Step::ConfirmEmpty => {
                let mut pods = cluster.pods.values().filter(|pod| pod.node() == Some(name));
                return Some(pods.all(|pod| pod.stops_by.is_some_and(|at| OVERDUE.after(at) <= now)));
            }
            Step::DeleteNode => {
                cluster.nodes.remove(name);
                let is_alive = self.cloud.state().servers.values().any(|metal| metal.server.name == name);
                assert!(!is_alive, "the Node {name} was deleted before its server");
            }
            Step::DeleteMachine => drop(cluster.machines.remove(name)),
        }
        Some(true)
    }

    fn send(&mut self, name: &str, request: Request) {
        let (owner, machine) = (self.project().owner.clone(), self.snapshot.cluster.machines[name].clone());
        self.launch(name, request.send(self.cloud.clone(), owner, machine).boxed_local());
    }

    fn launch(&mut self, name: &str, call: LocalBoxFuture<'static, Outcome>) {
        self.project().calls.insert(name.into(), Call::InFlight);
        let is_late = self.random.f64() < 2.0 * self.cloud.state().trouble;
        let lands_at = Period::seconds(if is_late { self.random.u64(1..60) } else { 0 }).after(self.now);
        self.flights.push(Flight { lands_at, machine: Some(name.into()), call });
    }
}
