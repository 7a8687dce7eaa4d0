//! The one server that `muster verify` asks for, by an annotation on a pool.
//!
//! The scaler buys and returns it, and not the command. So it is bought as every other server is, within the pool's
//! limits, and it goes back even if the command is killed.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use muster_shared::{
    keys,
    resources::{MachineSpec, NodePool, Taint, TaintEffect},
    values::{Money, Period},
};

use crate::{
    fit::Tenants,
    growth::{self, Basket, Wish},
    inventory::{Asset, Holding, Inventory},
    lessons,
    market::{self, Market},
    plan::{CreateReason, Plan},
    reasons::{KeepReason, Why, clock},
    scene::Scene,
    snapshot::Snapshot,
};

/// Leaves a quarter of the paid hour for draining and deleting.
pub const VERIFICATION_LASTS: Period = Period::minutes(45);

/// The end of the verification that is asked of this pool, which also tells it from every other.
fn requested(pool: &NodePool) -> Option<Time> {
    let until: Timestamp = pool.annotations().get(keys::VERIFY_UNTIL)?.parse().ok()?;
    // The API server stores whole seconds.
    Timestamp::from_second(until.as_second()).ok().map(Time)
}

pub(crate) fn add_wishes<'m, 'a>(
    scene: &Scene,
    market: &'m Market<'a>,
    inventory: &Inventory,
    basket: &mut Basket<'m, 'a>,
    plan: &mut Plan,
) {
    for stall in market.stalls.values() {
        let Some(until) = requested(stall.pool).filter(|until| !scene.has_passed(until.0)) else { continue };
        let is_for_it =
            |asset: &Asset| asset.verify_until() == Some(&until) && !matches!(asset.holding, Holding::Withdrawn);
        let was_served =
            stall.pool.status.as_ref().and_then(|status| status.last_verification.as_ref()) == Some(&until);
        if was_served || inventory.in_pool(stall.name).any(is_for_it) {
            continue;
        }
        match market::on_sale(&stall.offers, &basket.allowance).first() {
            Some(&offer) => {
                basket.allowance.spend(&offer.limits, offer.price);
                basket.wishes.push(Wish::new(offer, CreateReason::Verification));
            }
            None => {
                let cause = growth::hindrance(market, stall, &stall.offers, &basket.allowance);
                plan.warnings.push(format!("pool {} buys no server for `muster verify`: {cause}", stall.name));
            }
        }
    }
}

/// Ties a new Machine to its pool's request, and keeps pods off a node that may turn out to be of no use.
pub(crate) fn mark(pool: &NodePool, spec: &mut MachineSpec) {
    if let Some(purchase) = &mut spec.server {
        purchase.verify_until = requested(pool);
    }
    let taint = Taint { key: keys::VERIFYING.into(), value: String::new(), effect: TaintEffect::NoSchedule };
    spec.node.startup_taints.push(taint);
}

/// For the pool's status, so that one request buys one server, whatever becomes of it.
pub(crate) fn last_served(inventory: &Inventory, pool: &NodePool) -> Option<Time> {
    let request = requested(pool);
    let has_server = |asset: &Asset| asset.verify_until() == request.as_ref() && asset.server_id().is_some();
    if request.is_some() && inventory.in_pool(&pool.name_any()).any(has_server) {
        return request;
    }
    pool.status.as_ref()?.last_verification.clone()
}

/// When the machine goes at the latest. The request's own end was set by another computer's clock.
fn deadline(scene: &Scene, asset: &Asset) -> Option<Timestamp> {
    Some(asset.verify_until()?.0.min(VERIFICATION_LASTS.after(asset.bought_at(scene))))
}

pub(crate) fn is_over(scene: &Scene, asset: &Asset) -> bool {
    let Some(deadline) = deadline(scene, asset) else { return false };
    asset.pool.and_then(requested).as_ref() != asset.verify_until() || scene.has_passed(deadline)
}

pub(crate) fn reason_to_stay(scene: &Scene, asset: &Asset) -> Option<Why<KeepReason>> {
    let detail = format!("`muster verify` is checking it, until {} at the latest", clock(deadline(scene, asset)?));
    Some(KeepReason::Verifying.because(detail))
}

/// A server that a verification could get.
#[derive(Clone, Debug, PartialEq)]
pub struct Quote {
    pub server_type: String,
    pub location: String,
    pub hourly_cost: Money,
}

/// What this pool could buy now, in the order in which the scaler tries it. Or else why it can buy nothing.
pub fn quotes(snapshot: &Snapshot, pool: &str, now: Timestamp) -> Result<Vec<Quote>, String> {
    let tenants = Tenants::new(&snapshot.cluster);
    let scene = Scene::new(snapshot, &tenants, now);
    let inventory = Inventory::take(&scene);
    let market = Market::survey(&scene, &inventory, &lessons::recall(&scene, &inventory));
    let stall = market.stalls.get(pool).ok_or("it has no hetzner section")?;

    let mut offers: Vec<_> = stall.offers.iter().filter(|offer| offer.is_within(&market.allowance)).collect();
    // An operator's shell need not know what the scaler was told, so the scaler's word counts.
    if offers.is_empty() && is_said_to_be_ready(stall.pool) {
        offers.extend(stall.offers.iter().filter(|offer| market.allowance.permits(&offer.limits, offer.price)));
    }
    if offers.is_empty() {
        return Err(growth::hindrance(&market, stall, &stall.offers, &market.allowance));
    }
    offers.sort_by_key(|offer| !offer.seems_in_stock());
    let quotes = offers.into_iter().map(|offer| Quote {
        server_type: offer.server_type.name.clone(),
        location: offer.location.clone(),
        hourly_cost: (scene.catalog.hourly_price(offer.server_type, &offer.location, stall.recipe.public_ipv4))
            .unwrap_or_default(),
    });
    Ok(quotes.collect())
}

fn is_said_to_be_ready(pool: &NodePool) -> bool {
    let Some(status) = &pool.status else { return false };
    let is_ready = status.conditions.iter().any(|condition| condition.type_ == "Ready" && condition.status == "True");
    is_ready && status.observed_generation == pool.metadata.generation
}
