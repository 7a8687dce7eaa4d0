//! Everything that stands in the way of a purchase. A plan names only what stops a whole pool.

use jiff::Timestamp;

use super::{
    fit::Tenants,
    inventory::Inventory,
    lessons,
    market::{self, Market, Stall},
    orphans, pools,
    reasons::{Caution, Obstacle, Why},
    scene::Scene,
};
use crate::snapshot::Snapshot;

pub struct Checkup {
    /// Those that buy.
    pub pools: Vec<PoolCheckup>,
    pub crowded_networks: Vec<String>,
    pub orphans: Vec<String>,
}

pub struct PoolCheckup {
    pub name: String,
    /// Each of them once, whether it stops every offer or only some.
    pub obstacles: Vec<Why<Obstacle>>,
    pub cautions: Vec<Why<Caution>>,
    pub unused_entries: Vec<String>,
    pub offers: Vec<Listing>,
}

/// One type in one location.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Listing {
    pub server_type: String,
    pub location: String,
    pub seems_in_stock: bool,
    pub retires_at: Option<Timestamp>,
}

pub fn checkup(snapshot: &Snapshot, now: Timestamp) -> Checkup {
    let tenants = Tenants::new(&snapshot.cluster);
    let scene = Scene::new(snapshot, &tenants, now);
    let inventory = Inventory::take(&scene);
    let market = Market::survey(&scene, &inventory, &lessons::recall(&scene, &inventory));
    Checkup {
        pools: market.stalls.values().map(|stall| examine(&scene, stall)).collect(),
        crowded_networks: market.crowded_networks().collect(),
        orphans: inventory.strays.iter().map(|server| orphans::describe(&scene, server)).collect(),
    }
}

fn examine(scene: &Scene, stall: &Stall) -> PoolCheckup {
    let mut obstacles: Vec<_> = stall.all_offers().filter_map(|offer| offer.obstacle.clone()).collect();
    // A glob may well take in types that are too small. That is a fault only where it leaves nothing to buy.
    obstacles.retain(|why| why.reason != Obstacle::ImageTooLarge);
    obstacles.extend(stall.standstill());
    let of_members = stall.member_offers.iter().filter(|offers| !offers.is_empty());
    obstacles.extend(of_members.filter_map(|offers| market::why_none(offers, &stall.recipe)));
    obstacles.sort_by(|a, b| a.detail.cmp(&b.detail));
    obstacles.dedup();
    let listings = stall.all_offers().map(|offer| Listing {
        server_type: offer.server_type.name.clone(),
        location: offer.location.clone(),
        seems_in_stock: offer.seems_in_stock(),
        retires_at: offer.server_type.retires_at(&offer.location),
    });
    let mut offers: Vec<_> = listings.collect();
    offers.sort();
    offers.dedup();
    let unused_entries = if offers.is_empty() { Vec::new() } else { pools::unused_entries(scene, stall) };
    let mut cautions = stall.cautions(scene);
    cautions.retain(|caution| obstacles.iter().all(|obstacle| obstacle.detail != caution.detail));
    PoolCheckup { name: stall.name.into(), obstacles, cautions, unused_entries, offers }
}
