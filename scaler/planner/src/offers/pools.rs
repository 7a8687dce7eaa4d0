use std::{cell::OnceCell, collections::BTreeMap, rc::Rc};

use foldhash::HashMap;
use muster_model::{Calendar, Catalog, Obstacle, Offer, PoolWarning, Why, node_settings};
use muster_shared::{
    resources::{Labels, Member, NodePool, NodeProfile, NodeSettings},
    values::Money,
};

use super::{PoolOffer, limits::Limits, obstacles, offer::price_by_size};
use crate::{
    history::{self, History},
    machines::PlannedMachines,
    packing::{Allowance, LimitId},
    scheduling::PodInfos,
    template,
};

pub struct Offers<'a> {
    /// Only pools that buy are here.
    pub by_pool: BTreeMap<&'a str, PoolOffers<'a>>,
    pub limits: Limits<'a>,
}

pub struct PoolOffers<'a> {
    pub name: &'a str,
    pub pool: &'a NodePool,
    profile: Option<&'a NodeProfile>,
    pub catalog: &'a Catalog,
    pub calendar: &'a Calendar,
    /// Cheapest first, then in the order of the pool's locations.
    pub offers: Vec<PoolOffer<'a>>,
    /// The same for each of the pool's members, in their order.
    pub member_offers: Vec<Vec<PoolOffer<'a>>>,
    /// What stops every purchase.
    pub obstacle: Option<Why<Obstacle>>,
    pub limits: Vec<LimitId>,
}

impl<'a> Offers<'a> {
    pub fn new(pods: &'a PodInfos<'a>, machines: &PlannedMachines<'a>, history: &History) -> Self {
        let snapshot = machines.snapshot;
        let mut all = Self { by_pool: BTreeMap::new(), limits: Limits::new(machines) };
        for (name, catalog) in &snapshot.cloud.catalogs {
            let Some(pool) = snapshot.cluster.pools.get(name) else { continue };
            let obstacle = obstacles::of_pool(machines, history, name, pool, catalog);
            let limits = all.limits.add_pool(machines, history, name, pool, catalog);
            let limits_by_type = all.limits.add_types(catalog);
            let settings_for = |member| Rc::new(node_settings(pool, member, &Labels::new()));
            // By type. The locations of one differ in nothing that this depends on.
            let mut too_small = HashMap::default();
            let failures = history.pools.get(name.as_str()).and_then(|own| own.join_failures.as_ref());
            let tried_last = history::TriedLast::find(failures, machines, name, &catalog.offers);
            let mut for_pool = |listed: &'a Offer, member, settings: &Rc<NodeSettings>| {
                let server_type = listed.template.server_type.as_str();
                let measured = history.measured(name, server_type).filter(|_| catalog.provider.has_agent);
                let obstacle = (obstacle.clone())
                    .or_else(|| obstacles::of_name(snapshot, name, catalog, &listed.template))
                    .or_else(|| listed.obstacle.clone())
                    .or_else(|| obstacles::of_price(snapshot, pool, listed))
                    .or_else(|| {
                        let find = || template::obstacle(snapshot, &pool.spec.node, &listed.template, measured);
                        too_small.entry(server_type).or_insert_with(find).clone()
                    });
                let has_failed = match member {
                    Some(_) => tried_last.has_failed_for_member(listed),
                    None => tried_last.has_failed(listed),
                };
                PoolOffer {
                    pool_name: name,
                    pool,
                    catalog,
                    member,
                    listed,
                    template: &listed.template,
                    price: listed.monthly_price.unwrap_or_else(|| price_by_size(&listed.template)),
                    seems_in_stock: listed.seems_in_stock && !has_failed,
                    has_failed,
                    limits: limits.iter().chain(limits_by_type.get(server_type)).copied().collect(),
                    obstacle,
                    settings: settings.clone(),
                    measured,
                    measured_resources: history.measured_resources(name, server_type).cloned(),
                    snapshot,
                    pods,
                    node: OnceCell::new(),
                }
            };
            let settings = settings_for(None);
            let mut offers: Vec<_> = catalog.offers.iter().map(|listed| for_pool(listed, None, &settings)).collect();
            offers.sort_by_key(|offer| offer.price);
            let mut member_offers = Vec::new();
            for (member, own) in pool.spec.members.iter().zip(&catalog.member_offers) {
                let settings = settings_for(Some(member));
                member_offers.push(own.iter().map(|listed| for_pool(listed, Some(member), &settings)).collect());
            }
            all.by_pool.insert(
                name,
                PoolOffers {
                    name,
                    pool,
                    profile: snapshot.cluster.profiles.get(&pool.spec.node.profile),
                    catalog,
                    calendar: snapshot.calendar(name),
                    offers,
                    member_offers,
                    obstacle,
                    limits,
                },
            );
        }
        all
    }

    /// Every pool's offers, cheapest first.
    pub fn by_price(&self) -> Vec<&PoolOffer<'a>> {
        let mut offers: Vec<_> = self.by_pool.values().flat_map(|pool| &pool.offers).collect();
        offers.sort_by_key(|offer| offer.price);
        offers
    }

    /// Why none of these offers of the pool is bought.
    pub fn why_not_bought(&self, pool: &PoolOffers, offers: &[PoolOffer], allowance: &Allowance) -> String {
        if let Some(obstacle) = pool.why_none_of(offers) {
            return obstacle.detail;
        }
        let cheapest = offers.iter().find(|offer| offer.obstacle.is_none());
        let limit = cheapest.and_then(|offer| self.limits.binding(offer, allowance));
        limit.map_or_else(|| "its servers would have no free room".into(), |why| why.detail)
    }
}

impl<'a> PoolOffers<'a> {
    /// Limits aside.
    pub fn why_it_cannot_buy(&self) -> Option<Why<Obstacle>> {
        self.obstacle.clone().or_else(|| self.why_none_of(&self.offers))
    }

    /// Why none of these can be bought, limits aside.
    pub fn why_none_of(&self, offers: &[PoolOffer]) -> Option<Why<Obstacle>> {
        if offers.is_empty() {
            return Some(Obstacle::NothingOnOffer.because(&self.catalog.why_empty));
        }
        if offers.iter().any(|offer| offer.obstacle.is_none()) {
            return None;
        }
        offers.iter().filter_map(|offer| offer.obstacle.as_ref()).min_by_key(|why| why.reason.is_mismatch()).cloned()
    }

    /// The pool's own offers, and then its members'.
    pub fn all(&self) -> impl Iterator<Item = &PoolOffer<'a>> {
        self.offers.iter().chain(self.member_offers.iter().flatten())
    }

    /// The members that could be had at once, limits aside, each with its lowest price.
    pub fn available_members(&self) -> impl Iterator<Item = (&'a Member, Money)> {
        let is_available = |offer: &&PoolOffer| offer.obstacle.is_none() && offer.seems_in_stock;
        let members = self.pool.spec.members.iter().zip(&self.member_offers);
        members.filter_map(move |(member, offers)| {
            Some((member, offers.iter().filter(is_available).map(|it| it.price).min()?))
        })
    }

    pub fn warnings(&self) -> Vec<Why<PoolWarning>> {
        let mut warnings = self.catalog.warnings.clone();
        if self.profile.is_some_and(|profile| profile.spec.has_kubelet_arg_that_is_no_text()) {
            warnings.push(PoolWarning::BadKubeletArg.because(format!(
                "an entry of kubelet-arg in NodeProfile {} is no text, and is left out: write it as name=value",
                self.pool.spec.node.profile
            )));
        }
        let is_ruled_out = |offer: &PoolOffer| offer.obstacle.as_ref().is_some_and(|why| why.reason.is_mismatch());
        // If nothing else is left, the pool's Ready condition says so.
        if !self.offers.iter().all(is_ruled_out) {
            for reason in [Obstacle::ImageTooLarge, Obstacle::OutsideNetworkZone] {
                let first = self.all().filter_map(|offer| offer.obstacle.as_ref()).find(|why| why.reason == reason);
                warnings.extend(first.map(|why| PoolWarning::OffersRuledOut.because(&why.detail)));
            }
        }
        if self.offers.iter().any(|offer| offer.obstacle.is_none()) {
            let unpriced = self.all().filter_map(|it| it.obstacle.as_ref()).filter(|it| it.reason == Obstacle::NoPrice);
            warnings.extend(unpriced.map(|why| PoolWarning::OffersRuledOut.because(&why.detail)));
        }
        warnings
    }
}
