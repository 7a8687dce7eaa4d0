//! What each pool could buy, at what price, and what stands in the way.

mod cautions;
mod cloud_controller;
mod limits;
mod obstacles;

use std::{cell::OnceCell, collections::BTreeMap};

use muster_shared::{
    resources::{Capacity, Member, NodePool, NodeSettings},
    values::Money,
};

use self::limits::Bound;
use super::{
    fit::{Access, Host},
    inventory::Inventory,
    lessons::Memory,
    packing::{Allowance, LimitId},
    reasons::{Obstacle, Why},
    scene::Scene,
    template::{self, Template},
};
use crate::snapshot::{Recipe, ServerType};

pub struct Market<'a> {
    /// By pool. Only pools that buy have one.
    pub stalls: BTreeMap<&'a str, Stall<'a>>,
    /// What is left under every limit.
    pub allowance: Allowance,
    /// By limit: what it is about.
    bounds: Vec<Bound<'a>>,
}

/// One pool's part of the market.
pub struct Stall<'a> {
    pub name: &'a str,
    pub pool: &'a NodePool,
    pub recipe: Recipe<'a>,
    /// Cheapest first, then in the order of the pool's locations.
    pub offers: Vec<Offer<'a>>,
    /// The same for each of the pool's members, in their order.
    pub member_offers: Vec<Vec<Offer<'a>>>,
    /// What stops every purchase.
    obstacle: Option<Why<Obstacle>>,
    pub limits: Vec<LimitId>,
}

/// One type in one location, as one pool would buy it.
pub struct Offer<'a> {
    pub pool_name: &'a str,
    pub pool: &'a NodePool,
    pub member: Option<&'a Member>,
    pub server_type: &'a ServerType,
    pub location: String,
    pub price: Money,
    pub limits: Vec<LimitId>,
    pub obstacle: Option<Why<Obstacle>>,
    measured: Option<Capacity>,
    /// Most passes buy nothing, and need none of these.
    host: OnceCell<Host<'a>>,
}

impl<'a> Market<'a> {
    pub fn survey(scene: &Scene<'a>, inventory: &Inventory, memory: &Memory) -> Self {
        let mut market = Self { stalls: BTreeMap::new(), allowance: Allowance::default(), bounds: Vec::new() };
        for (name, pool) in &scene.cluster.pools {
            let Some(hetzner) = &pool.spec.hetzner else { continue };
            let recipe = scene.settings.recipe(hetzner);
            let obstacle = obstacles::of_pool(scene, inventory, name, pool, &recipe, memory);
            let limits = market.add_limits(scene, inventory, memory, name, pool);
            let mut stall =
                Stall { name, pool, recipe, offers: Vec::new(), member_offers: Vec::new(), obstacle, limits };
            stall.offers = stall.list(scene, memory, None);
            stall.member_offers =
                pool.spec.members.iter().map(|member| stall.list(scene, memory, Some(member))).collect();
            market.stalls.insert(name.as_str(), stall);
        }
        market
    }

    /// Every pool's offers, cheapest first.
    pub fn offers(&self) -> Vec<&Offer<'a>> {
        let mut offers: Vec<_> = self.stalls.values().flat_map(|stall| &stall.offers).collect();
        offers.sort_by_key(|offer| offer.price);
        offers
    }
}

impl<'a> Stall<'a> {
    /// Why the pool can buy nothing at all.
    pub fn standstill(&self) -> Option<Why<Obstacle>> {
        self.obstacle.clone().or_else(|| why_none(&self.offers, &self.recipe))
    }

    /// The pool's own offers, and then its members'.
    pub fn all_offers(&self) -> impl Iterator<Item = &Offer<'a>> {
        self.offers.iter().chain(self.member_offers.iter().flatten())
    }

    /// The members that could be had at once, limits aside.
    pub fn members_on_sale(&self) -> impl Iterator<Item = &'a Member> {
        let is_on_sale = |offer: &Offer| offer.obstacle.is_none() && offer.seems_in_stock();
        let members = self.pool.spec.members.iter().zip(&self.member_offers);
        members.filter(move |(_, offers)| offers.iter().any(is_on_sale)).map(|(member, _)| member)
    }

    fn list(&self, scene: &Scene<'a>, memory: &Memory, member: Option<&'a Member>) -> Vec<Offer<'a>> {
        let own_or = |own: Option<&'a String>, pools: &'a [String]| own.map_or(pools, std::slice::from_ref);
        let types = own_or(member.and_then(|member| member.server_type.as_ref()), &self.recipe.hetzner.server_types);
        let locations = own_or(member.and_then(|member| member.location.as_ref()), &self.recipe.hetzner.locations);
        let mut offers = Vec::new();
        for location in locations.iter().map(|location| location.trim().to_lowercase()) {
            for server_type in scene.catalog.matching(types).filter(|listed| listed.is_offered(&location, scene.now)) {
                let Some(price) = scene.catalog.monthly_price(server_type, &location, self.recipe.public_ipv4) else {
                    continue;
                };
                let measured = memory.measured(self.name, &server_type.name);
                offers.push(Offer {
                    pool_name: self.name,
                    pool: self.pool,
                    member,
                    server_type,
                    price,
                    limits: self.limits.clone(),
                    obstacle: (self.obstacle.clone())
                        .or_else(|| obstacles::of_offer(scene, self.name, &self.recipe, server_type, &location))
                        .or_else(|| template::obstacle(scene, &self.pool.spec.node, server_type, measured)),
                    measured,
                    host: OnceCell::new(),
                    location: location.clone(),
                });
            }
        }
        offers.sort_by_key(|offer| offer.price);
        offers
    }
}

/// Why none of these can be bought, limits aside.
pub fn why_none(offers: &[Offer], recipe: &Recipe) -> Option<Why<Obstacle>> {
    if offers.is_empty() {
        let (types, locations) = (recipe.hetzner.server_types.join(", "), recipe.hetzner.locations.join(", "));
        let detail = format!("Hetzner offers none of {types} in {locations}: check serverTypes and locations");
        return Some(Obstacle::NothingOnOffer.because(detail));
    }
    if offers.iter().any(|offer| offer.obstacle.is_none()) {
        return None;
    }
    offers.iter().filter_map(|offer| offer.obstacle.as_ref()).min_by_key(|why| why.reason.is_mismatch()).cloned()
}

/// Leaves out what cannot be bought, and what Hetzner shows as sold out unless there is nothing else.
pub fn on_sale<'m, 'a>(offers: impl IntoIterator<Item = &'m Offer<'a>>, allowance: &Allowance) -> Vec<&'m Offer<'a>> {
    let mut offers: Vec<_> = offers.into_iter().filter(|offer| offer.is_within(allowance)).collect();
    if offers.iter().any(|offer| offer.seems_in_stock()) {
        offers.retain(|offer| offer.seems_in_stock());
    }
    offers
}

impl<'a> Offer<'a> {
    pub fn is_within(&self, allowance: &Allowance) -> bool {
        self.obstacle.is_none() && allowance.permits(&self.limits, self.price)
    }

    pub fn seems_in_stock(&self) -> bool {
        self.server_type.seems_in_stock(&self.location)
    }

    pub fn node_settings(&self) -> NodeSettings {
        template::node_settings(self.pool, self.member, &self.server_type.name, &self.location)
    }

    /// The node that it would be, with its DaemonSets' pods.
    pub fn host(&self, scene: &Scene<'a>) -> &Host<'a> {
        self.host.get_or_init(|| {
            let template = Template {
                // No selector can name a server whose name is still to be drawn.
                name: self.member.map_or("(new)", |member| &member.name),
                pool: self.pool_name,
                node: &self.node_settings(),
                server_type: self.server_type,
                location: &self.location,
                measured: self.measured,
            };
            let mut host = Host::new(template.site(scene), Access::Soon, scene.tenants);
            host.expect_daemons(scene.tenants);
            host
        })
    }
}
