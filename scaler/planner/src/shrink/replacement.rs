//! Finds one new server for the pods of an outdated machine, or a cheaper one for those of a few machines.
//!
//! Every replacement brings a machine up to date or lowers the bill by a margin, so no series of them can
//! return to where it began.

use std::collections::BTreeMap;

use foldhash::HashMap;
use jiff::Timestamp;
use muster_shared::values::{Money, Period};

use super::{
    Candidate, Shrinker,
    moves::{self, Move},
    timing::{self, Lead},
};
use crate::{
    fit::Access,
    growth::{Basket, Wish},
    inventory::{Asset, AssetId, Inventory},
    market::{Market, Offer, Stall},
    outdated,
    plan::CreateReason,
    reasons::KeepReason,
    scene::Scene,
    snapshot::Resources,
};

const MOST_AT_ONCE: usize = 5;
/// A smaller saving is not worth restarting pods for.
const LEAST_SAVING_PERCENT: u64 = 15;
const LEAST_SAVING: Money = Money::cents(100);

/// By machine: the one that was bought to take its place. Ends the ties that have served or failed.
pub fn successors(scene: &Scene, inventory: &mut Inventory) -> HashMap<AssetId, AssetId> {
    let mut successors = HashMap::default();
    for id in 0..inventory.assets.len() {
        let asset = &inventory.assets[id];
        let Some(purchase) = asset.spec.server.as_ref().filter(|purchase| !purchase.replaces.is_empty()) else {
            continue;
        };
        let is_pending = |&old: &AssetId| {
            let old = &inventory.assets[old];
            old.spec.pool == asset.spec.pool
                && old.spec.abandoned.as_ref().is_none_or(|setback| setback.at.0 < asset.created(scene))
        };
        let mut pending: Vec<_> =
            purchase.replaces.iter().filter_map(|name| inventory.named(name)).filter(is_pending).collect();
        let (name, is_staying) = (asset.name, asset.is_staying());
        if scene.has_passed(deadline(scene, asset)) {
            for old in
                pending.extract_if(.., |&mut old| inventory.assets[old].spec.removal.is_none()).collect::<Vec<_>>()
            {
                inventory.assets[old].abandon_removal(scene, format!("it could not hand over to {name}"));
            }
        }
        if is_staying {
            successors.extend(pending.iter().map(|&old| (old, id)));
        }
        let names: Vec<_> = pending.iter().map(|&old| inventory.assets[old].name.to_owned()).collect();
        inventory.assets[id].spec.server.iter_mut().for_each(|purchase| purchase.replaces.clone_from(&names));
    }
    successors
}

/// When a replacement that has not begun to drain is given up, so that two servers are not paid for good.
fn deadline(scene: &Scene, successor: &Asset) -> Timestamp {
    let ready = successor.spec.ready_at.as_ref().map_or(scene.now, |time| time.0);
    Period(scene.settings.drain_timeout.0.saturating_mul(MOST_AT_ONCE as u32)).after(ready)
}

/// `needed` are the machines whose pods may move, but have nowhere to go.
pub fn propose<'m, 'a>(
    shrinker: &mut Shrinker<'_, 'a>,
    market: &'m Market<'a>,
    inventory: &mut Inventory<'a>,
    needed: Vec<Candidate<'a>>,
    basket: &mut Basket<'m, 'a>,
) {
    let scene = shrinker.scene;
    let mut by_pool = BTreeMap::<_, Vec<_>>::new();
    for candidate in needed {
        by_pool.entry(inventory.assets[candidate.asset].machine.spec.pool.as_str()).or_default().push(candidate);
    }
    for (name, mut candidates) in by_pool {
        let replaces =
            |asset: &&Asset| asset.spec.server.as_ref().is_some_and(|purchase| !purchase.replaces.is_empty());
        let (Some(stall), Some(tally)) = (market.stalls.get(name), shrinker.tallies.get(name)) else { continue };
        let (most, mut under_way) = (tally.may_drain, inventory.in_pool(name).filter(replaces).count());
        candidates.retain(|candidate| candidate.successor.is_none());
        for candidate in candidates.iter().filter(|_| stall.pool.spec.replace_outdated != Some(false)) {
            let old = (candidate, &mut inventory.assets[candidate.asset]);
            under_way += usize::from(under_way < most && renew(shrinker, market, stall, old, basket));
        }
        if most == 0 || under_way > 0 {
            continue;
        }
        candidates.sort_by_key(|candidate| {
            (
                inventory.assets[candidate.asset].machine.spec.replaceable_since.is_none(),
                moves::load(&shrinker.world, candidate.host),
            )
        });
        if let Some((old, offer)) = best_deal(shrinker, stall, inventory, &candidates) {
            begin(scene, market, inventory, old, offer, basket);
        }
    }
}

fn best_deal<'c, 'm, 'a>(
    shrinker: &mut Shrinker<'_, 'a>,
    stall: &'m Stall<'a>,
    inventory: &Inventory,
    candidates: &'c [Candidate<'a>],
) -> Option<(&'c [Candidate<'a>], &'m Offer<'a>)> {
    let room_above_min = shrinker.tallies.get(stall.name)?.staying.saturating_sub(stall.pool.spec.min.get());
    let most = MOST_AT_ONCE.min(candidates.len()).min(room_above_min + 1);
    let groups = candidates.chunks(1).chain((2..=most).map(|count| &candidates[..count]));
    let mut best = None;
    for old in groups {
        let cost: Money = old.iter().map(|candidate| inventory.assets[candidate.asset].monthly_cost()).sum();
        let to_beat = best.map_or(Money::ZERO, |(saving, _, _)| saving);
        let is_worth_it = |offer: &&Offer| {
            let saving = cost.saturating_sub(offer.price);
            saving > to_beat && saving >= LEAST_SAVING.max(cost.percent(LEAST_SAVING_PERCENT))
        };
        let mut size = Resources::default();
        for pod in old.iter().flat_map(|candidate| moves::movers(&shrinker.world, candidate.host)) {
            size.add(&shrinker.scene.tenants[pod].pod.needs.requests);
        }
        let mut offers = stall
            .offers
            .iter()
            .take_while(is_worth_it)
            .filter(|offer| offer.obstacle.is_none() && offer.seems_in_stock());
        if let Some(offer) =
            offers.find(|offer| size.fits_in(&offer.host(shrinker.scene).free) && holds(shrinker, offer, old))
        {
            best = Some((cost.saturating_sub(offer.price), old, offer));
        }
    }
    best.map(|(_, old, offer)| (old, offer))
}

/// Whether the offer alone would take these machines' pods, and suit them no less.
fn holds<'a>(shrinker: &mut Shrinker<'_, 'a>, offer: &Offer<'a>, old: &[Candidate]) -> bool {
    let (scene, world) = (shrinker.scene, &mut shrinker.world);
    let is_as_welcome = old.iter().all(|candidate| {
        moves::movers(world, candidate.host).all(|pod| {
            let needs = &scene.tenants[pod].pod.needs;
            offer.host(scene).site.appeal(needs) >= world.hosts()[candidate.host].site.appeal(needs)
        })
    });
    let new = world.push(offer.host(scene).clone());
    world.set_access(new, Access::Open);
    let mut evacuation = Move::out_of(world, &old.iter().map(|candidate| candidate.host).collect::<Vec<_>>());
    let mut target = world.directory([new]);
    let holds = is_as_welcome
        && shrinker.spare_at_risk(&evacuation, offer.pool_name, Some(new)).is_none()
        && evacuation.settle(&mut shrinker.world, &mut target).is_none();
    evacuation.undo(&mut shrinker.world);
    shrinker.world.pop();
    holds
}

/// Orders a successor for an outdated machine, whatever it costs. Says whether the machine now has one.
fn renew<'m, 'a>(
    shrinker: &mut Shrinker<'_, 'a>,
    market: &Market,
    stall: &'m Stall<'a>,
    (old, asset): (&Candidate, &mut Asset),
    basket: &mut Basket<'m, 'a>,
) -> bool {
    let Some(cause) = outdated::why(shrinker.scene, asset) else { return false };
    let mut offers: Vec<_> = stall.offers.iter().filter(|offer| offer.obstacle.is_none()).collect();
    offers.sort_by_key(|offer| (!offer.is_within(&basket.allowance), !offer.seems_in_stock()));
    let Some(offer) = offers.into_iter().find(|offer| holds(shrinker, offer, std::slice::from_ref(old))) else {
        return false;
    };
    if let Some(limit) = market.limit_on(offer, &basket.allowance) {
        asset.kept = Some(KeepReason::NoRoomForReplacement.because(format!("{cause}, but {}", limit.detail)));
        return false;
    }
    basket.allowance.spend(&offer.limits, offer.price);
    basket.wishes.push(Wish { replaces: vec![asset.name.into()], ..Wish::new(offer, CreateReason::Replacement) });
    asset.kept =
        Some(KeepReason::AwaitingReplacement.because(format!("{cause}; it is drained once its successor is Ready")));
    true
}

fn begin<'m, 'a>(
    scene: &Scene,
    market: &Market,
    inventory: &mut Inventory,
    old: &[Candidate],
    offer: &'m Offer<'a>,
    basket: &mut Basket<'m, 'a>,
) {
    let since = |asset: &Asset| asset.machine.spec.replaceable_since.clone().unwrap_or_else(|| scene.stamp());
    let assets = || old.iter().map(|candidate| &inventory.assets[candidate.asset]);
    let (Some(latest), Some(dearest)) = (assets().map(since).max(), assets().max_by_key(|asset| asset.monthly_cost()))
    else {
        return;
    };
    let saving = assets().map(Asset::monthly_cost).sum::<Money>().saturating_sub(offer.price);
    let deal = format!("a {} would save {saving} a month", offer.server_type.name);
    let no_room = || market.limit_on(offer, &basket.allowance).map(|limit| format!("{deal}, but {}", limit.detail));
    let why = match (timing::wait(scene, offer.pool, dearest, &latest, Lead::Replacement), no_room()) {
        (_, Some(detail)) => KeepReason::NoRoomForReplacement.because(detail),
        (Some(why), None) => why.reason.because(format!("{deal}; {}", why.detail)),
        (None, None) => {
            basket.allowance.spend(&offer.limits, offer.price);
            let replaces = assets().map(|asset| asset.name.to_owned()).collect();
            basket.wishes.push(Wish { replaces, ..Wish::new(offer, CreateReason::Replacement) });
            KeepReason::AwaitingReplacement.because(format!("{deal}; it is drained once that is Ready"))
        }
    };
    for candidate in old {
        let asset = &mut inventory.assets[candidate.asset];
        (asset.spec.replaceable_since, asset.kept) = (Some(since(asset)), Some(why.clone()));
    }
}
