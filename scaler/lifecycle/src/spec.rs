//! The one place where a Machine's next spec is put together.

use std::{borrow::Cow, mem::replace};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use muster_model::{MachineInfo, Notes, Phase, Power, Rescale, Server, ServerState};
use muster_shared::{
    keys,
    resources::{DEFAULT_PROFILE, EarlierType, MachineSpec, Purchase},
};

pub fn next_spec(machine: &MachineInfo, notes: Notes) -> MachineSpec {
    let mut spec = machine.spec().clone();
    machine.progress.write(&mut spec);
    machine.phase.write(&mut spec);
    notes.write(&mut spec);
    let reason = |phase: Phase| phase.removal().map(|removal| removal.reason);
    if let Some(removal) = &mut spec.removal
        && reason(machine.phase) != reason(Phase::read(machine.stored))
    {
        removal.detail.clone_from(&machine.removal_detail);
    }
    spec.abandoned.clone_from(&machine.setback);
    if are_tickets_spent(machine) {
        spec.tickets.clear();
    }
    if machine.node.is_some()
        && let Cow::Owned(changed) = machine.wanted_settings()
    {
        spec.node = changed;
    }
    if let Some(purchase) = &mut spec.server {
        purchase.cluster_api = machine.server.cluster_api.clone().or(purchase.cluster_api.take());
        if let Some(hash) = purchase.profile_hash.as_mut().filter(|_| has_yet_to_read_profile(machine)) {
            machine.snapshot.profile_hash(&spec.node.profile).clone_into(hash);
        }
        purchase.monthly_cost = machine.server.monthly_cost.unwrap_or(purchase.monthly_cost);
        if let Some(rescale) = &machine.server.rescale {
            note_rescale(rescale, purchase, machine.snapshot.stamp());
        }
    }
    match &machine.server.state {
        ServerState::NotBought { in_project } => {
            spec.in_project = spec.in_project.or(*in_project);
            complete_invitation(machine, &mut spec);
        }
        ServerState::Exists(server) => note_server(server, &mut spec),
        _ => {}
    }
    spec
}

/// The agent reports before it reads its profile, and waits for one that is missing.
fn has_yet_to_read_profile(machine: &MachineInfo) -> bool {
    let name = &machine.spec().node.profile;
    let is_there = || name == DEFAULT_PROFILE || machine.snapshot.cluster.profiles.contains_key(name);
    machine.stored.stage().is_none() && !machine.has_joined() && machine.provider().is_live && is_there()
}

/// While an order is open, its ticket is the only record that it was sent.
pub fn are_tickets_spent(machine: &MachineInfo) -> bool {
    let is_order_open = matches!(machine.server.state, ServerState::Ordering(_)) || machine.server.may_get_another;
    // A pause holds the Machine back, but does not keep its invitation open.
    let is_withdrawn = machine.is_deleted() && !machine.is_bought();
    machine.has_joined() || is_withdrawn || (machine.phase.is_drained() && !is_order_open)
}

/// Fills in what neither `muster invite` nor a reusable ticket can know. The agent waits for it.
fn complete_invitation(machine: &MachineInfo, spec: &mut MachineSpec) {
    let Some(pool) = machine.pool else { return };
    let control_plane = &machine.snapshot.control_plane;
    let is_awaited = spec.cloud_controller.is_none();
    if is_awaited || (spec.cluster_version.is_none() && !machine.has_joined()) {
        spec.cluster_version.clone_from(&control_plane.version);
    }
    spec.cloud_controller.get_or_insert(control_plane.cloud_controller);
    // Until an agent reports, these follow the pool. Once there is a Node, they are the record of what it was given.
    let is_unread = machine.stored.stage().is_none() && !machine.snapshot.cluster.nodes.contains_key(machine.node_name);
    if is_awaited || is_unread {
        let own = spec.additions.clone().unwrap_or_default();
        spec.node = pool.spec.node.with(&own.labels, &own.taints);
        spec.node.labels.insert(keys::POOL.into(), spec.pool.clone());
    }
}

fn note_rescale(rescale: &Rescale, purchase: &mut Purchase, now: Time) {
    purchase.rescaled_from.push(EarlierType {
        server_type: replace(&mut purchase.server_type, rescale.server_type.clone()),
        monthly_cost: replace(&mut purchase.monthly_cost, rescale.monthly_cost),
        hourly_cost: replace(&mut purchase.hourly_cost, rescale.hourly_cost),
        until: now,
    });
}

fn note_server(server: &Server, spec: &mut MachineSpec) {
    if let Some(network) = spec.private_network.as_mut().filter(|network| network.address.is_none()) {
        network.address.clone_from(&server.private_address);
    }
    let Some(purchase) = &mut spec.server else { return };
    purchase.reclaimed_from = None;
    // The API server stores whole seconds.
    purchase.billed_since = Timestamp::from_second(server.created.as_second()).ok().map(Time);
    if server.private_address.is_some() && server.power == Power::On {
        purchase.to_attach = None;
    }
}
