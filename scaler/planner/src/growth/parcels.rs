//! Puts waiting pods and offers into the packer's terms, and its answer back into servers.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::{Basket, Wish, draft, shop::Shop};
use crate::{
    fit::TenantId,
    market::{Market, Offer},
    packing::{self, Shape},
    plan::CreateReason,
    scene::Scene,
    snapshot::HETZNER_CSI,
};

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
    let mut shop = Shop::new(scene, basket.world.clone(), &offers);
    let parcels = draft::parcels(scene, basket.world.clone(), &offers, |pod| shop.choices(pod), pods);

    let (mut items, mut queues) = (Vec::new(), Vec::<Vec<Vec<TenantId>>>::new());
    let (mut by_class, mut by_item) = (HashMap::default(), HashMap::default());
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
    let mut bins = packing::pack(items, &counts, &shapes, &basket.allowance);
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
