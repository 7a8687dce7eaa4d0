//! Which pods want room, and which of them a server may be bought for now.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;
use muster_shared::values::Period;

use crate::{
    fit::{HostId, TenantId},
    inventory::{Asset, Inventory},
    layout::Layout,
    reasons::{WaitReason, Why, counted},
    scene::Scene,
    snapshot::{Binding, Keeper, Source},
};

/// How long to wait for the next pod of a workload that is known to want more.
const QUIET_FOR_EXPECTED: Period = Period::seconds(5);
/// The same when pods merely keep coming soon after a purchase.
const QUIET_FOR_STREAK: Period = Period::seconds(2);
const STREAK_PODS: usize = 3;
const JUST_BOUGHT: Period = Period::seconds(10);
const LONGEST_BATCH: Period = Period::seconds(30);

#[derive(Default)]
pub struct Demand {
    /// The pods to seat, most important first.
    pub pods: Vec<TenantId>,
    /// The server that each was bought for.
    pub nominations: HashMap<TenantId, HostId>,
    /// Hosts that are on their way to being returned.
    pub unneeded: HashSet<HostId>,
    /// Among `pods`: those that take room but buy none yet. The ones that the scheduler has yet to try have no reason.
    pub deferred: HashMap<TenantId, Option<Why<WaitReason>>>,
    /// Not among `pods`: no server would help.
    pub beyond_help: BTreeMap<TenantId, Why<WaitReason>>,
    pub expendable: Vec<TenantId>,
}

impl Demand {
    pub fn new(scene: &Scene, inventory: &Inventory, layout: &Layout) -> Self {
        let mut demand = Self::default();
        for id in scene.tenants.pods().filter(|id| !layout.promised.contains_key(id)) {
            demand.sort_in(scene, id, layout.displaced.contains(&id));
        }
        scene.tenants.rank(&mut demand.pods);
        if matches!(scene.snapshot.source, Source::Watches { .. }) && !demand.pods.is_empty() {
            demand.hold_for_batch(scene, inventory);
        }
        for (asset, host) in inventory.assets.iter().zip(&layout.host_of) {
            let Some(host) = host.filter(|_| asset.is_staying()) else { continue };
            demand.unneeded.extend(asset.spec.unneeded_since.as_ref().map(|_| host));
            let names = asset.spec.server.iter().flat_map(|purchase| &purchase.pods);
            for pod in names.filter_map(|name| scene.tenants.named(name)) {
                demand.nominations.insert(pod, host);
                if let Some(why) = awaits_server(scene, inventory, layout, asset, host, pod) {
                    demand.deferred.insert(pod, Some(why));
                }
            }
        }
        demand
    }

    pub fn may_buy_for(&self, pod: TenantId) -> bool {
        !self.deferred.contains_key(&pod)
    }

    fn sort_in(&mut self, scene: &Scene, id: TenantId, displaced: bool) {
        let tenant = &scene.tenants[id];
        let pod = tenant.pod;
        if (pod.node().is_some() && !displaced) || pod.stops_by.is_some() || pod.keeper == Keeper::Node {
            return;
        }
        let unmodelled =
            |what| WaitReason::NotModelled.because(format!("it uses {what}, so Muster cannot tell what it needs"));
        let obstacle = match &pod.binding {
            Binding::Gated(gate) => Some(WaitReason::Gated.because(format!("it has the scheduling gate {gate}"))),
            _ => pod.needs.unmodelled.as_ref().map(unmodelled).or_else(|| tenant.storage.problem.clone()),
        };
        match obstacle {
            Some(why) => drop(self.beyond_help.insert(id, why)),
            None if pod.is_expendable() => self.expendable.push(id),
            None => {
                self.pods.push(id);
                match &pod.binding {
                    Binding::Untried if scene.snapshot.source != Source::Files => drop(self.deferred.insert(id, None)),
                    Binding::Nominated(_) => drop(self.deferred.insert(id, None)),
                    _ => {}
                }
            }
        }
    }

    /// Pods that are planned together cost less than pods planned as they trickle in. A lone pod is not held.
    fn hold_for_batch(&mut self, scene: &Scene, inventory: &Inventory) {
        let mut arrivals = HashMap::<&str, Vec<(Timestamp, TenantId)>>::default();
        for &id in &self.pods {
            if let Binding::Unschedulable { seen } = scene.tenants[id].pod.binding {
                arrivals.entry(&scene.tenants[id].pod.workload).or_default().push((seen, id));
            }
        }
        let mut tried = HashMap::<&str, usize>::default();
        for pod in scene.cluster.pods.values().filter(|pod| pod.binding != Binding::Untried && pod.stops_by.is_none()) {
            *tried.entry(&pod.workload).or_default() += 1;
        }
        let times = || arrivals.values().flatten().map(|(seen, _)| *seen);
        // A streak's first pods are bought for at once, and the batch of those that follow runs its full length.
        let bought_lately = inventory
            .assets
            .iter()
            .any(|asset| asset.is_bought() && LONGEST_BATCH.after(asset.created(scene)) > scene.now);
        let is_streak = bought_lately
            && times().filter(|seen| QUIET_FOR_EXPECTED.after(*seen) > scene.now).count() >= STREAK_PODS
            && times().max().is_some_and(|last| !scene.has_passed(QUIET_FOR_STREAK.after(last)));

        let first = times().min();
        for (workload, pods) in &arrivals {
            let to_come = scene.cluster.wanted_by(workload).saturating_sub(tried.get(workload).copied().unwrap_or(0));
            let is_arriving = |(last, _): &(Timestamp, _)| !scene.has_passed(QUIET_FOR_EXPECTED.after(*last));
            let detail = if to_come > 0 && pods.iter().max().is_some_and(is_arriving) {
                format!(
                    "{} of {workload} will follow shortly, and all are planned together",
                    counted(to_come, "more pod")
                )
            } else if is_streak {
                "pods are still arriving, and all are planned together".into()
            } else {
                continue;
            };
            let held = pods.iter().filter(|(seen, _)| !scene.has_passed(batch_end(*seen, first)));
            self.deferred.extend(held.map(|(_, id)| (*id, Some(WaitReason::Batching.because(&detail)))));
        }
    }
}

/// Batches follow one another from the first arrival, so that an endless stream is still bought for in bulk.
fn batch_end(seen: Timestamp, first: Option<Timestamp>) -> Timestamp {
    let (first, length) = (first.unwrap_or(seen), LONGEST_BATCH.0.as_secs());
    Period::seconds((Period::between(first, seen).0.as_secs() / length + 1) * length).after(first)
}

/// A second server is bought for a pod only once other pods have taken the first, and its batch has no more to offer.
fn awaits_server(
    scene: &Scene,
    inventory: &Inventory,
    layout: &Layout,
    asset: &Asset,
    host: HostId,
    pod: TenantId,
) -> Option<Why<WaitReason>> {
    let batch_ends = JUST_BOUGHT.after(asset.created(scene));
    let is_coming =
        |other: &&Asset| other.spec.ready_at.is_none() && other.is_staying() && other.created(scene) <= batch_ends;
    let crowded_out = || layout.world.admits(pod, &layout.world.hosts()[host].emptied(scene.tenants)).is_ok();
    let awaited = match inventory.in_pool(&asset.spec.pool).filter(is_coming).find(|other| other.is_warming(scene)) {
        Some(coming) => coming,
        None if asset.is_warming(scene) && !crowded_out() => asset,
        None => return None,
    };
    Some(
        WaitReason::AwaitingServers
            .because(format!("a server was bought for it, and {} has yet to settle", awaited.name)),
    )
}
