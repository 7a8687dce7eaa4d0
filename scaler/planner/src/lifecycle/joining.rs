//! What is noted, and what an agent is told, while a machine joins.

use muster_shared::{
    keys,
    resources::{Machine, Taint},
};

use crate::{
    inventory::{Asset, Holding},
    layout::is_passing,
    plan::Act,
    scene::Scene,
    snapshot::Power,
};

/// An agent writes what it likes, and this ends up in events.
const LONGEST_ERROR: usize = 400;

/// What the agent last reported.
pub fn last_word(machine: &Machine) -> String {
    let Some(stage) = machine.stage() else { return "never heard from".into() };
    let error = machine.status.as_ref().and_then(|status| status.error.as_ref());
    let shown = |error: &String| crate::printable(&error.chars().take(LONGEST_ERROR).collect::<String>());
    format!("last stage {stage:?}{}", error.map(|error| format!(", with: {}", shown(error))).unwrap_or_default())
}

pub fn note_progress(scene: &Scene, asset: &mut Asset) {
    match asset.holding {
        Holding::Joined => brief_invited(scene, asset),
        Holding::Held(server) => {
            let awaited = asset.spec.private_network.as_mut().filter(|network| network.address.is_none());
            awaited.into_iter().for_each(|network| network.address.clone_from(&server.private_address));
            if server.private_address.is_some() && server.power == Power::On {
                asset.spec.server.iter_mut().for_each(|purchase| purchase.to_attach = None);
            }
        }
        _ => {}
    }
    let Some(node) = asset.node else { return };
    // A cordon or a later pressure does not make a node any less started.
    let is_starting = |taint: &Taint| {
        is_passing(taint, asset) && !taint.key.ends_with("/unschedulable") && !taint.key.ends_with("-pressure")
    };
    if node.ready && !node.taints.iter().any(is_starting) {
        asset.spec.ready_at.get_or_insert_with(|| scene.stamp());
    }
    asset.spec.joined_at.get_or_insert_with(|| scene.stamp());
}

/// What a server needs before it can join or be managed.
pub fn next_act(asset: &Asset) -> Option<Act> {
    let purchase = asset.spec.server.as_ref().filter(|_| asset.spec.removal.is_none())?;
    match (asset.holding, &purchase.to_attach) {
        (Holding::Disowned(server), _) => {
            let from = purchase.reclaimed_from.as_ref()?;
            (server.labels.get(keys::MACHINE_UID) == Some(from)).then_some(Act::Relabel)
        }
        (Holding::Held(server), Some(subnet)) if server.power == Power::Off && asset.machine.stage().is_none() => {
            Some(if server.private_address.is_some() { Act::PowerOn } else { Act::Attach(subnet.clone()) })
        }
        _ => None,
    }
}

/// Fills in what neither `muster invite` nor a reusable ticket can know. The agent waits for it.
fn brief_invited(scene: &Scene, asset: &mut Asset) {
    let spec = &mut asset.spec;
    if let Some(pool) = asset.pool.filter(|_| spec.cloud_controller.is_none()) {
        let own = spec.additions.clone().unwrap_or_default();
        spec.node = pool.spec.node.with(&own.labels, &own.taints);
        spec.node.labels.insert(keys::POOL.into(), spec.pool.clone());
        spec.cloud_controller = Some(scene.control_plane.cloud_controller);
        spec.cluster_version.clone_from(&scene.control_plane.version);
    }
    let reported = asset.machine.status.as_ref().and_then(|status| status.hetzner_id);
    if let (None, Some(id), Some(project)) = (spec.in_project, reported, scene.project) {
        let found = project.servers.contains_key(&id);
        spec.in_project = (found || project.absent.contains_key(&id)).then_some(found);
    }
}
