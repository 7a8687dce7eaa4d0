//! What keeps a pool from buying, whatever its provider.

use muster_model::{Catalog, NodeTemplate, Obstacle, Offer, Snapshot, Why, clock, paused, printable};
use muster_shared::{
    k3s, keys,
    resources::{DEFAULT_PROFILE, NodePool},
};

use crate::{
    history::{self, History},
    machines::PlannedMachines,
};

pub fn of_pool(
    machines: &PlannedMachines,
    history: &History,
    name: &str,
    pool: &NodePool,
    catalog: &Catalog,
) -> Option<Why<Obstacle>> {
    let (cluster, provider) = (machines.snapshot.cluster, &catalog.provider);
    if pool.metadata.deletion_timestamp.is_some() {
        return Some(Obstacle::Deleting.because("the pool is being deleted"));
    }
    if pool.spec.paused {
        return Some(Obstacle::Paused.because(paused(name, ", so nothing in it is bought, drained, reset or deleted")));
    }
    if let Some(cause) = &provider.stale {
        return Some(Obstacle::CloudViewStale.because(format!("nothing is bought or deleted while {cause}")));
    }
    // Such a provider pauses each offer by itself, since each has its own image and set-up.
    if !provider.has_agent {
        return catalog.obstacle.clone();
    }
    if let Some(node) = machines.observed.unseen_alive {
        return Some(Obstacle::CloudViewStale.because(format!(
            "{} shows none of the cluster's servers, yet node {node} is alive: check that the token is for the right project",
            provider.name
        )));
    }
    let profile = &pool.spec.node.profile;
    // Files need not hold the profiles that their pools name.
    if provider.is_live && profile != DEFAULT_PROFILE && !cluster.profiles.contains_key(profile) {
        let detail = format!("there is no NodeProfile {profile}: create it, or change node.profile");
        return Some(Obstacle::ProfileMissing.because(detail));
    }
    (catalog.obstacle.clone())
        .or_else(|| bad_profile(machines.snapshot, profile))
        .or_else(|| version_skew(machines.snapshot, profile))
        .or_else(|| newest_node_takes_no_pods(machines, name))
        .or_else(|| joins_failing(machines.snapshot, history, name))
}

/// The agent would refuse, once its server is paid for.
fn bad_profile(snapshot: &Snapshot, profile: &str) -> Option<Why<Obstacle>> {
    let fault = snapshot.cluster.profiles.get(profile)?.spec.fault()?;
    Some(Obstacle::BadProfile.because(format!("the agent would refuse NodeProfile {profile}: {}", printable(&fault))))
}

/// It would refuse this too.
fn version_skew(snapshot: &Snapshot, profile: &str) -> Option<Why<Obstacle>> {
    let pinned = snapshot.cluster.profiles.get(profile)?.spec.k3s_version.as_ref()?;
    let skew = k3s::skew(pinned, snapshot.control_plane.version.as_ref()?)?;
    Some(Obstacle::VersionSkew.because(format!("{skew}: change k3sVersion in NodeProfile {profile}, or remove it")))
}

/// The cloud controller would leave the next server as it has left the newest one.
fn newest_node_takes_no_pods(machines: &PlannedMachines, pool: &str) -> Option<Why<Obstacle>> {
    let with_node = machines.in_pool(pool).filter(|machine| machine.is_bought() && machine.node.is_some());
    let newest = with_node.max_by_key(|machine| machine.created())?;
    let name = newest.name;
    Some(Obstacle::NodeTakesNoPods.because(format!(
        "on {name}, {}; the pool buys again once that node takes pods, or after `kubectl delete mm {name}`",
        newest.overdue()?.explain()
    )))
}

fn joins_failing(snapshot: &Snapshot, history: &History, pool: &str) -> Option<Why<Obstacle>> {
    let failures = history.pools.get(pool)?.join_failures.as_ref()?;
    let until = snapshot.next_of(history::pause_after(failures))?;
    let detail = format!(
        "{} servers in a row did not join or did not become Ready ({}); the next try is at {}, or when the pool is edited",
        failures.count,
        failures.detail,
        clock(until)
    );
    Some(Obstacle::JoinsFailing.because(detail).until(until))
}

pub fn of_price(snapshot: &Snapshot, pool: &NodePool, offer: &Offer) -> Option<Why<Obstacle>> {
    let budget = match (pool.spec.monthly_budget, snapshot.settings.monthly_budget) {
        _ if offer.monthly_price.is_some() => return None,
        (Some(_), _) => "its monthlyBudget",
        (None, Some(_)) => "the scaler's --monthly-budget",
        (None, None) => return None,
    };
    let name = &offer.template.server_type;
    Some(
        Obstacle::NoPrice.because(format!("{name} has no price, so {budget} could not be kept: give it a monthlyCost")),
    )
}

pub fn of_name(snapshot: &Snapshot, pool: &str, catalog: &Catalog, template: &NodeTemplate) -> Option<Why<Obstacle>> {
    let example = render_name(snapshot, &catalog.name_template, pool, template, "xxxxx");
    if keys::is_host_label(&example) && catalog.name_template.contains("{suffix}") {
        return None;
    }
    Some(Obstacle::BadNameTemplate.because(format!(
        "the name template gives {example}: it needs {{suffix}}, and must make at most 63 lower-case letters, digits and '-'"
    )))
}

pub fn render_name(snapshot: &Snapshot, pattern: &str, pool: &str, template: &NodeTemplate, suffix: &str) -> String {
    let cluster = snapshot.settings.cluster_name.as_deref().unwrap_or("cluster");
    let mut parts = pattern.split('{');
    let mut name = String::with_capacity(64);
    name.extend(parts.next());
    for part in parts {
        name.extend(match part.split_once('}') {
            Some(("cluster", rest)) => [cluster, rest],
            Some(("pool", rest)) => [pool, rest],
            Some(("type", rest)) => [&template.server_type, rest],
            Some(("location", rest)) => [&template.location, rest],
            Some(("suffix", rest)) => [suffix, rest],
            _ => ["{", part],
        });
    }
    name
}
