//! Puts waiting pods and offers into the packer's terms, and its answer back into servers.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    rc::Rc,
};

use super::{
    Basket, Wish,
    draft::{self, Parcel},
};
use crate::{
    planner::{
        fit::{Class, TenantId, World},
        market::{Market, Offer},
        packing::{self, Item, Shape, Token},
        plan::CreateReason,
        scene::Scene,
    },
    snapshot::HETZNER_CSI,
};

/// Tokens from here on stand for host ports; those below are tallies.
const PORT_TOKENS: Token = 1 << 30;

/// The cheapest servers that should hold these pods.
pub fn propose<'m, 'a>(
    scene: &Scene<'a>,
    market: &'m Market<'a>,
    basket: &Basket<'m, 'a>,
    pods: Vec<TenantId>,
) -> Vec<Wish<'m, 'a>> {
    if pods.is_empty() {
        return Vec::new();
    }
    let mut offers = market.offers();
    offers.retain(|offer| offer.is_within(&basket.allowance));
    let mut shop = Shop { scene, world: basket.world.clone(), offers: &offers, choices: HashMap::new() };
    let parcels = draft::parcels(scene, basket.world.clone(), &offers, |pod| shop.choices(pod), pods);

    let (mut items, mut queues) = (Vec::new(), Vec::<Vec<Vec<TenantId>>>::new());
    let (mut by_class, mut by_item) = (HashMap::new(), HashMap::new());
    for parcel in parcels {
        let class = |&pod: &TenantId| (basket.world.class_of(pod), scene.tenants[pod].pod.priority);
        let key = (parcel.pods.iter().map(class).collect::<Vec<_>>(), parcel.beside);
        let index = *by_class.entry(key).or_insert_with(|| {
            let item = Some(shop.item(&parcel)).filter(|item| !item.shapes.is_empty())?;
            Some(*by_item.entry(item.clone()).or_insert_with(|| {
                items.push(item);
                queues.push(Vec::new());
                items.len() - 1
            }))
        });
        if let Some(index) = index {
            queues[index].push(parcel.pods);
        }
    }

    let counts: Vec<_> = queues.iter().map(|queue| queue.len() as u32).collect();
    let shapes: Vec<_> = offers.iter().map(|offer| shape(scene, offer)).collect();
    let mut bins = packing::pack(&items, &counts, &shapes, &basket.allowance);
    bins.sort_by(|a, b| (Reverse(a.shape), &a.contents).cmp(&(Reverse(b.shape), &b.contents)));
    let mut queues: Vec<_> = queues.into_iter().map(Vec::into_iter).collect();
    let wish = |bin: packing::Bin| {
        let mut wish = Wish::new(offers[bin.shape], CreateReason::Pods);
        for (item, count) in bin.contents {
            wish.pods.extend(queues[item].by_ref().take(count as usize).flatten());
        }
        wish.pods.sort_unstable();
        wish
    };
    bins.into_iter().map(wish).collect()
}

fn shape<'a>(scene: &Scene<'a>, offer: &Offer<'a>) -> Shape {
    let host = offer.host(scene);
    let volumes = host.free_attachments(HETZNER_CSI).unwrap_or(0) as i64;
    let room = [host.free.cpu, host.free.memory, host.free.storage, host.free.pods, volumes];
    Shape { room: room.map(|amount| amount.max(0)), price: offer.price, limits: offer.limits.clone() }
}

struct Shop<'s, 'a> {
    scene: &'s Scene<'a>,
    world: World<'a>,
    offers: &'s [&'s Offer<'a>],
    choices: HashMap<Class<'a>, Rc<Vec<usize>>>,
}

impl Shop<'_, '_> {
    /// Higher is better: first what the pods prefer, then what Hetzner shows as in stock.
    fn appeal(&self, pods: &[TenantId], offer: usize) -> (isize, i64, bool) {
        let site = &self.offers[offer].host(self.scene).site;
        let each = pods.iter().map(|&pod| site.appeal(&self.scene.tenants[pod].pod.needs));
        let (taints, preferences) = each.fold((0, 0), |sum, one| (sum.0 + one.0, sum.1 + one.1));
        (taints, preferences, self.offers[offer].seems_in_stock())
    }

    /// The offers that could take the pod if no other pod mattered: the most appealing first, then the cheapest.
    fn choices(&mut self, pod: TenantId) -> Rc<Vec<usize>> {
        let class = self.world.class_of(pod);
        if let Some(known) = self.choices.get(&class) {
            return known.clone();
        }
        let admits = |&offer: &usize| self.world.admits(pod, self.offers[offer].host(self.scene)).is_ok();
        let mut choices: Vec<_> = (0..self.offers.len()).filter(admits).collect();
        choices.sort_by_cached_key(|&offer| Reverse(self.appeal(&[pod], offer)));
        self.choices.entry(class).or_insert(Rc::new(choices)).clone()
    }

    fn takes(&mut self, parcel: &Parcel, offer: usize) -> bool {
        let (tenants, host) = (self.scene.tenants, self.offers[offer].host(self.scene));
        let Some(beside) = parcel.beside else {
            return parcel.pods.iter().all(|&pod| self.world.check_new(pod, host).is_ok());
        };
        let (drafted, mut host) = (&self.offers[beside].host(self.scene).site, host.clone());
        parcel.pods.iter().all(|&pod| {
            let fits =
                tenants.zones(pod, &host.site) == tenants.zones(pod, drafted) && self.world.admits(pod, &host).is_ok();
            host.take(pod, tenants);
            fits
        })
    }

    fn item(&mut self, parcel: &Parcel) -> Item {
        let tenants = self.scene.tenants;
        let mut shapes = self.choices(parcel.pods[0]).to_vec();
        shapes.retain(|&offer| self.takes(parcel, offer));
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

            let port_token = |port: &crate::snapshot::HostPort| {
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
