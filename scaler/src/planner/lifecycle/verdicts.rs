//! Removals that are not about saving money, and second thoughts about those that are.

use muster_shared::{
    resources::{MachineState, RemovalReason, Stage},
    values::Period,
};

use super::joining::last_word;
use crate::{
    planner::{
        inventory::{Asset, AssetId, Holding, Inventory},
        protections::{self, Disruptions},
        scene::Scene,
        shrink,
    },
    snapshot::{Absence, Call},
};

const INVITATION_LASTS: Period = Period::minutes(24 * 60);

pub fn judge(scene: &Scene, inventory: &mut Inventory, id: AssetId) {
    let asset = &inventory.assets[id];
    let is_within_limits = asset.removal_reason() == Some(RemovalReason::OverLimit)
        && asset.pool.is_some_and(|pool| {
            let (machines, cost) = inventory.usage(scene, &asset.spec.pool);
            shrink::excess(inventory, pool, machines, cost).is_none()
        });
    let asset = &mut inventory.assets[id];
    let is_requested = asset.machine.metadata.deletion_timestamp.is_some();
    if !is_requested && (scene.staleness().is_some() || matches!(asset.holding, Holding::Unconfirmed)) {
        return;
    }
    // Nothing is called off once the server may be on its way to deletion.
    let is_open = !asset.is_drained()
        || matches!(asset.holding, Holding::Held(_) if !is_being_deleted(scene, asset) && !super::removal::has_waited_for_volumes(scene, asset));
    let shield = (!is_requested && is_open && !matches!(asset.holding, Holding::Gone(_)))
        .then(|| protections::shield(scene, asset))
        .flatten();
    match (compelled(scene, asset), asset.removal_reason(), shield) {
        (Some((reason, _)), _, Some(why)) if reason != RemovalReason::Left => {
            asset.reinstate();
            asset.kept = Some(why);
        }
        (Some((RemovalReason::ServerGone, _)), Some(_), _) => {}
        (Some((reason, detail)), ..) => asset.remove(scene, reason, detail),
        (None, Some(reason), shield) if is_open && (!reason.is_optional() || is_within_limits || shield.is_some()) => {
            asset.reinstate()
        }
        (None, Some(_), _) if !asset.is_drained() => {
            if let Some(detail) = second_thoughts(scene, asset) {
                asset.abandon_removal(scene, detail);
            }
        }
        (None, ..) => {}
    }
}

fn is_being_deleted(scene: &Scene, asset: &Asset) -> bool {
    scene.project.is_some_and(|project| project.calls.get(asset.name) == Some(&Call::InFlight))
}

fn compelled(scene: &Scene, asset: &Asset) -> Option<(RemovalReason, String)> {
    let is_silent = || asset.node.is_none() || !scene.is_alive(asset.name);
    if asset.machine.metadata.deletion_timestamp.is_some() {
        return Some((RemovalReason::Requested, "its Machine was deleted".into()));
    }
    match asset.holding {
        Holding::Joined if asset.machine.stage() == Some(Stage::Left) => {
            return is_silent().then(|| (RemovalReason::Left, "somebody ran `muster-agent leave` on it".into()));
        }
        Holding::Joined => {
            let unused = !asset.has_joined() && scene.has_passed(INVITATION_LASTS.after(asset.invited_at(scene)));
            return unused.then(|| {
                (RemovalReason::NeverJoined, format!("it did not join within a day: {}", last_word(asset.machine)))
            });
        }
        Holding::Gone(absence) => {
            let is_gone = absence == Absence::DeletedByUs || is_silent();
            return is_gone.then(|| (RemovalReason::ServerGone, "its server no longer exists".into()));
        }
        Holding::Disowned(_) => return None,
        _ => {}
    }
    let (pool, id) = (asset.pool, asset.spec.server.as_ref().and_then(|purchase| purchase.id));
    let failure = id.and_then(|id| scene.project?.failed.get(&id));
    let is_listed = |name: &String| pool.is_none_or(|pool| pool.spec.members.iter().any(|member| member.name == *name));
    if pool.is_some_and(|pool| pool.metadata.deletion_timestamp.is_some()) {
        Some((RemovalReason::PoolDeleted, format!("pool {} is being deleted", asset.spec.pool)))
    } else if let Some(member) = asset.spec.member.as_ref().filter(|name| !is_listed(name)) {
        Some((RemovalReason::MemberRemoved, format!("{member} is no longer a member of pool {}", asset.spec.pool)))
    } else if let Some(cause) = failure.filter(|_| !asset.has_joined()) {
        Some((RemovalReason::NeverJoined, format!("Hetzner could not finish its server: {cause}")))
    } else if !asset.has_joined() && scene.has_passed(asset.join_deadline(scene)) {
        let detail = format!("it did not join within {}: {}", scene.settings.join_deadline, last_word(asset.machine));
        Some((RemovalReason::NeverJoined, detail))
    } else {
        None
    }
}

/// Why a scale-down is called off. Whether its pods still fit elsewhere is for `growth::reopen` to say.
fn second_thoughts(scene: &Scene, asset: &Asset) -> Option<String> {
    let pods: Vec<_> = scene.leavers(asset.name).collect();
    if asset.spec.state == MachineState::Active {
        // A pod may have landed between the decision and the taint.
        let budget = || Disruptions::allowed(scene).after(scene, &pods).err();
        return protections::pinned_by(scene, &pods).or_else(budget).map(|why| why.detail);
    }
    let stuck = pods.iter().map(|&pod| &scene.tenants[pod]).find(|tenant| tenant.pod.stops_by.is_none())?;
    let timeout = scene.settings.drain_timeout;
    let detail = || format!("{} could not be evicted within {timeout}", stuck.name);
    scene.has_lasted(timeout, &asset.spec.removal.as_ref()?.since).then(detail)
}
