//! Removals that are not about saving money, and second thoughts about those that are.

use muster_shared::{
    resources::{MachineState, RemovalReason, Stage},
    ticket::INVITATION_LASTS,
};

use super::{
    joining::last_word,
    repair::{self, Diagnosis},
};
use crate::{
    budgets::Disruptions,
    inventory::{Asset, AssetId, Holding, Inventory},
    market::Market,
    protections,
    reasons::{KeepReason, Why, clock},
    scene::Scene,
    shrink,
    snapshot::Absence,
    verification,
};

pub fn judge(scene: &Scene, inventory: &mut Inventory, id: AssetId) {
    let asset = &inventory.assets[id];
    let is_in_doubt = inventory.unseen_alive.is_some() && matches!(asset.holding, Holding::Gone(Absence::NotFound));
    let hold = held_for_debugging(scene, inventory, asset);
    let outbreak = inventory.outbreaks.get(asset.spec.pool.as_str()).cloned();
    let asset = &mut inventory.assets[id];
    let is_requested = asset.machine.metadata.deletion_timestamp.is_some();
    if !is_requested && (scene.staleness().is_some() || is_in_doubt || matches!(asset.holding, Holding::Unconfirmed)) {
        return;
    }
    let is_open = can_be_called_off(scene, asset);
    let shield = (!is_requested && is_open && !matches!(asset.holding, Holding::Gone(_)))
        .then(|| protections::shield(scene, asset))
        .flatten();
    let (compulsion, patient) = match (compelled(scene, asset), repair::diagnose(scene, asset, outbreak)) {
        (None, Some(Diagnosis::Replace(detail))) => (Some((RemovalReason::Unhealthy, detail)), None),
        (None, Some(Diagnosis::Keep(why))) => (None, Some(why)),
        (compulsion, _) => (compulsion, None),
    };
    match (compulsion, asset.removal_reason(), shield) {
        (Some((RemovalReason::NeverJoined, _)), None, None) if hold.is_some() => asset.kept = hold,
        (Some((reason, _)), _, Some(why)) if reason != RemovalReason::Left => {
            asset.reinstate();
            asset.kept = Some(why);
        }
        // The last steps of every removal look like these two, and must not rename it.
        (Some((RemovalReason::ServerGone, _)), Some(_), _) => {}
        (Some((RemovalReason::Requested, _)), Some(_), _) if matches!(asset.holding, Holding::Gone(_)) => {}
        (Some((reason, detail)), ..) => asset.remove(scene, reason, detail),
        (None, Some(reason), shield) if is_open && (!reason.is_optional() || shield.is_some()) => asset.reinstate(),
        (None, Some(_), _) if !asset.is_drained() => {
            if let Some(detail) = second_thoughts(scene, asset) {
                asset.abandon_removal(scene, detail);
            }
        }
        (None, ..) => {}
    }
    if asset.spec.removal.is_none() {
        asset.kept = asset.kept.take().or(patient).or_else(|| verification::reason_to_stay(scene, asset));
    }
}

/// Not once the server may be on its way to deletion.
fn can_be_called_off(scene: &Scene, asset: &Asset) -> bool {
    let powers_off = asset.spec.removal.as_ref().is_some_and(|removal| removal.power_off);
    !asset.is_drained()
        || (matches!(asset.holding, Holding::Held(_)) && !powers_off && !scene.has_open_call(asset.name))
}

/// Calls off the removals for `OverLimit` in pools that are within their limits again.
pub fn pardon(scene: &Scene, market: &Market, inventory: &mut Inventory) {
    for id in (0..inventory.assets.len()).filter(|_| scene.staleness().is_none()) {
        let asset = &inventory.assets[id];
        let is_within_limits = |pool| {
            let (machines, cost) = inventory.usage(scene, &asset.spec.pool);
            shrink::excess(market, inventory, pool, machines, cost).is_none()
        };
        if asset.removal_reason() == Some(RemovalReason::OverLimit)
            && matches!(asset.holding, Holding::Held(_) | Holding::Assumed)
            && can_be_called_off(scene, asset)
            && asset.pool.is_some_and(is_within_limits)
        {
            inventory.assets[id].reinstate();
        }
    }
}

/// Of a pool's servers that missed their deadline, the first may be kept for a while.
fn held_for_debugging(scene: &Scene, inventory: &Inventory, asset: &Asset) -> Option<Why<KeepReason>> {
    let hold = asset.pool?.spec.repair.hold_failed_for;
    let could_be_held = |asset: &&Asset| {
        matches!(asset.holding, Holding::Held(_))
            && !asset.has_joined()
            && asset.machine.spec.removal.is_none()
            && scene.has_passed(asset.join_deadline(scene))
            && !scene.has_passed(hold.after(asset.join_deadline(scene)))
    };
    let pool = inventory.in_pool(&asset.spec.pool);
    let first =
        could_be_held(&asset).then(|| pool.filter(could_be_held).min_by_key(|other| other.created(scene)))??;
    let (until, report) = (clock(hold.after(asset.join_deadline(scene))), last_word(asset.machine));
    (first.name == asset.name)
        .then(|| KeepReason::HeldForDebugging.because(format!("it did not join ({report}), and is held until {until}")))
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
    let (pool, failure) = (asset.pool, asset.server_id().and_then(|id| scene.project?.failed.get(&id)));
    let is_listed = |name: &String| pool.is_none_or(|pool| pool.spec.members.iter().any(|member| member.name == *name));
    if verification::is_over(scene, asset) {
        Some((RemovalReason::Requested, "it was bought for `muster verify`, which has ended".into()))
    } else if pool.is_some_and(|pool| pool.metadata.deletion_timestamp.is_some()) {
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
