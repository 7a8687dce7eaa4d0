//! A quick bound on what each machine's pods could cost at the least. It tells where a search can pay.
//!
//! CPU and memory are weighed into one size. A pod is then worth its size at the lowest rate of any server that could
//! take it, so no packing of some pods costs less than they are worth.

use foldhash::HashMap;
use muster_model::{PodId, Resources};

use super::moves::movers;
use crate::{
    offers::PoolOffer,
    scheduling::{NodeId, NodeIndex, Scheduler},
};

/// The weights that are tried: how many GiB count as much as one core.
const GIB_PER_CORE: [f64; 9] = [0.01, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 1000.0];

fn size(resources: &Resources, gib_per_core: f64) -> f64 {
    let (cores, gib) = (resources.cpu as f64 / 1000.0, resources.memory as f64 / f64::from(1 << 30));
    cores.max(0.0) * gib_per_core + gib.max(0.0)
}

fn rate(offer: &PoolOffer, gib_per_core: f64) -> f64 {
    offer.price.as_f64() / size(&offer.node().free, gib_per_core).max(f64::MIN_POSITIVE)
}

/// By node, for a month. `None` for one with a pod that no offer takes.
pub fn least_costs(scheduler: &Scheduler, offers: &[&PoolOffer], nodes: &[NodeId]) -> Vec<Option<f64>> {
    let requests = |pod: PodId| &scheduler.pods[pod].pod.needs.requests;
    let mut total = Resources::default();
    for pod in nodes.iter().flat_map(|&node| movers(scheduler, node)) {
        total.add(requests(pod));
    }
    // Any weight gives a true bound. The one that gives the highest is the most useful.
    let bound =
        |weight: f64| size(&total, weight) * offers.iter().map(|offer| rate(offer, weight)).fold(f64::MAX, f64::min);
    let weight = GIB_PER_CORE.into_iter().max_by(|a, b| bound(*a).total_cmp(&bound(*b))).unwrap_or(1.0);

    let mut by_rate: Vec<_> = offers.iter().map(|offer| (rate(offer, weight), offer.node())).collect();
    by_rate.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut index = NodeIndex::new(by_rate.iter().map(|(_, node)| node.spec.clone()).enumerate());
    let mut by_class = HashMap::default();
    let mut worth = |pod: PodId| {
        *by_class.entry(scheduler.class_of(pod)).or_insert_with(|| {
            let open = index.open_to(&scheduler.pods[pod].pod.needs);
            let (rate, _) =
                open.iter().map(|&offer| by_rate[offer]).find(|(_, node)| scheduler.has_room_for(pod, node).is_ok())?;
            Some(rate * size(requests(pod), weight))
        })
    };
    nodes.iter().map(|&node| movers(scheduler, node).map(&mut worth).sum()).collect()
}
