//! What experience has taught about each pool. It is kept in the pool's status, so it survives a restart.

use std::{collections::BTreeMap, rc::Rc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use muster_shared::{
    resources::{Capacity, JoinFailures, NodePool, Refusal, RemovalReason},
    values::Period,
};

use super::{
    fit::{Access, Barred, HostId, Misfit, TenantId, World},
    inventory::{Asset, Inventory},
    layout::Layout,
    lifecycle,
    scene::Scene,
    template,
};
use crate::snapshot::{Binding, Pod};

const REFUSAL_LASTS: Period = Period::minutes(24 * 60);
/// Keeps the status small when many pods without a controller are refused.
const MOST_REFUSALS: usize = 100;

pub struct Memory<'a> {
    pub pools: BTreeMap<&'a str, Lessons>,
    /// By type: what the first pool that has one measured.
    measured: BTreeMap<String, Capacity>,
}

#[derive(Default)]
pub struct Lessons {
    pub measured: BTreeMap<String, Capacity>,
    pub refusals: Vec<Refusal>,
    pub join_failures: Option<JoinFailures>,
    /// By server id.
    pub recent_purchases: BTreeMap<String, Time>,
}

impl Memory<'_> {
    /// The pool's own measurement, or else another pool's.
    pub fn measured(&self, pool: &str, server_type: &str) -> Option<Capacity> {
        self.pools.get(pool).and_then(|own| own.measured.get(server_type)).or(self.measured.get(server_type)).copied()
    }

    pub fn barred(&self) -> Barred {
        let mut barred = Barred::new();
        for (pool, lessons) in &self.pools {
            for refusal in &lessons.refusals {
                barred.entry(refusal.workload.clone()).or_default().push(((*pool).into(), refusal.clone()));
            }
        }
        barred
    }
}

pub fn recall<'a>(scene: &Scene<'a>, inventory: &Inventory) -> Memory<'a> {
    let pools = scene.cluster.pools.iter().map(|(name, pool)| (&**name, lessons_of(scene, inventory, name, pool)));
    let pools: BTreeMap<_, _> = pools.collect();
    let mut measured = BTreeMap::new();
    pools.values().rev().for_each(|lessons| measured.extend(lessons.measured.clone()));
    Memory { pools, measured }
}

fn lessons_of(scene: &Scene, inventory: &Inventory, name: &str, pool: &NodePool) -> Lessons {
    let status = pool.status.clone().unwrap_or_default();
    let unedited = status.observed_generation == pool.metadata.generation;
    let was_taken = |refusal: &Refusal| {
        let node = scene.cluster.pods.get(&refusal.pod).and_then(|pod| pod.node());
        node.and_then(|node| inventory.named(node)).map(|id| &inventory.assets[id].spec).is_some_and(|spec| {
            let own_type = spec.server.as_ref().map(|purchase| &purchase.server_type);
            spec.pool == name && refusal.server_type.as_ref().is_none_or(|refuser| Some(refuser) == own_type)
        })
    };
    let mut refusals = status.refusals;
    refusals.retain(|refusal| unedited && !scene.has_lasted(REFUSAL_LASTS, &refusal.at) && !was_taken(refusal));
    let mut measured = status.measured;
    measured.extend(measurements(scene, inventory.in_pool(name)));
    let join_failures = join_failures(status.join_failures.filter(|_| unedited), inventory.in_pool(name));
    let mut recent_purchases = status.recent_purchases;
    let purchase = |asset: &Asset| Some((asset.server_id()?.to_string(), Time(asset.created(scene))));
    recent_purchases.extend(inventory.in_pool(name).filter_map(purchase));
    recent_purchases.retain(|_, at| !scene.has_lasted(Period::minutes(60), at));
    Lessons { measured, refusals, join_failures, recent_purchases }
}

/// The median report of each type, so that one machine cannot move it.
fn measurements<'i>(scene: &Scene, assets: impl Iterator<Item = &'i Asset<'i>>) -> Vec<(String, Capacity)> {
    let report = |asset: &'i Asset| {
        let server_type = scene.catalog.server_type(&asset.spec.server.as_ref()?.server_type)?;
        let mut capacity = asset.machine.status.as_ref()?.capacity?;
        // Without pods it is the agent's own measurement, from before there was a kubelet.
        if asset.node.is_none() || capacity.pods == 0 {
            return None;
        }
        if may_have_own_pod_limit(scene, asset, &capacity) {
            capacity.pods = template::PODS;
        }
        template::is_plausible(&capacity, server_type).then_some((&server_type.name, capacity))
    };
    let mut by_type = BTreeMap::<_, Vec<_>>::new();
    for (server_type, capacity) in assets.filter_map(report) {
        by_type.entry(server_type.clone()).or_default().push(capacity);
    }
    fn median<T: Ord + Copy>(reports: &[Capacity], part: impl Fn(&Capacity) -> T) -> T {
        let mut values: Vec<_> = reports.iter().map(part).collect();
        values.sort_unstable();
        values[(values.len() - 1) / 2]
    }
    let typical = |reports: &[Capacity]| Capacity {
        cpu: median(reports, |report| report.cpu),
        memory: median(reports, |report| report.memory),
        ephemeral_storage: median(reports, |report| report.ephemeral_storage),
        pods: median(reports, |report| report.pods),
    };
    by_type.into_iter().map(|(server_type, reports)| (server_type, typical(&reports))).collect()
}

/// A limit from a profile says nothing about the type: other pools borrow what is learnt, and profiles change.
fn may_have_own_pod_limit(scene: &Scene, asset: &Asset, capacity: &Capacity) -> bool {
    let node = &asset.spec.node;
    let bought_with = asset.spec.server.as_ref().and_then(|purchase| purchase.profile_hash.as_ref());
    let has_changed = bought_with.is_some_and(|hash| hash != scene.profile_hash(&node.profile));
    has_changed || template::reservations(scene, node, capacity).is_ok_and(|kept| kept.max_pods.is_some())
}

/// Counts each failure once, by the time that was saved with it. Any later join ends the run.
fn join_failures<'i>(
    known: Option<JoinFailures>,
    assets: impl Iterator<Item = &'i Asset<'i>> + Clone,
) -> Option<JoinFailures> {
    // An order that made no server says nothing about joining.
    let bought = assets.filter(|asset| asset.server_id().is_some());
    let last_join = bought.clone().filter_map(|asset| asset.spec.joined_at.as_ref()).max();
    let known = known.filter(|failures| Some(&failures.at) >= last_join);
    let counted_until = known.as_ref().map(|failures| &failures.at).or(last_join);
    let failed_at = |asset: &'i Asset| {
        let removal =
            asset.machine.spec.removal.as_ref().filter(|removal| removal.reason == RemovalReason::NeverJoined)?;
        (Some(&removal.since) > counted_until).then_some((&removal.since, asset))
    };
    let fresh: Vec<_> = bought.filter_map(failed_at).collect();
    let Some((at, last)) = fresh.iter().max_by_key(|(at, _)| *at) else { return known };
    Some(JoinFailures {
        count: known.as_ref().map_or(0, |failures| failures.count).saturating_add(fresh.len() as u32),
        at: (*at).clone(),
        detail: format!("{}: {}", last.name, lifecycle::last_word(last.machine)),
    })
}

/// Looks at the pods that each server was bought for, once the server has had its time.
pub fn learn<'a>(scene: &Scene<'a>, inventory: &mut Inventory<'a>, layout: &mut Layout<'a>, memory: &mut Memory<'a>) {
    for (asset, host) in inventory.assets.iter_mut().zip(&layout.host_of) {
        let names = asset.spec.server.iter().flat_map(|purchase| &purchase.pods);
        let waits = |pod: &TenantId| scene.tenants[*pod].pod.node().is_none() || layout.displaced.contains(pod);
        let waiting: Vec<_> = names.filter_map(|name| scene.tenants.named(name)).filter(waits).collect();
        if !waiting.is_empty() && (asset.node.is_none() || asset.is_warming(scene)) {
            continue;
        }
        if let (Some(host), Some(lessons)) = (*host, memory.pools.get_mut(asset.spec.pool.as_str())) {
            for refusal in waiting.iter().filter_map(|&pod| refusal(scene, &layout.world, asset, host, pod)) {
                let same = |old: &Refusal| old.workload == refusal.workload && old.server_type == refusal.server_type;
                if !lessons.refusals.iter().any(same) {
                    lessons.refusals.push(refusal);
                }
            }
            lessons.refusals.drain(..lessons.refusals.len().saturating_sub(MOST_REFUSALS));
        }
        asset.spec.server.iter_mut().for_each(|purchase| purchase.pods.clear());
    }
    layout.world.barred = Rc::new(memory.barred());
}

/// `None` if the server is blameless: other pods got there first, it took a replica of this one, or a person closed it.
fn refusal(scene: &Scene, world: &World, asset: &Asset, host: HostId, pod: TenantId) -> Option<Refusal> {
    let (tenant, node) = (&scene.tenants[pod], &world.hosts()[host]);
    let closed_later = asset.spec.ready_at.is_some() && node.access != Access::Open;
    let closed_by_hand = asset.node?.cordoned || asset.removal_reason() == Some(RemovalReason::Requested);
    if closed_later || closed_by_hand || !matches!(tenant.pod.binding, Binding::Unschedulable { .. }) {
        return None;
    }
    let misfit = world.admits(pod, &node.emptied(scene.tenants)).err();
    // The model counts the room of a stopping pod as free before the scheduler does.
    let clears_it = |other: &Pod| other.stops_by.is_some() || other.workload == tenant.pod.workload;
    let is_cleared = scene.residents(asset.name).iter().any(|&other| clears_it(scene.tenants[other].pod));
    let cause = match misfit {
        None if is_cleared || world.check(pod, host).is_err() => return None,
        Some(Misfit::Refused) => return None,
        None => "the scheduler did not place it there, for a reason that Muster does not model".into(),
        // A machine that died says nothing about the next one, and is a matter for repair.
        Some(Misfit::Closed) if !scene.has_shown_life(asset.name) => return None,
        Some(Misfit::Closed) => "the node never became Ready".into(),
        Some(Misfit::Taint) => format!("the node has the taint {}", node.site.untolerated(&tenant.pod.needs)?),
        Some(Misfit::Selector | Misfit::VolumeLocation) => "the node lacks a label that Muster expected".into(),
        Some(_) => "the node has less room than Muster expected".into(),
    };
    let too_small = misfit.is_some_and(|misfit| misfit >= Misfit::Resources);
    Some(Refusal {
        workload: (*tenant.pod.workload).clone(),
        pod: tenant.name.into(),
        server_type: asset.spec.server.as_ref().filter(|_| too_small).map(|purchase| purchase.server_type.clone()),
        at: scene.stamp(),
        detail: format!("{} was bought for {}, but {cause}", asset.name, tenant.name),
    })
}
