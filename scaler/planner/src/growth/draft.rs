//! Settles what the packer cannot see: in which zone a pod must be, and which pods must share a host.
//! It does so by seating those pods on servers that are only imagined.

use std::collections::BTreeMap;

use foldhash::HashSet;

use super::seating::Usher;
use crate::{
    fit::{HostId, TallyId, TenantId, World, sweep},
    market::Offer,
    scene::Scene,
};

/// Pods that go on one server.
pub struct Parcel {
    pub pods: Vec<TenantId>,
    /// An offer in the topology domains where they must be.
    pub beside: Option<usize>,
}

/// `choices` gives the offers that could take a pod, best first.
pub fn parcels<'a>(
    scene: &Scene<'a>,
    mut world: World<'a>,
    offers: &[&Offer<'a>],
    mut choices: impl FnMut(TenantId) -> std::rc::Rc<Vec<usize>>,
    pods: Vec<TenantId>,
) -> Vec<Parcel> {
    let tenants = scene.tenants;
    let seeks = pods.iter().flat_map(|&pod| &tenants[pod].links.seeks).copied();
    let sought_on_host: HashSet<TallyId> = seeks.filter(|&tally| tenants.is_per_host(tally)).collect();
    let is_sociable = |pod: TenantId| {
        let links = &tenants[pod].links;
        links.seeks.iter().chain(&links.counted_in).any(|tally| sought_on_host.contains(tally))
    };
    let (entangled, free): (Vec<_>, Vec<_>) =
        pods.into_iter().partition(|&pod| is_sociable(pod) || tenants.minds_zones(pod));

    let mut usher = Usher::new(&world, 0..world.hosts().len());
    let (mut drafted, mut shared) = (BTreeMap::<HostId, Parcel>::new(), Vec::new());
    sweep(entangled, tenants, |pod| {
        let sociable = is_sociable(pod);
        // One pod in a new zone can make room for the next in an old one.
        let existing =
            usher.find(&world, pod).or_else(|| world.first_fit(pod, shared.iter().copied().filter(|_| sociable)));
        let host = existing.or_else(|| {
            let choices = choices(pod);
            let mut fitting =
                choices.iter().copied().filter(|&offer| world.check_new(pod, offers[offer].host(scene)).is_ok());
            let mut chosen = fitting.next()?;
            if sociable {
                // The packer finds the cheapest server for whatever company the roomiest can hold.
                let room = |offer: usize| (offers[offer].host(scene).free.memory, offers[offer].host(scene).free.cpu);
                chosen = fitting.fold(chosen, |best, offer| if room(offer) > room(best) { offer } else { best });
            }
            let host = world.push(offers[chosen].host(scene).clone());
            drafted.insert(host, Parcel { pods: Vec::new(), beside: Some(chosen) });
            shared.extend(sociable.then_some(host));
            Some(host)
        });
        let Some(host) = host else { return false };
        world.place(pod, host);
        drafted.entry(host).and_modify(|parcel| parcel.pods.push(pod));
        true
    });
    drafted.into_values().chain(free.into_iter().map(|pod| Parcel { pods: vec![pod], beside: None })).collect()
}
