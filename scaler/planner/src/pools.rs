//! What the plan says about each pool, and about the bill as a whole.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;
use muster_shared::{
    keys,
    resources::{NodePool, NodePoolStatus},
    values::Money,
};

use super::{
    inventory::{Asset, Inventory},
    lessons::{Lessons, Memory},
    market::{Market, Stall},
    orphans, outdated,
    plan::{CostChange, Plan, PoolStep},
    reasons::{Alarm, Obstacle, Why, counted},
    scene::Scene,
    snapshot::Node,
    verification,
};

/// The log and `muster plan` name all.
const ORPHANS_NAMED: usize = 5;

pub fn write_reports(scene: &Scene, market: &Market, inventory: &Inventory, mut memory: Memory, plan: &mut Plan) {
    for (name, pool) in &scene.cluster.pools {
        let stall = market.stalls.get(name.as_str());
        let servers = inventory.in_pool(name).filter(|asset| asset.is_bought()).count();
        let is_deleted = pool.metadata.deletion_timestamp.is_some();
        let obstacle = if is_deleted {
            let detail = format!("the pool is being deleted, and waits for {}", counted(servers, "server"));
            Some(Obstacle::Deleting.because(detail))
        } else {
            stall.and_then(Stall::standstill)
        };
        match (&obstacle, stall) {
            (Some(_), _) if is_deleted && servers == 0 => {}
            (Some(why), _) => plan.warnings.push(format!("pool {name} cannot buy: {}", why.detail)),
            (None, Some(stall)) => plan.warnings.extend(unused_entries(scene, stall)),
            (None, None) => {}
        }
        let lessons = memory.pools.remove(name.as_str()).unwrap_or_default();
        let status = status(scene, inventory, pool, lessons, obstacle, warnings(scene, pool, stall));
        let step = match pool.finalizers().iter().any(|finalizer| finalizer == keys::FINALIZER) {
            true if is_deleted && servers == 0 => PoolStep::Release,
            false if !is_deleted => PoolStep::Hold,
            _ if pool.status.as_ref() != Some(&status) => PoolStep::Report(Box::new(status)),
            _ => continue,
        };
        plan.pool_steps.insert(name.clone(), step);
    }
    for ((kind, name), cause) in &scene.cluster.unreadable {
        plan.warnings.push(format!("{kind} {name} cannot be read, and is left alone until it is corrected: {cause}"));
    }
    plan.warnings.extend(inventory.strays.iter().map(|server| orphans::describe(scene, server)));
    plan.warnings.extend(inventory.outbreaks.iter().map(|(pool, cause)| format!("pool {pool}: {cause}")));
    plan.warnings.extend(market.crowded_networks());
    plan.monthly_cost = cost_change(scene, inventory, plan);
}

/// Types and locations that select nothing are most likely misspelt.
pub fn unused_entries(scene: &Scene, stall: &Stall) -> Vec<String> {
    let hetzner = stall.recipe.hetzner;
    let types = hetzner
        .server_types
        .iter()
        .filter(|entry| scene.catalog.matching(std::slice::from_ref(entry)).next().is_none());
    let has_offer = |entry: &str| stall.offers.iter().any(|offer| offer.location.eq_ignore_ascii_case(entry.trim()));
    let locations = hetzner.locations.iter().filter(|entry| !has_offer(entry));
    let types = types.map(|entry| format!("pool {}: Hetzner has no server type {entry}", stall.name));
    types
        .chain(locations.map(|entry| format!("pool {}: none of its server types is offered in {entry}", stall.name)))
        .collect()
}

fn warnings(scene: &Scene, pool: &NodePool, stall: Option<&Stall>) -> Vec<String> {
    // The default firewalls and keys may not have been found yet.
    if scene.staleness().is_some() {
        return pool.status.as_ref().map(|status| status.warnings.clone()).unwrap_or_default();
    }
    let cautions = stall.map(|stall| stall.cautions(scene)).unwrap_or_default();
    cautions.into_iter().map(|why| format!("{}: {}", why.reason.as_str(), why.detail)).collect()
}

fn status(
    scene: &Scene,
    inventory: &Inventory,
    pool: &NodePool,
    lessons: Lessons,
    obstacle: Option<Why<Obstacle>>,
    warnings: Vec<String>,
) -> NodePoolStatus {
    let name = pool.name_any();
    let (machines, monthly_cost) = inventory.usage(scene, &name);
    let able =
        if pool.spec.hetzner.is_some() { "the pool can buy servers" } else { "the pool holds joined machines only" };
    let ready = condition(scene, pool, ("Ready", able), obstacle.map(|why| (why.reason.as_str(), why.detail)));
    let alarm = alarm(scene, inventory, &name).map(|why| (why.reason.as_str(), why.detail));
    let healthy = condition(scene, pool, ("Healthy", "nothing needs attention"), alarm);
    let outdated = inventory.in_pool(&name).filter(|asset| outdated::why(scene, asset).is_some());
    NodePoolStatus {
        machines: machines as u32,
        ready: inventory.in_pool(&name).filter(|asset| asset.node.is_some_and(Node::takes_pods)).count() as u32,
        monthly_cost,
        measured: lessons.measured,
        refusals: lessons.refusals,
        join_failures: lessons.join_failures,
        observed_generation: pool.metadata.generation,
        outdated: outdated.map(|asset| asset.name.into()).collect(),
        warnings,
        recent_purchases: lessons.recent_purchases,
        last_verification: verification::last_served(inventory, pool),
        conditions: vec![ready, healthy],
    }
}

fn alarm(scene: &Scene, inventory: &Inventory, pool: &str) -> Option<Why<Alarm>> {
    if let Some(cause) = inventory.outbreaks.get(pool) {
        return Some(Alarm::ManyNodesDown.because(cause));
    }
    if let Some((name, pending)) = inventory.in_pool(pool).find_map(|asset| Some((asset.name, asset.overdue(scene)?))) {
        return Some(Alarm::NodesTakeNoPods.because(format!("on {name}, {}", pending.explain())));
    }
    let orphans: Vec<_> =
        inventory.strays_in(pool).take(ORPHANS_NAMED).map(|server| orphans::describe(scene, server)).collect();
    (!orphans.is_empty()).then(|| Alarm::OrphanedServers.because(orphans.join("; ")))
}

/// `trouble` is the reason and message with which it is false.
fn condition(
    scene: &Scene,
    pool: &NodePool,
    (name, all_is_well): (&str, &str),
    trouble: Option<(&str, String)>,
) -> Condition {
    let status = if trouble.is_some() { "False" } else { "True" };
    let (reason, message) = trouble.unwrap_or((name, all_is_well.into()));
    let mut before = pool.status.iter().flat_map(|status| &status.conditions);
    let unchanged = before.find(|condition| condition.type_ == name && condition.status == status);
    Condition {
        type_: name.into(),
        status: status.into(),
        reason: reason.into(),
        message,
        observed_generation: pool.metadata.generation,
        last_transition_time: unchanged
            .map_or_else(|| scene.stamp(), |condition| condition.last_transition_time.clone()),
    }
}

/// A machine that is being replaced counts as gone afterwards, though it goes only once its successor is Ready.
fn cost_change(scene: &Scene, inventory: &Inventory, plan: &Plan) -> CostChange {
    let strays: Money = inventory.strays.iter().map(|server| scene.catalog.price_of(server)).sum();
    let ordered =
        inventory.assets.iter().filter_map(|asset| asset.spec.server.as_ref()).flat_map(|purchase| &purchase.replaces);
    let replaced: Vec<_> = plan.create.iter().flat_map(|create| &create.replaces).chain(ordered).collect();
    let stays = |asset: &&Asset| asset.is_staying() && !replaced.iter().any(|name| *name == asset.name);
    let staying: Money = inventory.assets.iter().filter(stays).map(Asset::monthly_cost).sum();
    CostChange {
        before: strays + inventory.assets.iter().filter(|asset| asset.counts()).map(Asset::monthly_cost).sum(),
        after: strays + staying + plan.create.iter().map(|create| create.monthly_cost).sum(),
        currency: scene.catalog.pricing.currency.clone(),
    }
}
