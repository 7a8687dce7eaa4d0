//! A bought node that has gone silent is reset once, and then replaced.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use muster_shared::values::Period;

use crate::{
    inventory::{Asset, Holding, Inventory},
    plan::Act,
    reasons::{KeepReason, Why, clock},
    scene::Scene,
    snapshot::Power,
};

pub enum Diagnosis {
    Keep(Why<KeepReason>),
    Replace(String),
}

/// Other workers may be able to call a Node NotReady, but cannot stop its Lease.
fn is_down(scene: &Scene, asset: &Asset) -> bool {
    matches!(asset.holding, Holding::Held(server) if server.power == Power::On)
        && asset.has_joined()
        && !asset.is_ready()
        && (asset.spec.ready_at.is_some() || !asset.is_warming(scene))
        && (asset.node.is_none() || !scene.is_alive(asset.name))
}

pub fn note_health<'a>(scene: &Scene<'a>, inventory: &mut Inventory<'a>) {
    for asset in inventory.assets.iter_mut().filter(|asset| asset.is_bought()) {
        let has_spoken = asset.node.is_some() && scene.has_shown_life(asset.name);
        if asset.is_ready() || asset.is_powered_off() || has_spoken {
            (asset.spec.down_since, asset.spec.reset_at) = (None, None);
        } else if is_down(scene, asset) {
            let since = asset.spec.down_since.get_or_insert_with(|| scene.stamp()).0;
            let reset = asset.server_id().and_then(|id| scene.project?.resets.get(&id)).filter(|at| **at >= since);
            if reset.is_some() {
                asset.spec.reset_at.get_or_insert_with(|| scene.stamp());
            }
        }
    }
    let in_cluster = outbreak(inventory.assets.iter(), "the cluster's");
    let pools = scene.cluster.pools.keys().filter_map(|name| {
        let is_hit = inventory.in_pool(name).any(has_failed);
        Some((name.as_str(), outbreak(inventory.in_pool(name), "its").or(in_cluster.clone().filter(|_| is_hit))?))
    });
    inventory.outbreaks = pools.collect();
}

fn has_failed(asset: &Asset) -> bool {
    is_in_service(asset) && !asset.is_ready()
}

fn is_in_service(asset: &Asset) -> bool {
    matches!(asset.holding, Holding::Held(_))
        && asset.spec.ready_at.is_some()
        && !asset.is_powered_off()
        && !asset.is_drained()
}

/// When many fail together, the cause is the network or the control plane, and new servers would fail too.
fn outbreak<'i>(assets: impl Iterator<Item = &'i Asset<'i>> + Clone, whose: &str) -> Option<String> {
    let all = assets.clone().filter(|asset| is_in_service(asset)).count();
    // A Node that was deleted and one that went silent have no cause in common.
    let (missing, silent): (Vec<_>, Vec<_>) =
        assets.filter(|asset| has_failed(asset)).partition(|asset| asset.node.is_none());
    let failed = missing.len().max(silent.len());
    (failed > 1 && failed * 3 > all).then(|| {
        format!("{failed} of {whose} {all} servers are not Ready, so none is reset or replaced: check the network and the control plane")
    })
}

fn has_waited(scene: &Scene, period: Period, since: &Time) -> bool {
    scene.has_passed(period.after(scene.watched(since)))
}

pub fn diagnose(scene: &Scene, asset: &Asset, outbreak: Option<String>) -> Option<Diagnosis> {
    let (rules, since) = (asset.pool?.spec.repair, asset.spec.down_since.as_ref()?);
    if !is_down(scene, asset) || asset.is_rebooting(scene) {
        return None;
    }
    let state = format!(
        "its Node has been {} since {}",
        if asset.node.is_some() { "silent" } else { "missing" },
        clock(since.0)
    );
    let keep = |what: &str| Some(Diagnosis::Keep(KeepReason::NotReady.because(format!("{state}; {what}"))));
    if let Some(cause) = outbreak {
        return Some(Diagnosis::Keep(KeepReason::ManyNodesDown.because(cause)));
    }
    if !rules.enabled {
        return keep("repair is turned off");
    }
    match &asset.spec.reset_at {
        _ if !has_waited(scene, rules.not_ready_for, since) => {
            keep(&format!("it is repaired after {}", rules.not_ready_for))
        }
        // A node that has lost its Node cannot authenticate again, so a reset would not help.
        None if asset.node.is_some() => keep("it is being reset"),
        Some(reset) if !has_waited(scene, rules.after_reset, reset) => {
            keep(&format!("it was reset, and has {} to return", rules.after_reset))
        }
        _ if asset.spec.member.is_some() => {
            keep(&format!("a member is replaced only by `kubectl delete machine {}`", asset.name))
        }
        Some(_) => Some(Diagnosis::Replace(format!("{state}, and a reset did not help"))),
        None => Some(Diagnosis::Replace(state)),
    }
}

pub fn next_act(scene: &Scene, asset: &Asset, outbreak: bool) -> Option<Act> {
    let (rules, since) = (asset.pool?.spec.repair, asset.spec.down_since.as_ref()?);
    let is_open = asset.spec.reset_at.is_none() && asset.spec.removal.is_none() && asset.node.is_some();
    let is_hung = is_down(scene, asset) && !asset.is_rebooting(scene) && has_waited(scene, rules.not_ready_for, since);
    (rules.enabled && !outbreak && is_open && is_hung).then_some(Act::Reset)
}
