//! The requests that change something at Hetzner.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use jiff::Timestamp;
use muster_model::{Act, Phase, Power};
use muster_shared::{keys, resources::Machine};
use secrecy::SecretString;
use tracing::{info, warn};

use super::{
    api::{Created, Fault, GroupStep, Hetzner, Order, Server},
    project::Owner,
};

#[derive(Debug)]
pub struct OrderRequest {
    pub order: Box<Order>,
    /// No earlier attempt could still make a server.
    pub is_first: bool,
    pub prepared_at: Timestamp,
}

/// Lets the loop take an act back while its server is still being read, which may take seconds.
#[derive(Clone)]
pub struct PendingAct {
    drained_at: Option<Timestamp>,
    /// Whether the plan took the server to be off, and so its volumes to be out of use.
    was_off: bool,
    is_withdrawn: Arc<AtomicBool>,
}

impl PendingAct {
    pub fn new(machine: &Machine, listed: Option<&Server>) -> Self {
        let was_off = listed.is_some_and(|server| server.power == Power::Off);
        Self { drained_at: Phase::read(machine).drained_at(), was_off, is_withdrawn: Arc::default() }
    }

    fn still_holds(&self, act: &Act, server: &Server) -> bool {
        let was_started = self.was_off && server.power != Power::Off;
        let is_unsafe = was_started && matches!(act, Act::Delete { .. });
        !is_unsafe && !self.is_withdrawn.load(Relaxed)
    }

    /// A drained machine may join after all, or be used again.
    pub fn review(&self, machine: &Machine) {
        if self.drained_at.is_some() && self.drained_at != Phase::read(machine).drained_at() {
            self.is_withdrawn.store(true, Relaxed);
        }
    }
}

/// How a request ended.
#[derive(Debug)]
pub enum Outcome {
    Ordered(OrderRequest, Result<Created, Fault>),
    /// With the action that does it, if that takes time.
    Acted {
        id: i64,
        act: Act,
        result: Result<Option<i64>, Fault>,
    },
    /// The act no longer suited the server as it was last read. `None` if Hetzner does not know it.
    Skipped(i64, Option<Server>),
    /// The server could not be read, so nothing was sent.
    Unread(Fault),
    Grouped(GroupStep, Result<(), Fault>),
}

pub async fn order(api: impl Hetzner, request: OrderRequest, user_data: SecretString) -> Outcome {
    let result = api.create(&request.order, &user_data).await;
    let machine = request.order.name.as_str();
    match &result {
        Ok(created) => info!(machine, server = created.server.id, "ordered its server"),
        Err(fault) => warn!(machine, "cannot order its server: {fault}"),
    }
    Outcome::Ordered(request, result)
}

pub async fn act(api: impl Hetzner, owner: Owner, machine: Machine, id: i64, act: Act, pending: PendingAct) -> Outcome {
    let mut server = match api.server(id).await {
        Ok(Some(server)) if pending.still_holds(&act, &server) && suits(&act, &server, &owner, &machine) => server,
        Ok(server) => return Outcome::Skipped(id, server),
        Err(fault) => {
            warn!(machine = machine.name(), "cannot read its server: {fault}");
            return Outcome::Unread(fault);
        }
    };
    server.labels.extend(machine.metadata.uid.clone().map(|uid| (keys::MACHINE_UID.into(), uid)));
    let result = api.act(id, &act, &server.labels).await;
    let (to_do, done) = match act {
        Act::Attach(_) => ("attach", "attached"),
        Act::PowerOn => ("start", "started"),
        Act::PowerOff => ("power off", "powered off"),
        Act::Reset => ("reset", "reset"),
        Act::Relabel => ("relabel", "relabelled"),
        Act::Delete { .. } => ("delete", "deleted"),
    };
    match &result {
        Ok(_) => info!(machine = machine.name(), server = id, "{done} its server"),
        Err(fault) => warn!(machine = machine.name(), "cannot {to_do} its server: {fault}"),
    }
    Outcome::Acted { id, act, result }
}

/// The listing may be a minute old, so this is asked again of the server as it is at the last moment.
fn suits(act: &Act, server: &Server, owner: &Owner, machine: &Machine) -> bool {
    let is_reclaimed = machine.spec.server.as_ref().is_some_and(|purchase| purchase.reclaimed_from.is_some());
    match act {
        Act::Relabel => is_reclaimed && owner.has(server) && server.labels.contains_key(keys::MACHINE_UID),
        _ if !owner.bought(server, machine) => false,
        Act::Attach(_) => server.private_address.is_none(),
        Act::PowerOn => server.power == Power::Off,
        Act::PowerOff | Act::Reset => server.power == Power::On,
        Act::Delete { even_if_off } => !server.delete_protected && (*even_if_off || server.power == Power::On),
    }
}

pub async fn change_groups(api: impl Hetzner, owner: Owner, step: GroupStep) -> Outcome {
    // The listing may be half an hour old, and somebody may have used the group or taken it over since.
    if let GroupStep::Delete(id) = step {
        match api.groups(&owner.labels()).await {
            Ok(groups) if groups.iter().any(|group| group.id == id && group.servers.is_empty()) => {}
            read => return Outcome::Grouped(step, read.map(drop)),
        }
    }
    let result = api.change_groups(&step).await;
    match (&step, &result) {
        (GroupStep::Create { name, .. }, Ok(())) => info!("made the placement group {name}"),
        (GroupStep::Create { name, .. }, Err(fault)) => warn!("cannot make the placement group {name}: {fault}"),
        (GroupStep::Delete(id), Ok(())) => info!("deleted the empty placement group {id}"),
        (GroupStep::Delete(id), Err(fault)) => warn!("cannot delete the empty placement group {id}: {fault}"),
    }
    Outcome::Grouped(step, result)
}
