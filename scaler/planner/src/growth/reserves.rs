//! Servers that a pool wants whether or not a pod is waiting: its members, its `min` and its `spare` room.

use muster_shared::{resources::NodePool, values::Money};

use super::{Basket, Buyer, Wish};
use crate::{
    fit::{Access, HostId, TenantId, World},
    inventory::Inventory,
    market::{self, Market, Offer, Stall},
    orphans,
    packing::Allowance,
    plan::CreateReason,
    snapshot::{Resources, bytes_text, clamp, cores_text},
};

/// Leaves `allowance` as it was, but for a place kept for each member that cannot be had yet.
pub fn for_members<'m, 'a>(
    market: &'m Market<'a>,
    inventory: &Inventory,
    allowance: &mut Allowance,
    warnings: &mut Vec<String>,
) -> Vec<Wish<'m, 'a>> {
    let (mut wishes, mut left) = (Vec::new(), allowance.clone());
    for stall in market.stalls.values().filter(|stall| stall.pool.metadata.deletion_timestamp.is_none()) {
        for (member, offers) in stall.pool.spec.members.iter().zip(&stall.member_offers) {
            let existing = inventory.in_pool(stall.name).find(|asset| asset.spec.member.as_ref() == Some(&member.name));
            let offer = market::on_sale(offers, &left).first().copied();
            match (existing, offer) {
                (Some(asset), _) if asset.counts() => continue,
                // Its server has only lost its Machine.
                (None, _) if inventory.strays_in(stall.name).any(|server| orphans::is_member(server, member)) => {
                    continue;
                }
                (None, Some(offer)) => {
                    left.spend(&offer.limits, offer.price);
                    wishes.push(Wish::new(offer, CreateReason::Member));
                    continue;
                }
                (None, None) if offers.is_empty() => warnings.push(format!(
                    "member {} of pool {} is not bought: Hetzner does not offer its type in its location",
                    member.name, stall.name
                )),
                (None, None) => {
                    let cause = hindrance(market, stall, offers, &left);
                    warnings.push(format!("member {} of pool {} is not bought: {cause}", member.name, stall.name));
                }
                // Its name is free once the old Machine has gone.
                (Some(_), _) => {}
            }
            [&mut left, &mut *allowance].into_iter().for_each(|limits| limits.spend(&stall.limits, Money::ZERO));
        }
    }
    wishes
}

/// Why none of these offers is bought.
pub fn hindrance(market: &Market, stall: &Stall, offers: &[Offer], allowance: &Allowance) -> String {
    let limit =
        || offers.iter().find(|offer| offer.obstacle.is_none()).and_then(|offer| market.limit_on(offer, allowance));
    let obstacle = market::why_none(offers, &stall.recipe).map(|why| why.detail);
    obstacle.or_else(|| limit().map(|why| why.detail)).unwrap_or_else(|| "its servers would have no free room".into())
}

fn below_min(stall: &Stall, inventory: &Inventory, basket: &Basket) -> usize {
    let planned = basket.wishes.iter().filter(|wish| wish.offer.pool_name == stall.name).count();
    stall.pool.spec.min.get().saturating_sub(inventory.staying(stall.name) + inventory.returning(stall.name) + planned)
}

pub fn for_min<'m, 'a>(market: &'m Market<'a>, inventory: &Inventory, basket: &Basket) -> Vec<Wish<'m, 'a>> {
    let (mut wishes, mut allowance) = (Vec::new(), basket.allowance.clone());
    for stall in market.stalls.values().filter(|stall| stall.pool.spec.min.get() > 0) {
        for _ in 0..below_min(stall, inventory, basket) {
            let Some(&offer) = market::on_sale(&stall.offers, &allowance).first() else { break };
            allowance.spend(&offer.limits, offer.price);
            wishes.push(Wish::new(offer, CreateReason::Min));
        }
    }
    wishes
}

/// How much CPU and memory these hosts lack of the pool's `spare`, if any.
/// The scheduler chooses where `movers` go, so each that could land on these hosts is counted as doing so.
pub fn spare_shortfall(
    pool: &NodePool,
    world: &World,
    hosts: impl Iterator<Item = HostId>,
    movers: &[TenantId],
) -> Option<Resources> {
    let spare = pool.spec.spare?;
    let mut lacking =
        Resources { cpu: clamp(spare.cpu.millis()), memory: clamp(spare.memory.units()), ..Resources::default() };
    let hosts: Vec<_> = hosts.map(|host| &world.hosts()[host]).filter(|host| host.access != Access::Closed).collect();
    for &pod in movers.iter().filter(|&&pod| hosts.iter().any(|host| world.admits(pod, host).is_ok())) {
        let Resources { cpu, memory, .. } = world.tenants[pod].pod.needs.requests;
        lacking.cpu += if lacking.cpu > 0 { cpu } else { 0 };
        lacking.memory += if lacking.memory > 0 { memory } else { 0 };
    }
    hosts.iter().for_each(|host| take_off(&mut lacking, &host.free));
    (lacking != Resources::default()).then_some(lacking)
}

fn take_off(lacking: &mut Resources, free: &Resources) {
    lacking.cpu = (lacking.cpu - free.cpu.max(0)).max(0);
    lacking.memory = (lacking.memory - free.memory.max(0)).max(0);
}

fn lacking_spare(buyer: &Buyer, stall: &Stall, basket: &Basket) -> Option<Resources> {
    let existing = buyer.inventory.ids_in(stall.name).iter().filter_map(|&id| buyer.layout.host_of[id]);
    let planned = (buyer.first_new_host()..).zip(&basket.wishes).filter(|(_, wish)| wish.offer.pool_name == stall.name);
    spare_shortfall(stall.pool, &basket.world, existing.chain(planned.map(|(host, _)| host)), &[])
}

pub fn for_spare<'m, 'a>(buyer: &Buyer<'_, 'a>, market: &'m Market<'a>, basket: &Basket) -> Vec<Wish<'m, 'a>> {
    let (mut wishes, mut allowance) = (Vec::new(), basket.allowance.clone());
    for stall in market.stalls.values() {
        let mut lacking = lacking_spare(buyer, stall, basket).unwrap_or_default();
        while lacking != Resources::default() {
            // What covering the rest would cost with this type alone, preferring a type of which enough may be had.
            let rank = |offer: &'m Offer<'a>| {
                let free = Some(&offer.host(buyer.scene).free).filter(|free| free.cpu > 0 && free.memory > 0)?;
                let servers = |lacking: i64, each: i64| lacking.unsigned_abs().div_ceil(each.unsigned_abs());
                let count = servers(lacking.cpu, free.cpu).max(servers(lacking.memory, free.memory));
                let excess =
                    offer.limits.iter().map(|&limit| count.saturating_sub(allowance.0[limit].servers as u64)).max();
                Some(((excess, offer.price.percent(count.saturating_mul(100))), offer))
            };
            let ranked = market::on_sale(&stall.offers, &allowance).into_iter().filter_map(rank);
            let Some((_, offer)) = ranked.min_by_key(|(rank, _)| *rank) else { break };
            take_off(&mut lacking, &offer.host(buyer.scene).free);
            allowance.spend(&offer.limits, offer.price);
            wishes.push(Wish::new(offer, CreateReason::Spare));
        }
    }
    wishes
}

pub fn warn_of_shortfalls(buyer: &Buyer, basket: &Basket, warnings: &mut Vec<String>) {
    // A pool that can buy nothing at all has a warning of its own.
    for stall in buyer.market.stalls.values().filter(|stall| stall.standstill().is_none()) {
        let cause = || hindrance(buyer.market, stall, &stall.offers, &basket.allowance);
        if let missing @ 1.. = below_min(stall, buyer.inventory, basket) {
            warnings.push(format!("pool {} stays {missing} below its min: {}", stall.name, cause()));
        } else if let Some(lacking) = lacking_spare(buyer, stall, basket) {
            let (cpu, memory) = (cores_text(lacking.cpu), bytes_text(lacking.memory));
            warnings.push(format!("pool {} lacks {cpu} and {memory} of its spare room: {}", stall.name, cause()));
        }
    }
}
