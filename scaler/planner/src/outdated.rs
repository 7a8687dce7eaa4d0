//! Whether a machine differs from what its pool would buy today.

use jiff::Timestamp;
use muster_model::{CreateReason, MachineInfo, Obstacle, Why, is_older};
use muster_shared::{
    resources::{DEFAULT_PROFILE, NodePool, RemovalReason},
    values::Period,
};

use crate::machines::PlannedMachine;

/// However short `maxAge` is, a successor serves most of the hour that was paid for, or the pool would buy in a loop.
const SHORTEST_SUCCESSION: Period = Period::minutes(50);

/// Why it is listed as outdated.
pub fn why(machine: &PlannedMachine) -> Option<Why<RemovalReason>> {
    why_it_is_replaced(machine).or_else(|| outdated(machine, difference(machine).or(machine.server.unlisted.clone())?))
}

pub fn why_it_is_replaced(machine: &PlannedMachine) -> Option<Why<RemovalReason>> {
    let pool = machine.pool?;
    if let Some(max_age) =
        pool.spec.max_age.filter(|_| expires_at(machine).is_some_and(|at| machine.snapshot.has_passed(at)))
    {
        return Some(Why::new(RemovalReason::Expired, format!("it is older than its pool's maxAge of {max_age}")));
    }
    if pool.spec.replace_outdated == Some(false) {
        return None;
    }
    // What is misspelt may be the very name that was meant to list it.
    let is_sound =
        machine.snapshot.cloud.catalogs.get(machine.pool_name()).is_some_and(|it| it.unused_entries.is_empty());
    let unlisted = machine.server.unlisted.clone().filter(|_| is_sound && !was_unlisted_at_upgrade(machine));
    outdated(machine, difference(machine).or(unlisted)?)
}

fn outdated(machine: &MachineInfo, cause: String) -> Option<Why<RemovalReason>> {
    machine.node.map(|_| Why::new(RemovalReason::Outdated, cause))
}

pub fn expires_at(machine: &MachineInfo) -> Option<Timestamp> {
    let max_age = machine.pool?.spec.max_age.filter(|_| machine.is_bought() && machine.node.is_some())?;
    let life = if is_successor(machine) { max_age.max(SHORTEST_SUCCESSION) } else { max_age };
    Some(life.after(machine.bought_at()))
}

pub fn is_successor(machine: &MachineInfo) -> bool {
    let purpose = machine.purchase().and_then(|purchase| purchase.bought_for.as_ref());
    purpose.is_some_and(|purpose| purpose.reason == format!("{:?}", CreateReason::Replacement))
}

/// Earlier releases left servers of unlisted types and locations alone, and an upgrade must replace none.
/// That holds until the pool is next edited.
pub fn was_unlisted_at_upgrade(machine: &MachineInfo) -> bool {
    let Some(pool) = machine.pool.filter(|pool| machine.server.unlisted.is_some() && !was_just_edited(pool)) else {
        return false;
    };
    let is_named = |names: &Vec<String>| names.iter().any(|name| name == machine.name);
    pool.status.as_ref().is_some_and(|status| status.unlisted_at_upgrade.as_ref().is_none_or(is_named))
}

/// Since its status was written. To pause or resume it in an incident is no wish to have its servers replaced.
fn was_just_edited(pool: &NodePool) -> bool {
    let Some(status) = &pool.status else { return false };
    let was_paused = status.conditions.iter().any(|condition| condition.reason == Obstacle::Paused.as_str());
    let pause_or_resume = i64::from(pool.spec.paused != was_paused);
    status.observed_generation.is_some_and(|seen| pool.metadata.generation > Some(seen.saturating_add(pause_or_resume)))
}

/// What is not recorded on a Machine, as for a server that was taken back, does not outdate it.
fn difference(machine: &PlannedMachine) -> Option<String> {
    let snapshot = machine.snapshot;
    let purchase = machine.purchase()?;
    if machine.node.is_none() || !snapshot.cloud.catalogs.contains_key(machine.pool_name()) {
        return None;
    }
    if let Some(cause) = &machine.server.outdated {
        return Some(cause.clone());
    }
    let profile = &machine.pool?.spec.node.profile;
    // Files need not hold the profiles, and one that has been pruned by mistake is no wish for bare servers.
    let was_chosen = *profile == DEFAULT_PROFILE && machine.spec().node.profile != *profile;
    let can_tell = snapshot.cluster.profiles.contains_key(profile) || (was_chosen && machine.provider().is_live);
    if can_tell && purchase.profile_hash.as_ref().is_some_and(|own| own != snapshot.profile_hash(profile)) {
        return Some(format!("the profile {profile} has changed"));
    }
    // An upgrade tool may yet get round to it, which costs less than a new server.
    let since = machine.decision.notes.behind_since.clone().unwrap_or_else(|| snapshot.stamp());
    version_lag(machine).filter(|_| snapshot.has_lasted(snapshot.settings.upgrade_patience, since.0))
}

/// How a bought machine's Kubernetes is older than the one that it would get today.
pub fn version_lag(machine: &MachineInfo) -> Option<String> {
    let snapshot = machine.snapshot;
    let node = machine.node.filter(|_| machine.is_bought())?;
    let name = &machine.pool?.spec.node.profile;
    let profile = snapshot.cluster.profiles.get(name);
    if profile.is_some_and(|profile| !profile.spec.follows_cluster_version()) {
        return None;
    }
    let own = machine.spec().cluster_version.as_ref()?;
    let current = snapshot.control_plane.version.as_ref()?;
    // A node may have been upgraded in place. And since workers can write Nodes' versions, the API server must agree.
    let is_behind = is_older(own, current)
        && is_older(&node.kubelet_version, current)
        && is_older(own, snapshot.api_server.version.as_ref()?);
    // A profile that has gone may have pinned the version.
    let has_lost_profile = || {
        let recorded = machine.purchase().and_then(|purchase| purchase.profile_hash.as_deref());
        profile.is_none() && recorded.is_some_and(|hash| hash != snapshot.profile_hash(name))
    };
    (is_behind && !has_lost_profile()).then(|| format!("it runs {own}, and the cluster {current}"))
}
