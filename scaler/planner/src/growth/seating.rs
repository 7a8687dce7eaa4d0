//! Finds room for waiting pods on the hosts that there are.

use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use crate::fit::{Access, Class, Directory, HostId, TenantId, World, sweep};

#[derive(Clone, Default)]
pub struct Seating {
    /// In an order in which the scheduler accepts them.
    pub seats: Vec<(TenantId, HostId)>,
    pub left: Vec<TenantId>,
}

/// First fit that does not ask a host twice. Valid while pods are only added.
pub struct Usher<'a> {
    directory: Directory<'a>,
    /// By class: the hosts that are open to it, and how many of those, from the first, can never again take it.
    rounds: HashMap<Class<'a>, (Rc<[HostId]>, usize)>,
}

impl<'a> Usher<'a> {
    pub fn new(world: &World<'a>, order: impl IntoIterator<Item = HostId>) -> Self {
        Self { directory: world.directory(order), rounds: HashMap::default() }
    }

    pub fn find(&mut self, world: &World<'a>, pod: TenantId) -> Option<HostId> {
        let tenant = &world.tenants[pod];
        let (hosts, passed) =
            self.rounds.entry(world.class_of(pod)).or_insert_with(|| (self.directory.open_to(&tenant.pod.needs), 0));
        let is_out = |host: &&HostId| {
            let node = &world.hosts()[**host];
            !tenant.pod.needs.requests.fits_in(&node.free)
                || world.admits(pod, node).is_err()
                || (!tenant.links.waits_for_others() && world.suits(pod, **host).is_err())
        };
        *passed += hosts[*passed..].iter().take_while(is_out).count();
        world.first_fit(pod, hosts[*passed..].iter().copied())
    }
}

/// A pod goes to the server that was bought for it if it can. That keeps a tight packing, which first fit would lose.
pub fn seat(
    world: &mut World,
    pods: &[TenantId],
    nominations: &HashMap<TenantId, HostId>,
    unneeded: &HashSet<HostId>,
) -> Seating {
    if pods.is_empty() {
        return Seating::default();
    }
    let mut usher = Usher::new(world, order(world, nominations, unneeded));
    let (tenants, mut seats) = (world.tenants, Vec::new());
    let mut left = pods.to_vec();
    for anywhere in [false, true] {
        left = sweep(left, tenants, |pod| {
            let own = world.first_fit(pod, nominations.get(&pod).copied());
            let Some(host) = own.or_else(|| anywhere.then(|| usher.find(world, pod))?) else { return false };
            world.place(pod, host);
            seats.push((pod, host));
            true
        });
    }
    Seating { seats, left }
}

/// Nodes that stay anyway come first. Servers on their way are ordered by what does not change once they have names.
fn order(world: &World, nominations: &HashMap<TenantId, HostId>, unneeded: &HashSet<HostId>) -> Vec<HostId> {
    let mut first_nominee = vec![TenantId::MAX; world.hosts().len()];
    nominations.iter().for_each(|(&pod, &host)| first_nominee[host] = first_nominee[host].min(pod));
    let mut order: Vec<_> =
        (0..world.hosts().len()).filter(|&host| world.hosts()[host].access != Access::Closed).collect();
    order.sort_by_key(|&id| {
        let host = &world.hosts()[id];
        ((host.access == Access::Soon).then_some((first_nominee[id], &host.site.bought_as)), unneeded.contains(&id))
    });
    order
}
