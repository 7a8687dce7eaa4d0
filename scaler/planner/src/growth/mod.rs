//! What to buy: for members, for waiting pods, and to keep `min` and `spare`.
//!
//! The packer only proposes. Each proposal is tried in the scheduler model with all of its servers present,
//! exactly as the next pass will see them, and servers that stay empty are dropped. So what is planned is
//! what the scheduler accepts, and planning again adds nothing.

mod demand;
mod draft;
mod explain;
mod parcels;
mod reopen;
mod reserves;
mod seating;
mod shop;

use foldhash::HashMap;
use muster_shared::values::Money;
pub use reopen::reopen;
pub use reserves::{hindrance, spare_shortfall};

use self::{demand::Demand, seating::Seating};
use super::{
    fit::{HostId, TenantId, World},
    inventory::Inventory,
    layout::Layout,
    market::{Market, Offer},
    packing::Allowance,
    plan::{CreateReason, Plan},
    scene::Scene,
};

const MOST_ROUNDS: usize = 8;

/// A server to buy.
#[derive(Clone)]
pub struct Wish<'m, 'a> {
    pub offer: &'m Offer<'a>,
    pub reason: CreateReason,
    /// Ascending.
    pub pods: Vec<TenantId>,
    pub replaces: Vec<String>,
}

impl<'m, 'a> Wish<'m, 'a> {
    pub fn new(offer: &'m Offer<'a>, reason: CreateReason) -> Self {
        Self { offer, reason, pods: Vec::new(), replaces: Vec::new() }
    }
}

/// Some servers to buy, and the cluster as it would be with them.
#[derive(Clone)]
pub struct Basket<'m, 'a> {
    pub wishes: Vec<Wish<'m, 'a>>,
    /// The wishes' hosts follow the layout's, in order.
    pub world: World<'a>,
    pub seating: Seating,
    pub allowance: Allowance,
}

struct Buyer<'m, 'a> {
    scene: &'m Scene<'a>,
    market: &'m Market<'a>,
    inventory: &'m Inventory<'a>,
    layout: &'m Layout<'a>,
    demand: Demand,
    allowance: Allowance,
}

pub fn grow<'m, 'a>(
    scene: &Scene<'a>,
    market: &'m Market<'a>,
    inventory: &Inventory<'a>,
    layout: &Layout<'a>,
    plan: &mut Plan,
) -> Basket<'m, 'a> {
    let mut allowance = market.allowance.clone();
    let members = reserves::for_members(market, inventory, &mut allowance, &mut plan.warnings);
    let buyer = Buyer { scene, inventory, layout, market, demand: Demand::new(scene, inventory, layout), allowance };
    let start = buyer.try_out(members);

    let mut basket = buyer.fill(market, start.clone());
    // Servers that `min` calls for anyway may hold the pods for less.
    let for_min = reserves::for_min(market, inventory, &start);
    if !for_min.is_empty() && basket.wishes.iter().any(|wish| wish.reason == CreateReason::Pods) {
        let other = buyer.fill(market, buyer.try_out([start.wishes, for_min].concat()));
        basket = std::cmp::min_by_key(basket, other, |basket| (buyer.shortfall(basket), basket.cost()));
    }
    reserves::warn_of_shortfalls(&buyer, &basket, &mut plan.warnings);
    explain::write_outcomes(&buyer, &basket, plan);
    basket
}

impl Basket<'_, '_> {
    fn cost(&self) -> Money {
        self.wishes.iter().map(|wish| wish.offer.price).sum()
    }
}

impl<'a> Buyer<'_, 'a> {
    fn first_new_host(&self) -> HostId {
        self.layout.world.hosts().len()
    }

    fn fill<'m>(&self, market: &'m Market<'a>, mut basket: Basket<'m, 'a>) -> Basket<'m, 'a> {
        for _ in 0..MOST_ROUNDS {
            basket = self.add_for_pods(market, basket);
            let mut more = reserves::for_min(market, self.inventory, &basket);
            if more.is_empty() {
                more = reserves::for_spare(self, market, &basket);
            }
            if more.is_empty() {
                break;
            }
            basket = self.try_out([basket.wishes, more].concat());
        }
        basket
    }

    /// A new server is a new topology domain, and can unseat pods, so a round may have to repair the last.
    fn add_for_pods<'m>(&self, market: &'m Market<'a>, mut best: Basket<'m, 'a>) -> Basket<'m, 'a> {
        let (mut latest, mut fruitless) = (None, 0);
        for _ in 0..MOST_ROUNDS {
            let current: &Basket = latest.as_ref().unwrap_or(&best);
            let more = parcels::propose(self.scene, market, current, self.buyable(current).collect());
            if more.is_empty() || fruitless == 2 {
                break;
            }
            let next = self.try_out([current.wishes.clone(), more].concat());
            if self.shortfall(&next) < self.shortfall(&best) {
                (best, latest, fruitless) = (next, None, 0);
            } else {
                (latest, fruitless) = (Some(next), fruitless + 1);
            }
        }
        best
    }

    fn buyable(&self, basket: &Basket) -> impl Iterator<Item = TenantId> {
        basket.seating.left.iter().copied().filter(|pod| self.demand.may_buy_for(*pod))
    }

    /// The priorities of the pods without a seat, highest first. Less is better.
    fn shortfall(&self, basket: &Basket) -> Vec<i32> {
        self.buyable(basket).map(|pod| self.scene.tenants[pod].pod.priority).collect()
    }

    /// Seats the waiting pods with these servers present, and notes on each server who really sits there.
    fn try_out<'m>(&self, mut wishes: Vec<Wish<'m, 'a>>) -> Basket<'m, 'a> {
        let mut corrections = 0;
        loop {
            let (mut world, mut allowance) = (self.layout.world.clone(), self.allowance.clone());
            let mut nominations: HashMap<_, _> = self.demand.nominations.clone();
            for wish in &wishes {
                let host = world.push(wish.offer.host(self.scene).clone());
                nominations.extend(wish.pods.iter().map(|&pod| (pod, host)));
                allowance.spend(&wish.offer.limits, wish.offer.price);
            }
            let seating = seating::seat(&mut world, &self.demand.pods, &nominations, &self.demand.unneeded);

            let mut seated = vec![Vec::new(); wishes.len()];
            for &(pod, host) in &seating.seats {
                host.checked_sub(self.first_new_host()).into_iter().for_each(|wish| seated[wish].push(pod));
            }
            let mut as_expected = true;
            for (wish, mut pods) in wishes.iter_mut().zip(seated) {
                pods.sort_unstable();
                as_expected &= std::mem::replace(&mut wish.pods, pods) == wish.pods;
            }
            let count = wishes.len();
            wishes.retain(|wish| wish.reason != CreateReason::Pods || !wish.pods.is_empty());
            corrections += 1;
            if wishes.len() == count && (as_expected || corrections > MOST_ROUNDS) {
                return Basket { wishes, world, seating, allowance };
            }
        }
    }
}
