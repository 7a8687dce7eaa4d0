//! Which server belongs to which Machine.
//!
//! Hetzner has no idempotency key, but refuses a second server of one name. So an order whose outcome is unknown is
//! looked up by name, and then sent again under that name.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    slice,
    sync::Arc,
};

use jiff::Timestamp;
use kube::ResourceExt;
use muster_model::{
    self as model, OrderState, Orphan, ProviderStatus, Rescale, RunningServer, ServerState, ServerStatus, Snapshot,
};
use muster_shared::{
    keys,
    resources::{Machine, Purchase},
    values::{Money, Period},
};

use super::{
    api::{Server, glob},
    offers::{Templates, registration_labels},
    project::{Call, ORDER_SETTLES, Project},
    state::State,
};

const LONGEST_RETRY_PAUSE: Period = Period::seconds(256);

pub fn by_machine(
    snapshot: &Snapshot,
    state: &State,
    provider: &Arc<ProviderStatus>,
    templates: &mut Templates,
) -> BTreeMap<String, ServerStatus> {
    let own = state.project.iter().flat_map(Project::own_servers);
    let by_uid: HashMap<_, _> =
        own.filter_map(|server| Some((server.labels.get(keys::MACHINE_UID)?, server))).collect();
    let mut statuses = BTreeMap::new();
    let blank = ServerStatus { provider: provider.clone(), ..ServerStatus::default() };
    for (name, machine) in snapshot.cluster.machines.iter().filter(|(_, it)| it.in_cluster_api().is_none()) {
        let status = match (&machine.spec.server, &state.project) {
            (None, project) => {
                let in_project = project.as_ref().and_then(|project| is_in(project, machine));
                ServerStatus { state: ServerState::NotBought { in_project }, ..blank.clone() }
            }
            (Some(purchase), None) => ServerStatus {
                template: templates.get(&purchase.server_type, &purchase.location),
                unlisted: unlisted_in_pool(snapshot, machine, purchase),
                ..blank.clone()
            },
            (Some(purchase), Some(project)) => {
                let labelled = machine.metadata.uid.as_ref().and_then(|uid| by_uid.get(uid)).copied();
                // A copy made from a snapshot can carry the same labels, but not the same name.
                let ordered = labelled.filter(|server| server.name == *name);
                let may_get_another =
                    second_server_until(snapshot, machine).is_some_and(|end| !snapshot.has_passed(end));
                let server_state = server_state(project, machine, purchase, ordered, may_get_another);
                let id = if let ServerState::Exists(server) = &server_state { Some(server.id) } else { purchase.id };
                ServerStatus {
                    rescale: rescale(state, &server_state, purchase),
                    state: server_state,
                    template: templates.get(&purchase.server_type, &purchase.location),
                    outdated: outdated(snapshot, state, machine, purchase),
                    unlisted: unlisted_in_pool(snapshot, machine, purchase),
                    has_foreign_node: has_foreign_node(snapshot, name, id),
                    has_open_request: project.has_open_call(name, snapshot.now),
                    may_get_another,
                    ..blank.clone()
                }
            }
        };
        statuses.insert(name.clone(), status);
    }
    statuses
}

/// Hetzner bills today's price after a rescale, so none is recorded until that is known.
fn rescale(state: &State, server: &ServerState, purchase: &Purchase) -> Option<Rescale> {
    let (ServerState::Exists(server) | ServerState::Disowned(server)) = server else { return None };
    let server = state.project.as_ref()?.servers.get(&server.id)?;
    if server.server_type.eq_ignore_ascii_case(&purchase.server_type) {
        return None;
    }
    let monthly_cost = Some(state.price_of(server)).filter(|price| *price > Money::ZERO)?;
    Some(Rescale { server_type: server.server_type.clone(), monthly_cost, hourly_cost: state.hourly_price_of(server) })
}

/// Whether the server that a joined machine claims to be is in the project.
fn is_in(project: &Project, machine: &Machine) -> Option<bool> {
    let id = machine.status.as_ref()?.hetzner_id?;
    if project.servers.contains_key(&id) {
        Some(true)
    } else if project.absent.contains_key(&id) {
        Some(false)
    } else {
        None
    }
}

/// Only its name keeps a repeated order from making a second server, and deleting the first sets the name free.
pub fn second_server_until(snapshot: &Snapshot, machine: &Machine) -> Option<Timestamp> {
    let was_ordered_twice = machine.spec.joined_at.is_none() && machine.spec.tickets.len() > 1;
    let created = machine.creation_timestamp().map_or(snapshot.now, |time| time.0);
    if was_ordered_twice { Some(ORDER_SETTLES.after(snapshot.settings.last_order_at(created))) } else { None }
}

/// `ordered` is the listed server that has the Machine's name and UID.
fn server_state(
    project: &Project,
    machine: &Machine,
    purchase: &Purchase,
    ordered: Option<&Server>,
    may_get_another: bool,
) -> ServerState {
    let exists = |server| ServerState::Exists(for_model(project, server));
    let Some(id) = purchase.id else {
        return ordered.map_or_else(|| ServerState::Ordering(order_state(project, machine)), exists);
    };
    match (project.servers.get(&id), project.absent.get(&id)) {
        (Some(server), _) if project.owner.bought(server, machine) => exists(server),
        (Some(server), _) => ServerState::Disowned(for_model(project, server)),
        (None, Some(absence)) => match ordered.filter(|_| machine.spec.joined_at.is_none()) {
            Some(second) => exists(second),
            None if may_get_another => ServerState::Unconfirmed,
            None => ServerState::Gone(*absence),
        },
        (None, None) => ServerState::Unconfirmed,
    }
}

fn order_state(project: &Project, machine: &Machine) -> OrderState {
    // Each attempt has a ticket of its own.
    let attempts = machine.spec.tickets.len() as u32;
    match project.calls.get(machine.name()) {
        None if attempts == 0 => OrderState::Unsent,
        Some(Call::Refused) => OrderState::Refused,
        Some(&Call::Unknown { since, missing_at: Some(missing_at) }) => OrderState::Lost {
            retry_at: Period::seconds(1).backoff(2, attempts, LONGEST_RETRY_PAUSE).after(since),
            is_settled: missing_at >= ORDER_SETTLES.after(since),
        },
        _ => OrderState::Unanswered,
    }
}

fn for_model(project: &Project, server: &Server) -> model::Server {
    let id = server.id;
    model::Server {
        id,
        power: server.power,
        created: server.created,
        private_address: server.private_address.clone(),
        machine_uid: server.labels.get(keys::MACHINE_UID).filter(|_| project.owner.has(server)).cloned(),
        delete_protection: server
            .delete_protected
            .then(|| format!("hcloud server disable-protection {id} delete rebuild")),
        failure: project.failed.get(&id).cloned(),
        // The cause begins with the action's command.
        was_never_made: project.failed.get(&id).is_some_and(|cause| cause.starts_with("create_server")),
        last_changing: project.last_changing.get(&id).copied(),
        refusal: project.refused_acts.get(&id).map(|(answer, _)| answer.clone()),
        reset_at: project.resets.get(&id).copied(),
        is_changing: project.actions.values().any(|server| *server == id),
    }
}

fn has_foreign_node(snapshot: &Snapshot, name: &str, server: Option<i64>) -> bool {
    let claimed = snapshot.cluster.nodes.get(name).and_then(|node| keys::cloud_server(&node.provider_id));
    claimed.is_some() && claimed != server
}

/// What is not recorded on a Machine, as for a server that was taken back, does not outdate it.
fn outdated(snapshot: &Snapshot, state: &State, machine: &Machine, purchase: &Purchase) -> Option<String> {
    let ordered_with = purchase.image?;
    let settings = state.defaults.fill_in(snapshot.cluster.pools.get(&machine.spec.pool)?.spec.hetzner.as_ref()?);
    let arch = state.catalog.server_type(&purchase.server_type)?.architecture;
    let current = settings.image_in(state.project.as_ref()?, arch)?;
    (current.id != ordered_with)
        .then(|| format!("the pool's image, {}, is no longer the one that it runs", settings.image))
}

fn unlisted_in_pool(snapshot: &Snapshot, machine: &Machine, purchase: &Purchase) -> Option<String> {
    let pool = &snapshot.cluster.pools.get(&machine.spec.pool)?.spec;
    let hetzner = pool.hetzner.as_ref()?;
    let member = machine.spec.member.as_ref().and_then(|name| pool.members.iter().find(|member| member.name == *name));
    let types = member.and_then(|it| it.server_type.as_ref()).map_or(&hetzner.server_types[..], slice::from_ref);
    let locations = member.and_then(|it| it.location.as_ref()).map_or(&hetzner.locations[..], slice::from_ref);
    // Whoever rescaled it wanted that type, so it is enough that the pool lists the one that it was bought as.
    unlisted(types, locations, purchase.as_bought().0, &purchase.location)?;
    unlisted(types, locations, &purchase.server_type, &purchase.location)
}

/// It goes by the names alone, so a type that Hetzner retires outdates no server.
pub fn unlisted(types: &[String], locations: &[String], server_type: &str, location: &str) -> Option<String> {
    if !types.iter().any(|pattern| glob(pattern).matches(server_type)) {
        return Some(format!("its type, {server_type}, is not among its pool's serverTypes"));
    }
    let is_listed = locations.iter().any(|listed| listed.trim().eq_ignore_ascii_case(location));
    (!is_listed).then(|| format!("its location, {location}, is not among its pool's locations"))
}

pub fn orphans(
    snapshot: &Snapshot,
    state: &State,
    project: &Project,
    provider: &Arc<ProviderStatus>,
    by_machine: &BTreeMap<String, ServerStatus>,
) -> Vec<Orphan> {
    let mut claimed = HashSet::new();
    for status in by_machine.values() {
        if let ServerState::Exists(server) | ServerState::Disowned(server) = &status.state {
            claimed.insert(server.id);
        }
    }
    let orphan = |server: &Server| Orphan {
        provider: provider.clone(),
        name: server.name.clone(),
        pool: server.labels.get(keys::POOL).cloned(),
        member: server.labels.get(keys::MEMBER).cloned(),
        machine_uid: server.labels.get(keys::MACHINE_UID).cloned(),
        has_foreign_node: has_foreign_node(snapshot, &server.name, Some(server.id)),
        warning: format!(
            "server {} has this cluster's label but no Machine, and costs {} a month. Muster takes it back if \
             its node is alive and its pool exists, and otherwise leaves it to you: hcloud server delete {}",
            server.name,
            state.price_of(server),
            server.id
        ),
        server: state.running(server),
    };
    project.own_servers().filter(|server| !claimed.contains(&server.id)).map(orphan).collect()
}

impl State {
    /// What a Machine for this server has to say of it.
    pub fn running(&self, server: &Server) -> RunningServer {
        RunningServer {
            purchase: Purchase {
                server_type: server.server_type.clone(),
                location: server.location.clone(),
                monthly_cost: self.price_of(server),
                id: Some(server.id),
                ..Purchase::default()
            },
            labels: registration_labels(&server.server_type, &server.location),
            private_address: server.private_address.clone(),
        }
    }
}
