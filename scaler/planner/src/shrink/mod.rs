//! What may go: machines whose pods fit elsewhere, or on a cheaper server.
//!
//! Machines are tried one after another in the same model, so those that go can all go together.

mod moves;
mod replacement;
mod standing;
mod timing;

use std::collections::BTreeMap;

use foldhash::HashMap;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use muster_shared::{
    resources::{NodePool, RemovalReason},
    values::{Money, Period},
};

use self::{moves::Move, timing::Lead};
use super::{
    budgets::Disruptions,
    fit::{Access, Directory, HostId, TenantId, World},
    growth::{Basket, spare_shortfall},
    inventory::{Asset, AssetId, Holding, Inventory},
    layout::Layout,
    market::{Market, Stall},
    outdated, protections,
    reasons::{KeepReason, Why, clock, counted},
    scene::Scene,
};

/// How long a machine is left in peace after its removal was called off.
const RESPITE: Period = Period::minutes(60);

/// A machine that nothing about itself keeps.
struct Candidate<'a> {
    asset: AssetId,
    host: HostId,
    pool: &'a NodePool,
    pods: Vec<TenantId>,
    /// The machine that was bought to take its place.
    successor: Option<AssetId>,
}

/// A pool, as it is once the machines decided so far have gone.
struct Tally {
    staying: usize,
    /// Among those: the ones that go once their successor is Ready. No other may take their turn above `min`.
    superseded: usize,
    cost: Money,
    hosts: Vec<HostId>,
    may_drain: usize,
    draining: usize,
}

struct Shrinker<'s, 'a> {
    scene: &'s Scene<'a>,
    world: World<'a>,
    /// Where pods may move, fullest first.
    targets: Directory<'a>,
    /// A pod that is about to land on each host.
    arriving: HashMap<HostId, TenantId>,
    disruptions: Disruptions,
    tallies: BTreeMap<&'a str, Tally>,
}

pub fn shrink<'m, 'a>(
    scene: &Scene<'a>,
    market: &'m Market<'a>,
    inventory: &mut Inventory<'a>,
    layout: &Layout<'a>,
    basket: &mut Basket<'m, 'a>,
) {
    let mut shrinker = Shrinker::new(scene, inventory, layout, basket);
    let successors = replacement::successors(scene, inventory);
    for old in successors.keys().map(|&old| &inventory.assets[old]).filter(|old| old.is_staying()) {
        shrinker.tallies.get_mut(old.spec.pool.as_str()).into_iter().for_each(|tally| tally.superseded += 1);
    }
    let mut candidates = Vec::new();
    for (id, host) in layout.host_of.iter().enumerate() {
        let successor = successors.get(&id).copied();
        let awaited =
            successor.filter(|&id| inventory.assets[id].spec.ready_at.is_none()).map(|id| inventory.assets[id].name);
        let asset = &mut inventory.assets[id];
        if asset.spec.removal.is_some() || matches!(asset.holding, Holding::Withdrawn) {
            continue;
        }
        standing::note_maintenance(scene, asset);
        // A timer runs on only if this pass finds its cause again.
        if scene.staleness().is_none() {
            (asset.spec.unneeded_since, asset.spec.replaceable_since) = (None, None);
        }
        asset.kept = asset.kept.take().or_else(|| standing::reason_to_stay(scene, asset, awaited));
        if let (None, Some(host), Some(pool)) = (&asset.kept, *host, asset.pool) {
            candidates.push(Candidate { asset: id, host, pool, pods: scene.leavers(asset.name).collect(), successor });
        }
    }
    // Those that have waited longest go first, so that the choice does not flit between equals.
    candidates.sort_by_cached_key(|candidate| {
        let asset = &inventory.assets[candidate.asset];
        let since = asset.machine.spec.unneeded_since.as_ref();
        let load = moves::load(&shrinker.world, candidate.host);
        (
            candidate.successor.is_none(),
            !candidate.pods.is_empty(),
            since.is_none(),
            since,
            load,
            std::cmp::Reverse(asset.monthly_cost()),
        )
    });
    let leaving_first: HashMap<_, _> =
        candidates.iter().enumerate().map(|(rank, candidate)| (candidate.host, rank)).collect();
    let hosts = shrinker.world.hosts();
    let mut targets: Vec<_> = (0..hosts.len()).filter(|&host| hosts[host].access == Access::Open).collect();
    targets.sort_by_cached_key(|host| std::cmp::Reverse(leaving_first.get(host).copied().unwrap_or(usize::MAX)));
    shrinker.targets = shrinker.world.directory(targets);

    let mut needed = Vec::new();
    for candidate in candidates {
        shrinker.decide(market, inventory, &candidate);
        let reason = inventory.assets[candidate.asset].kept.as_ref().map(|why| why.reason);
        if matches!(reason, Some(KeepReason::PodsDoNotFit | KeepReason::PoolAtMin | KeepReason::Spare)) {
            needed.push(candidate);
        }
    }
    replacement::propose(&mut shrinker, market, inventory, needed, basket);
}

/// Why a pool must shrink whether or not its pods fit elsewhere. Members that could be bought need their place.
pub fn excess(market: &Market, inventory: &Inventory, pool: &NodePool, machines: usize, cost: Money) -> Option<String> {
    let name = pool.metadata.name.as_deref()?;
    let exists = |member: &String| inventory.in_pool(name).any(|asset| asset.spec.member.as_ref() == Some(member));
    let members = market.stalls.get(name).into_iter().flat_map(Stall::members_on_sale);
    let wanted = machines + members.filter(|member| !exists(&member.name)).count();
    let over_max = pool.spec.max.filter(|max| wanted > max.get());
    let over_budget = pool.spec.monthly_budget.filter(|budget| cost > *budget);
    (over_max.map(|max| format!("pool {name} would have {}, and its max is {}", counted(wanted, "machine"), max.0)))
        .or(over_budget.map(|budget| format!("pool {name} costs {cost} a month, and its monthlyBudget is {budget}")))
}

impl<'s, 'a> Shrinker<'s, 'a> {
    fn new(scene: &'s Scene<'a>, inventory: &Inventory<'a>, layout: &Layout<'a>, basket: &Basket<'_, 'a>) -> Self {
        let (world, seats) = (basket.world.clone(), basket.seating.seats.iter().rev().copied());
        let mut disruptions = Disruptions::allowed(scene);
        for asset in inventory.assets.iter().filter(|asset| asset.spec.removal.is_some() && asset.node.is_some()) {
            disruptions.commit(scene, &scene.leavers(asset.name).collect::<Vec<_>>());
        }
        let tally = |(name, pool): (&'a String, &NodePool)| {
            let assets = inventory.in_pool(name).filter(|asset| asset.counts());
            let staying = assets.clone().filter(|asset| asset.is_staying());
            let tally = Tally {
                staying: staying.clone().count(),
                superseded: 0,
                cost: staying.map(Asset::monthly_cost).sum(),
                hosts: inventory.ids_in(name).iter().filter_map(|&id| layout.host_of[id]).collect(),
                may_drain: pool.spec.scale_down.max_at_once.of(assets.clone().count()),
                draining: assets.filter(|asset| asset.removal_reason().is_some_and(RemovalReason::is_optional)).count(),
            };
            (name.as_str(), tally)
        };
        Self {
            scene,
            targets: world.directory([]),
            arriving: seats.chain(layout.promised.clone()).map(|(pod, host)| (host, pod)).collect(),
            disruptions,
            tallies: scene.cluster.pools.iter().map(tally).collect(),
            world,
        }
    }

    fn decide(&mut self, market: &Market, inventory: &mut Inventory<'a>, candidate: &Candidate<'a>) {
        let scene = self.scene;
        let successor = candidate.successor.map(|id| inventory.assets[id].name);
        let pool = inventory.assets[candidate.asset].machine.spec.pool.as_str();
        let Some(tally) = self.tallies.get(pool) else { return };
        let excess = excess(market, inventory, candidate.pool, tally.staying, tally.cost);
        let asset = &mut inventory.assets[candidate.asset];
        if let Err(why) = self.vacate(asset, candidate, excess.is_some()) {
            asset.kept = Some(why);
            return;
        }
        let (reason, detail) = match (excess, successor) {
            (Some(detail), _) => (RemovalReason::OverLimit, detail),
            (None, Some(name)) => match outdated::why(scene, asset) {
                Some(cause) => (RemovalReason::Outdated, format!("{cause}, and {name} takes its place")),
                None => (RemovalReason::Replaced, format!("{name} takes its place")),
            },
            (None, None) => {
                let since = asset.machine.spec.unneeded_since.clone().unwrap_or_else(|| scene.stamp());
                asset.kept = timing::wait(scene, candidate.pool, asset, &since, Lead::Removal);
                let verdict = unneeded(candidate, &since);
                asset.spec.unneeded_since = Some(since);
                verdict
            }
        };
        let Some(tally) = self.tallies.get_mut(pool).filter(|_| asset.kept.is_none()) else { return };
        if tally.draining < tally.may_drain {
            tally.draining += 1;
            asset.remove(scene, reason, detail);
        } else {
            let most = candidate.pool.spec.scale_down.max_at_once;
            asset.kept = Some(
                KeepReason::MaxAtOnce
                    .because(format!("it could go, but pool {pool} drains at most {most} of its machines at once")),
            );
        }
    }

    /// Takes the machine out of the model, unless something keeps it. `regardless` overlooks where its pods would go.
    fn vacate(&mut self, asset: &Asset<'a>, candidate: &Candidate, regardless: bool) -> Result<(), Why<KeepReason>> {
        let (scene, spec, pool) = (self.scene, &candidate.pool.spec, asset.machine.spec.pool.as_str());
        if let Some(&pod) = self.arriving.get(&candidate.host).filter(|_| !regardless) {
            return Err(
                KeepReason::WaitingPods.because(format!("{} needs room, and fits here", scene.tenants[pod].name))
            );
        }
        protections::pinned_by(scene, &candidate.pods).map_or(Ok(()), Err)?;
        let disruptions = self.disruptions.after(scene, &candidate.pods)?;
        let setback = asset.spec.abandoned.as_ref().filter(|_| !candidate.pods.is_empty());
        if let Some(setback) = setback.filter(|setback| !scene.has_lasted(RESPITE, &setback.at)) {
            let detail = format!(
                "its removal was called off ({}); the next try is at {}",
                setback.detail,
                clock(RESPITE.after(setback.at.0))
            );
            return Err(KeepReason::RecentlyBlocked.because(detail));
        }
        let floor = |tally: &Tally| spec.min.get() + if candidate.successor.is_none() { tally.superseded } else { 0 };
        if self.tallies.get(pool).is_some_and(|tally| tally.staying <= floor(tally)) && !regardless {
            return Err(KeepReason::PoolAtMin.because(format!("pool {pool} has a min of {}", spec.min.0)));
        }
        let mut evacuation = Move::out_of(&mut self.world, &[candidate.host]);
        let at_risk = self.spare_at_risk(&evacuation, pool, None);
        let objection = match evacuation.settle(&mut self.world, &mut self.targets) {
            Some(pod) => Some(KeepReason::PodsDoNotFit.because(moves::nowhere_else(scene, pod))),
            None => at_risk
                .map(|short| KeepReason::Spare.because(format!("without it, pool {short} could lack its spare room"))),
        };
        if let Some(why) = objection.filter(|_| !regardless) {
            evacuation.undo(&mut self.world);
            return Err(why);
        }
        if let Some(tally) = self.tallies.get_mut(pool) {
            tally.staying = tally.staying.saturating_sub(1);
            tally.superseded = tally.superseded.saturating_sub(candidate.successor.iter().count());
            tally.cost = tally.cost.saturating_sub(asset.monthly_cost());
        }
        self.disruptions = disruptions;
        Ok(())
    }

    /// A pool that this move could leave without its spare room. It would buy what the move was meant to save.
    fn spare_at_risk(&self, evacuation: &Move, own_pool: &str, new: Option<HostId>) -> Option<&'a str> {
        let movers = evacuation.pods();
        self.scene.cluster.pools.iter().filter(|(_, pool)| pool.spec.spare.is_some()).find_map(|(name, pool)| {
            let (is_own, tally) = (name == own_pool, self.tallies.get(name.as_str())?);
            let hosts = || tally.hosts.iter().copied().chain(new.filter(|_| is_own));
            let lacking = spare_shortfall(pool, &self.world, hosts(), &movers)?;
            (is_own || Some(lacking) != spare_shortfall(pool, &self.world, hosts(), &[])).then_some(name.as_str())
        })
    }
}

fn unneeded(candidate: &Candidate, since: &Time) -> (RemovalReason, String) {
    match candidate.pods.len() {
        0 => (RemovalReason::Idle, format!("it has been unneeded since {}", clock(since.0))),
        count => (RemovalReason::Underused, format!("there is room elsewhere for its {}", counted(count, "pod"))),
    }
}
