//! The limits that every purchase counts against.

use muster_shared::resources::NodePool;

use super::{Market, Offer};
use crate::{
    inventory::{Asset, Holding, Inventory},
    lessons::Memory,
    packing::{Allowance, Limit, LimitId},
    reasons::{WaitReason, Why, counted},
    scene::Scene,
    snapshot::Found,
};

/// Hetzner's limit on a network's servers and load balancers.
const NETWORK_HOLDS: usize = 100;
const NETWORK_WARNING: usize = 10;

/// What a limit is about.
#[derive(Clone, PartialEq)]
pub enum Bound<'a> {
    /// A pool's `max` and `monthlyBudget`.
    Size(&'a str),
    /// A pool's purchases in an hour. It stops any loop that nobody foresaw.
    Pace(&'a str, usize),
    Network(i64),
}

impl<'a> Market<'a> {
    pub(super) fn add_limits(
        &mut self,
        scene: &Scene,
        inventory: &Inventory,
        memory: &Memory,
        name: &'a str,
        pool: &NodePool,
    ) -> Vec<LimitId> {
        let (max, (machines, cost)) = (pool.spec.max.map_or(0, |max| max.get()), inventory.usage(scene, name));
        let money = pool.spec.monthly_budget.map(|budget| budget.saturating_sub(cost));
        let size = self.add(Bound::Size(name), || Limit { servers: max.saturating_sub(machines), money });

        let cap = pool.spec.purchases_per_hour.map_or(2 * max + 5, |cap| cap.get());
        let is_being_bought = |asset: &&Asset| {
            matches!(asset.holding, Holding::Ordering(_) | Holding::Assumed)
                && asset.server_id().is_none()
                && !asset.has_joined()
        };
        let bought = memory.pools.get(name).map_or(0, |lessons| lessons.recent_purchases.len())
            + inventory.in_pool(name).filter(is_being_bought).count();
        let pace = self.add(Bound::Pace(name, cap), || Limit { servers: cap.saturating_sub(bought), money: None });

        let network = network_of(scene, pool).map(|network| {
            let shares_it = |pool: &&NodePool| network_of(scene, pool).is_some_and(|other| other.id == network.id);
            let servers_of = |name: &String| {
                let attached = inventory
                    .in_pool(name)
                    .filter(|asset| asset.counts() && asset.spec.private_network.is_some() && asset.is_bought());
                attached.count() + inventory.strays_in(name).count()
            };
            self.add(Bound::Network(network.id), || {
                let own: usize = scene
                    .cluster
                    .pools
                    .iter()
                    .filter(|(_, pool)| shares_it(pool))
                    .map(|(name, _)| servers_of(name))
                    .sum();
                Limit {
                    servers: NETWORK_HOLDS.saturating_sub(own + network.servers.len() + network.load_balancers),
                    money: None,
                }
            })
        });
        [size, pace].into_iter().chain(network).collect()
    }

    fn add(&mut self, bound: Bound<'a>, limit: impl FnOnce() -> Limit) -> LimitId {
        self.bounds.iter().position(|known| *known == bound).unwrap_or_else(|| {
            self.bounds.push(bound);
            self.allowance.0.push(limit());
            self.bounds.len() - 1
        })
    }

    /// Which limit keeps this offer from being bought.
    pub fn limit_on(&self, offer: &Offer, allowance: &Allowance) -> Option<Why<WaitReason>> {
        let binding = *offer.limits.iter().find(|&&limit| !allowance.0[limit].permits(offer.price))?;
        let (spec, left) = (&offer.pool.spec, allowance.0[binding]);
        Some(match self.bounds[binding] {
            Bound::Size(pool) if left.servers == 0 => WaitReason::PoolAtMax
                .because(format!("pool {pool} is at its max of {}", counted(spec.max?.get(), "machine"))),
            Bound::Size(pool) => WaitReason::OverBudget.because(format!(
                "a {} costs {} a month, and pool {pool} has {} left of its monthlyBudget of {}",
                offer.server_type.name, offer.price, left.money?, spec.monthly_budget?
            )),
            Bound::Pace(pool, cap) => WaitReason::PurchaseCap.because(format!(
                "pool {pool} has bought {} within an hour: if that is right, raise purchasesPerHour",
                counted(cap, "server")
            )),
            Bound::Network(id) => WaitReason::NetworkFull
                .because(format!("network {id} holds the {NETWORK_HOLDS} servers that Hetzner allows")),
        })
    }

    pub fn crowded_networks(&self) -> impl Iterator<Item = String> {
        self.bounds.iter().zip(&self.allowance.0).filter_map(|(bound, left)| match bound {
            Bound::Network(id) if left.servers <= NETWORK_WARNING => Some(format!(
                "network {id} has room for {}, since Hetzner allows {NETWORK_HOLDS}",
                counted(left.servers, "more server")
            )),
            _ => None,
        })
    }
}

fn network_of<'s>(scene: &Scene<'s>, pool: &NodePool) -> Option<&'s Found> {
    scene.settings.recipe(pool.spec.hetzner.as_ref()?).network_in(scene.project?)
}
