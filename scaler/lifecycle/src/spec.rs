//! The one place where a Machine's next spec is put together.

use std::{borrow::Cow, mem::replace};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use muster_model::{MachineInfo, Notes, Phase, Power, Rescale, Server, ServerState};
use muster_shared::{
    keys,
    resources::{EarlierType, MachineSpec, Purchase},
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
    let is_awaited = spec.cloud_controller.is_none();
    if is_awaited {
        let control_plane = &machine.snapshot.control_plane;
        spec.cloud_controller = Some(control_plane.cloud_controller);
        spec.cluster_version.clone_from(&control_plane.version);
    }
    // Once there is a Node, these are the record of what it was given. Until an agent reports, they follow the pool.
    let is_record =
        machine.snapshot.cluster.nodes.contains_key(machine.node_name) && spec.node.labels.contains_key(keys::POOL);
    if !is_record && (is_awaited || machine.stored.stage().is_none()) {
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
