//! What is known of each of Muster's Machines, and Machines for what others have added.

use std::sync::Arc;

use kube::ResourceExt;
use muster_model::{
    Absence, Cloud, Deletion, KeepReason, OrderState, Orphan, Power, ProviderStatus, RunningServer, Server,
    ServerState, ServerStatus, Snapshot, Why, clock, node_settings,
};
use muster_shared::{
    keys,
    resources::{ClusterApiMachine, Labels, Machine as OwnMachine, MachineSpec, NodePool, Purchase, RemovalReason},
    values::Period,
};

use super::{
    deployment::Objection,
    matching::server_id,
    objects::Machine,
    state::Origin,
    view::{View, lists},
};

/// No cluster has more nodes, whatever a count says.
const MOST_OWED: u32 = 5000;
pub const DELETION_TAKES: Period = Period::minutes(15);

pub struct Servers<'v> {
    pub view: &'v View<'v>,
    pub origin: Origin,
    pub provider: Arc<ProviderStatus>,
}

impl Servers<'_> {
    pub fn add_to(&self, cloud: &mut Cloud) {
        let (view, matching) = (self.view, &self.view.matching);
        let mut add = |own: &OwnMachine, status| cloud.servers.insert(own.name().into(), status);
        for &(own, machine) in &matching.matched {
            add(own, self.matched(own, machine));
        }
        for &own in &matching.duplicates {
            let detail = "an older Machine has the same server";
            let status = ServerStatus { has_foreign_node: true, ..self.blank() };
            add(
                own,
                release(status, server(view.snapshot, &Machine::default()), Why::new(RemovalReason::Requested, detail)),
            );
        }
        for &own in &matching.without_machine {
            add(own, self.without_machine(own));
        }
        for &own in &matching.covered {
            let is_late = own
                .creation_timestamp()
                .is_some_and(|it| view.snapshot.has_lasted(view.snapshot.settings.join_deadline, it.0));
            // Its count stays, since no machine could be marked. If one comes after all, it is taken in.
            let is_given_up = is_late || why_released(view.snapshot, own).is_some();
            add(own, self.ordering(if is_given_up { OrderState::Refused } else { OrderState::Unanswered }));
        }
        let max = view.deployment.object.bounds().ok().and_then(|(_, max)| max).unwrap_or(u32::MAX);
        let room = max.saturating_sub(view.deployment.object.replicas) as usize;
        for (place, &own) in matching.unsent.iter().enumerate() {
            let state = if view.history.has_open_request(view.snapshot.now) {
                OrderState::Unanswered
            } else if place >= room {
                OrderState::Refused
            } else {
                OrderState::Unsent
            };
            add(own, self.ordering(state));
        }
        if let Some(pool) = view.pool.filter(|_| !view.is_being_released) {
            self.add_unrecorded(pool, cloud);
        }
    }

    fn blank(&self) -> ServerStatus {
        let view = self.view;
        ServerStatus {
            provider: self.provider.clone(),
            template: view.template.clone().ok(),
            monthly_cost: view.pool.map(|_| view.price().unwrap_or_default()),
            has_open_request: view.history.has_open_request(view.snapshot.now),
            ..ServerStatus::default()
        }
    }

    fn ordering(&self, order: OrderState) -> ServerStatus {
        ServerStatus { state: ServerState::Ordering(order), ..self.blank() }
    }

    fn without_machine(&self, own: &OwnMachine) -> ServerStatus {
        let view = self.view;
        let mut status = without_machine(view.snapshot, self.origin, own, self.blank());
        if view.awaits_successor(own) && why_released(view.snapshot, own).is_none() {
            let title = view.deployment.title();
            status.deletion = Deletion::Waits(format!("{title} has yet to shrink, and may replace its machine"));
        }
        status
    }

    fn matched(&self, own: &OwnMachine, machine: &Machine) -> ServerStatus {
        let view = self.view;
        let stored = own.in_cluster_api().cloned().unwrap_or_default();
        let record = self.record(stored.clone(), machine);
        let node = view.nodes.of(machine);
        let has_joined = own.spec.joined_at.is_some() || node.is_some();
        let is_successor = view.is_successor(own, machine);
        let status = ServerStatus {
            // A Node counts once its name is stored, since the steps go by that.
            has_foreign_node: node.is_none() || record.node != stored.node,
            deletion: self.deletion(machine, has_joined, is_successor),
            must_go: is_successor.then(|| {
                format!(
                    "the count of {} was lowered before its pause, and has no place for it",
                    view.deployment.title()
                )
            }),
            cluster_api: Some(record),
            ..self.blank()
        };
        let mut server = server(view.snapshot, machine);
        (server.failure, server.refusal) = (view.failure(machine), why_deletion_hangs(view.snapshot, machine));
        // One that was moved to another management cluster is older than its Machine there.
        if let Some(since) = own.spec.server.as_ref().and_then(|purchase| purchase.billed_since.as_ref()) {
            server.created = server.created.min(since.0);
        }
        let is_going = matches!(status.deletion, Deletion::Begun(_) | Deletion::UnderWay);
        let released = why_released(view.snapshot, own).or_else(|| {
            let owner = view.pool?.name_any();
            let detail = format!("pool {owner} scales its MachineDeployment");
            (owner != own.spec.pool && is_readable(view.snapshot, own))
                .then(|| Why::new(RemovalReason::Requested, detail))
        });
        match released.filter(|_| !is_going) {
            Some(why) => release(status, server, why),
            None => ServerStatus { state: ServerState::Exists(server), ..status },
        }
    }

    fn record(&self, mut record: ClusterApiMachine, machine: &Machine) -> ClusterApiMachine {
        record.machine = Some(machine.name.clone());
        if let Some((name, node)) = self.view.nodes.of(machine) {
            (record.node, record.node_uid) = (Some(name.into()), Some(node.uid.clone()));
        }
        record
    }

    fn deletion(&self, machine: &Machine, has_joined: bool, is_successor: bool) -> Deletion {
        let View { deployment, history, snapshot, .. } = self.view;
        if machine.is_deleting {
            return Deletion::UnderWay;
        }
        if let Some(doubt) = self.view.nodes.why_in_doubt(machine) {
            return Deletion::Impossible(KeepReason::UnsafeToRemove.because(doubt));
        }
        let contested = history.why_contested(snapshot.now);
        let objection = match (deployment.objection(machine, has_joined), contested) {
            _ if is_successor && deployment.may_mark_in_pause(machine, has_joined) => None,
            (Some(Objection::Lasting(why)), _) => Some(Objection::Lasting(why)),
            (_, Some(Why { detail, until, .. })) => {
                Some(Objection::Lasting(Why { reason: KeepReason::UnsafeToRemove, detail, until }))
            }
            (Some(Objection::Passing(cause)), None) if self.view.is_stalled() => {
                Some(Objection::Lasting(KeepReason::UnsafeToRemove.because(cause)))
            }
            (passing, None) => passing,
        };
        let failure = history.last_error.clone().filter(|_| history.has_open_request(snapshot.now));
        let is_marked = machine.marked_at().is_some() || history.may_have_marked(&machine.name, snapshot.now);
        match objection {
            Some(Objection::Lasting(why)) if !is_marked => Deletion::Impossible(why),
            Some(Objection::Passing(cause)) if !is_marked => Deletion::Waits(cause),
            None if !is_marked => failure.map_or(Deletion::Possible, Deletion::Waits),
            Some(Objection::Lasting(Why { detail: cause, .. }) | Objection::Passing(cause)) => {
                Deletion::Begun(Some(cause))
            }
            None => Deletion::Begun(failure),
        }
    }

    /// Machines that were there before the pool, or that a person, a rollout or a health check has asked for.
    fn add_unrecorded(&self, pool: &NodePool, cloud: &mut Cloud) {
        let (view, deployment) = (self.view, &self.view.deployment);
        let (mut owed, mut not_in_files) = (view.matching.owed.min(MOST_OWED), 0);
        if self.origin == Origin::Files {
            let known = deployment.live().filter(|it| it.node_ref.is_some() || view.nodes.of(it).is_some()).count();
            not_in_files = deployment.object.ready_replicas.saturating_sub(known as u32).min(owed);
            owed -= not_in_files;
        }
        for &machine in &view.matching.unclaimed {
            let node = view.nodes.of(machine).map(|(name, _)| name);
            if self.origin == Origin::Files && node.is_none() && machine.node_ref.is_some() {
                not_in_files += 1;
                continue;
            }
            let is_free = |name: &&str| {
                let is_anothers_node = Some(*name) != node && view.snapshot.cluster.nodes.contains_key(*name);
                let is_taken = view.snapshot.cluster.has_machine(name) || cloud.unrecorded.contains_key(*name);
                keys::is_node_name(name) && !is_taken && !is_anothers_node
            };
            let by_hash = || format!("{}-{:05x}", pool.name_any(), server_id(machine) & 0xfffff);
            let name = node.into_iter().chain([machine.name.as_str()]).find(is_free).map_or_else(by_hash, String::from);
            let own = OwnMachine::new(&name, self.spec(pool, Some(machine)));
            cloud.servers.insert(name.clone(), self.matched(&own, machine));
            cloud.unrecorded.insert(name, own);
        }
        for number in 1..=owed {
            let name = format!("({} {number})", deployment.name);
            cloud.servers.insert(name.clone(), self.ordering(OrderState::Unanswered));
            cloud.unrecorded.insert(name.clone(), OwnMachine::new(&name, self.spec(pool, None)));
        }
        cloud.orphans.extend((1..=not_in_files).map(|number| self.not_in_files(pool, number)));
    }

    fn spec(&self, pool: &NodePool, machine: Option<&Machine>) -> MachineSpec {
        let blank = ClusterApiMachine { namespace: self.view.deployment.namespace.into(), ..Default::default() };
        let record = machine.map_or(blank.clone(), |machine| self.record(blank, machine));
        let purchase = Purchase { cluster_api: Some(record), id: machine.map(server_id), ..self.purchase() };
        MachineSpec {
            pool: pool.name_any(),
            server: Some(purchase),
            node: node_settings(pool, None, &Labels::new()),
            ..MachineSpec::default()
        }
    }

    fn purchase(&self) -> Purchase {
        Purchase {
            server_type: self.view.deployment.name.into(),
            location: self.view.deployment.namespace.into(),
            monthly_cost: self.view.price().unwrap_or_default(),
            cost_is_assumed: Some(false),
            ..Purchase::default()
        }
    }

    fn not_in_files(&self, pool: &NodePool, number: u32) -> Orphan {
        let title = self.view.deployment.title();
        Orphan {
            provider: self.provider.clone(),
            name: format!("({} running {number})", self.view.deployment.name),
            pool: Some(pool.name_any()),
            member: None,
            machine_uid: None,
            has_foreign_node: false,
            warning: format!(
                "Node {number} of {title} is not in the files, so it counts against limits and has no room"
            ),
            server: RunningServer { purchase: self.purchase(), labels: Labels::new(), private_address: None },
        }
    }
}

fn server(snapshot: &Snapshot, machine: &Machine) -> Server {
    Server {
        id: server_id(machine),
        power: Power::On,
        created: machine.created.unwrap_or(snapshot.now),
        private_address: None,
        machine_uid: None,
        delete_protection: None,
        failure: None,
        was_never_made: false,
        last_changing: None,
        refusal: None,
        reset_at: None,
        is_changing: false,
    }
}

/// By default Cluster API waits for ever, for volumes that do not detach and for deletion hooks.
fn why_deletion_hangs(snapshot: &Snapshot, machine: &Machine) -> Option<String> {
    let deleted = machine.deleted.filter(|deleted| snapshot.has_lasted(DELETION_TAKES, *deleted))?;
    Some(format!(
        "Cluster API has been deleting its Machine {} since {}: see that Machine's conditions",
        machine.name,
        clock(deleted)
    ))
}

fn release(status: ServerStatus, server: Server, why: Why<RemovalReason>) -> ServerStatus {
    ServerStatus { state: ServerState::Disowned(server), released: Some(why), deletion: Deletion::Possible, ..status }
}

fn is_readable(snapshot: &Snapshot, own: &OwnMachine) -> bool {
    !snapshot.cluster.unreadable.contains_key(&("NodePool".into(), own.spec.pool.clone()))
}

fn why_released(snapshot: &Snapshot, own: &OwnMachine) -> Option<Why<RemovalReason>> {
    let (name, purchase) = (&own.spec.pool, own.spec.server.as_ref()?);
    let (reason, cause) = match snapshot.cluster.pools.get(name) {
        Some(pool) if lists(pool, &own.in_cluster_api()?.namespace, &purchase.server_type) => return None,
        Some(pool) if pool.metadata.deletion_timestamp.is_none() => {
            (RemovalReason::Requested, "no longer lists its MachineDeployment")
        }
        None if !is_readable(snapshot, own) => return None,
        _ => (RemovalReason::PoolDeleted, "is being deleted"),
    };
    Some(Why::new(reason, format!("pool {name} {cause}, so only this Machine goes: its server and Node stay")))
}

/// For one whose machine, or whose whole MachineDeployment, is not there.
pub fn without_machine(snapshot: &Snapshot, origin: Origin, own: &OwnMachine, blank: ServerStatus) -> ServerStatus {
    let stored = own.in_cluster_api().cloned().unwrap_or_default();
    let node = snapshot.cluster.nodes.get(own.node_name());
    let has_own_node = stored.node.is_some() && node.is_some_and(|it| stored.node_uid.iter().all(|uid| *uid == it.uid));
    // Two Machines of one machine would undo each other's changes to its Node.
    let has_rival = || {
        let mut earlier = snapshot.cluster.machines.values().take_while(|other| other.name() < own.name());
        earlier.any(|other| {
            other.in_cluster_api().is_some_and(|it| (&it.machine, &it.node) == (&stored.machine, &stored.node))
        })
    };
    let status = ServerStatus { has_foreign_node: !has_own_node || has_rival(), ..blank };
    let is_unknown = status.provider.stale.is_some();
    let state = match (&stored.machine, why_released(snapshot, own)) {
        (None, _) if is_unknown => ServerState::Ordering(OrderState::Unanswered),
        (None, _) => ServerState::Ordering(OrderState::Refused),
        _ if is_unknown || origin == Origin::Report => ServerState::Unconfirmed,
        _ if origin == Origin::Files => ServerState::Assumed,
        (_, Some(why)) if snapshot.is_alive(own.node_name()) => {
            return release(status, server(snapshot, &Machine::default()), why);
        }
        _ => ServerState::Gone(Absence::NotFound),
    };
    ServerStatus { state, ..status }
}
