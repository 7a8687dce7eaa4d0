//! Moves pods off hosts in the model, and back.

use crate::{
    fit::{Access, Directory, HostId, TenantId, World, sweep},
    layout::needs_room_elsewhere,
    scene::Scene,
    snapshot::{bytes_text, cores_text},
};

pub struct Move {
    closed: Vec<(HostId, Access)>,
    from: Vec<(TenantId, HostId)>,
    to: Vec<(TenantId, HostId)>,
}

impl Move {
    /// Closes the hosts and lifts their pods. The hosts remain topology domains, as they do during a real drain.
    pub fn out_of(world: &mut World, hosts: &[HostId]) -> Self {
        let closed = hosts.iter().map(|&host| (host, world.hosts()[host].access)).collect();
        let from: Vec<_> = hosts.iter().flat_map(|&host| movers(world, host).map(move |pod| (pod, host))).collect();
        hosts.iter().for_each(|&host| world.set_access(host, Access::Closed));
        from.iter().for_each(|&(pod, host)| world.evict(pod, host));
        Self { closed, from, to: Vec::new() }
    }

    pub fn pods(&self) -> Vec<TenantId> {
        self.from.iter().map(|(pod, _)| *pod).collect()
    }

    /// Seats the pods on these hosts. Returns one that found no room.
    pub fn settle<'a>(&mut self, world: &mut World<'a>, targets: &mut Directory<'a>) -> Option<TenantId> {
        let tenants = world.tenants;
        let mut pods = self.pods();
        tenants.rank(&mut pods);
        let mut hopeless = None;
        let left = sweep(pods, tenants, |pod| {
            let is_understood = tenants[pod].pod.needs.unmodelled.is_none() && tenants[pod].storage.problem.is_none();
            let find = || world.first_fit(pod, targets.open_to(&tenants[pod].pod.needs).iter().copied());
            let Some(host) = (hopeless.is_none() && is_understood).then(find).flatten() else {
                hopeless = hopeless.or((!tenants[pod].links.waits_for_others()).then_some(pod));
                return false;
            };
            world.place(pod, host);
            self.to.push((pod, host));
            true
        });
        hopeless.or(left.first().copied())
    }

    pub fn undo(self, world: &mut World) {
        self.to.into_iter().for_each(|(pod, host)| world.evict(pod, host));
        self.from.into_iter().for_each(|(pod, host)| world.place(pod, host));
        self.closed.into_iter().for_each(|(host, access)| world.set_access(host, access));
    }
}

/// The pods that need room elsewhere if the host goes.
pub fn movers(world: &World, host: HostId) -> impl Iterator<Item = TenantId> {
    world.hosts()[host].tenants.iter().copied().filter(|&pod| needs_room_elsewhere(world.tenants[pod].pod))
}

/// The fuller of CPU and memory, in thousandths.
pub fn load(world: &World, host: HostId) -> i64 {
    let host = &world.hosts()[host];
    let used = |all: i64, free: i64| all.saturating_sub(free).saturating_mul(1000) / all.max(1);
    used(host.site.allocatable.cpu, host.free.cpu).max(used(host.site.allocatable.memory, host.free.memory))
}

pub fn nowhere_else(scene: &Scene, pod: TenantId) -> String {
    let tenant = &scene.tenants[pod];
    let (name, requests) = (tenant.name, &tenant.pod.needs.requests);
    match (&tenant.pod.needs.unmodelled, &tenant.storage.problem) {
        (Some(what), _) => format!("{name} uses {what}, so Muster cannot tell where else it fits"),
        (_, Some(problem)) => format!("{name} could not start elsewhere: {}", problem.detail),
        _ => format!("{name} ({}, {}) fits on no other node", cores_text(requests.cpu), bytes_text(requests.memory)),
    }
}
