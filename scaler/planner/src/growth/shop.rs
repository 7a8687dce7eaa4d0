//! Which offers suit which pods, and what a parcel of pods is to the packer.

use std::{borrow::Cow, cmp::Reverse, collections::BTreeMap, rc::Rc};

use foldhash::HashMap;
use muster_shared::resources::TaintEffect;

use super::draft::Parcel;
use crate::{
    fit::{Class, Directory, TenantId, World},
    market::Offer,
    packing::{Item, Token},
    scene::Scene,
    snapshot::{HETZNER_CSI, HostPort},
};

/// Tokens from here on stand for host ports; those below are tallies.
const PORT_TOKENS: Token = 1 << 30;

pub struct Shop<'s, 'a> {
    scene: &'s Scene<'a>,
    world: World<'a>,
    offers: &'s [&'s Offer<'a>],
    features: Vec<Features>,
    directory: Directory<'a>,
    choices: HashMap<Class<'a>, Rc<Vec<usize>>>,
}

/// What is asked of each offer again and again.
#[derive(Clone, Copy)]
struct Features {
    in_stock: bool,
    has_soft_taints: bool,
}

impl<'s, 'a> Shop<'s, 'a> {
    pub fn new(scene: &'s Scene<'a>, world: World<'a>, offers: &'s [&'s Offer<'a>]) -> Self {
        let features = |offer: &&Offer<'a>| Features {
            in_stock: offer.seems_in_stock(),
            has_soft_taints: offer.host(scene).site.taints.iter().any(|it| it.effect == TaintEffect::PreferNoSchedule),
        };
        let directory = Directory::new(offers.iter().map(|offer| offer.host(scene).site.clone()).enumerate());
        Self {
            scene,
            world,
            offers,
            features: offers.iter().map(features).collect(),
            directory,
            choices: HashMap::default(),
        }
    }

    /// Higher is better: first what the pods prefer, then what Hetzner shows as in stock.
    fn appeal(&self, pods: &[TenantId], offer: usize) -> (isize, i64, bool) {
        let Features { in_stock, has_soft_taints } = self.features[offer];
        if !has_soft_taints && pods.iter().all(|&pod| self.scene.tenants[pod].pod.needs.preferences.is_empty()) {
            return (0, 0, in_stock);
        }
        let site = &self.offers[offer].host(self.scene).site;
        let each = pods.iter().map(|&pod| site.appeal(&self.scene.tenants[pod].pod.needs));
        let (taints, preferences) = each.fold((0, 0), |sum, one| (sum.0 + one.0, sum.1 + one.1));
        (taints, preferences, in_stock)
    }

    /// The offers that could take the pod if no other pod mattered: the most appealing first, then the cheapest.
    pub fn choices(&mut self, pod: TenantId) -> Rc<Vec<usize>> {
        let class = self.world.class_of(pod);
        if let Some(known) = self.choices.get(&class) {
            return known.clone();
        }
        let open = self.directory.open_to(&self.scene.tenants[pod].pod.needs);
        let admits = |&offer: &usize| self.world.accommodates(pod, self.offers[offer].host(self.scene)).is_ok();
        let mut choices: Vec<_> = open.iter().copied().filter(admits).collect();
        choices.sort_by_key(|&offer| Reverse(self.appeal(&[pod], offer)));
        self.choices.entry(class).or_insert(Rc::new(choices)).clone()
    }

    /// The offer is among the choices of the first pod.
    fn takes(&mut self, parcel: &Parcel, offer: usize) -> bool {
        let (tenants, host) = (self.scene.tenants, self.offers[offer].host(self.scene));
        let Some(beside) = parcel.beside else {
            return parcel.pods.iter().all(|&pod| self.world.suits_new(pod, host).is_ok());
        };
        let sites = [&*host.site, &self.offers[beside].host(self.scene).site];
        if !parcel.pods.iter().all(|&pod| tenants.same_zones(pod, sites)) {
            return false;
        }
        let mut host = Cow::Borrowed(host);
        parcel.pods.windows(2).all(|pair| {
            host.to_mut().take(pair[0], tenants);
            self.world.admits(pair[1], &host).is_ok()
        })
    }

    pub fn item(&mut self, parcel: &Parcel) -> Item {
        let tenants = self.scene.tenants;
        let mut shapes = self.choices(parcel.pods[0]).to_vec();
        if parcel.beside.is_some() || parcel.pods.iter().any(|&pod| !tenants[pod].links.is_free()) {
            shapes.retain(|&offer| self.takes(parcel, offer));
        }
        let best = shapes.iter().map(|&offer| self.appeal(&parcel.pods, offer)).max();
        shapes.retain(|&offer| Some(self.appeal(&parcel.pods, offer)) == best);
        shapes.sort_unstable();

        let mut item = Item { shapes, priority: i32::MIN, ..Item::default() };
        let (mut adds, mut exclusive, mut caps) = (BTreeMap::<Token, u32>::new(), Vec::new(), Vec::new());
        for &pod in &parcel.pods {
            let tenant = &tenants[pod];
            let (needs, links) = (&tenant.pod.needs, &tenant.links);
            let volumes = tenant.storage.attachments.iter().filter(|(driver, _)| *driver == HETZNER_CSI).count();
            let size = [needs.requests.cpu, needs.requests.memory, needs.requests.storage, 1, volumes as i64];
            item.size.iter_mut().zip(size).for_each(|(total, amount)| *total += amount);
            item.priority = item.priority.max(tenant.pod.priority);

            let port_token = |port: &HostPort| {
                PORT_TOKENS + 2 * port.port.unsigned_abs() as usize + usize::from(port.protocol == "TCP")
            };
            let ports = needs.ports.iter().map(port_token);
            let per_host = |tally: &usize| tenants.is_per_host(*tally);
            for token in links.counted_in.iter().copied().filter(per_host).chain(ports.clone()) {
                *adds.entry(token).or_default() += 1;
            }
            exclusive.extend(links.avoids.iter().copied().filter(per_host).chain(ports));
            caps.extend(self.world.spread_caps(pod));
        }
        let own = |token: &Token| adds.get(token).copied().unwrap_or(0);
        item.caps = caps.into_iter().chain(exclusive.into_iter().map(|token| (token, 0))).collect();
        item.caps.iter_mut().for_each(|(token, cap)| *cap = own(token).max(*cap));
        item.caps.sort_unstable();
        item.caps.dedup_by_key(|(token, _)| *token);
        item.adds = adds.into_iter().collect();
        item
    }
}
