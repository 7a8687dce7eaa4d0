use std::rc::Rc;

use muster_shared::resources::{Labels, Taint, TaintEffect};

use super::{Misfit, Tenant, TenantId, Tenants, topology::Position};
use crate::snapshot::{AnyOf, HostPort, Keeper, NODE_NAME, Needs, Resources, VolumeLimits};

/// A node, or a server that is to become one.
#[derive(Clone)]
pub struct Host<'a> {
    pub site: Rc<Site>,
    pub access: Access,
    pub free: Resources,
    pub tenants: Vec<TenantId>,
    ports: Vec<&'a HostPort>,
    /// Driver and claim, once for each pod that uses it.
    attachments: Vec<(&'a str, &'a str)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Open,
    /// Booting or rebooting: good for waiting pods, but no running pod is moved on that promise.
    Soon,
    Closed,
}

/// What does not change about a host as pods come and go.
#[derive(Clone, Default)]
pub struct Site {
    pub name: String,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub allocatable: Resources,
    pub volume_limits: VolumeLimits,
    /// Pool and server type.
    pub bought_as: Option<(String, String)>,
    /// Filled in by [`Host::new`].
    pub position: Position,
}

impl Site {
    fn value_of(&self, key: &str) -> Option<&str> {
        if key == NODE_NAME { Some(&self.name) } else { self.labels.get(key).map(String::as_str) }
    }

    fn satisfies(&self, terms: &AnyOf) -> bool {
        terms.accepts(|key| self.value_of(key))
    }

    pub fn is_selected_by(&self, needs: &Needs) -> bool {
        needs.node.iter().all(|terms| self.satisfies(terms))
    }

    pub fn untolerated(&self, needs: &Needs) -> Option<&Taint> {
        self.taints.iter().find(|taint| taint.effect != TaintEffect::PreferNoSchedule && !needs.tolerates(taint))
    }

    pub fn is_open_to(&self, needs: &Needs) -> bool {
        self.untolerated(needs).is_none() && self.is_selected_by(needs)
    }

    /// How much the pod would like it here. As in the scheduler's weights, soft taints count for most.
    pub fn appeal(&self, needs: &Needs) -> (isize, i64) {
        let soft = |taint: &&Taint| taint.effect == TaintEffect::PreferNoSchedule && !needs.tolerates(taint);
        let preferred = needs.preferences.iter().filter(|(_, term)| term.accepts(|key| self.value_of(key)));
        (-self.taints.iter().filter(soft).count().cast_signed(), preferred.map(|(weight, _)| i64::from(*weight)).sum())
    }
}

impl<'a> Host<'a> {
    pub fn new(mut site: Site, access: Access, tenants: &Tenants) -> Self {
        site.position = tenants.topology.locate(&site);
        let free = site.allocatable.clone();
        Self { site: Rc::new(site), access, free, tenants: Vec::new(), ports: Vec::new(), attachments: Vec::new() }
    }

    /// This host with nothing on it but what belongs to every node.
    pub fn emptied(&self, tenants: &Tenants<'a>) -> Self {
        let mut host = self.clone();
        for &tenant in self.tenants.iter().filter(|&&tenant| tenants[tenant].pod.keeper != Keeper::Node) {
            host.release(tenant, tenants);
        }
        host
    }

    /// Sets room aside for each DaemonSet that would run here and has no pod here yet.
    pub fn expect_daemons(&mut self, tenants: &Tenants<'a>) {
        for daemon in tenants.daemons() {
            let pod = tenants[daemon].pod;
            let running = self.tenants.iter().any(|&tenant| tenants[tenant].pod.workload == pod.workload);
            if !running && self.site.is_open_to(&pod.needs) {
                self.take(daemon, tenants);
            }
        }
    }

    pub fn take(&mut self, id: TenantId, tenants: &Tenants<'a>) {
        let tenant = &tenants[id];
        self.free.subtract(&tenant.pod.needs.requests);
        self.ports.extend(&tenant.pod.needs.ports);
        self.attachments.extend(&tenant.storage.attachments);
        self.tenants.push(id);
    }

    pub(super) fn release(&mut self, id: TenantId, tenants: &Tenants<'a>) {
        fn remove_one<T: PartialEq>(items: &mut Vec<T>, item: &T) {
            if let Some(index) = items.iter().rposition(|other| other == item) {
                items.remove(index);
            }
        }
        let tenant = &tenants[id];
        self.free.add(&tenant.pod.needs.requests);
        tenant.pod.needs.ports.iter().for_each(|port| remove_one(&mut self.ports, &port));
        tenant.storage.attachments.iter().for_each(|volume| remove_one(&mut self.attachments, volume));
        remove_one(&mut self.tenants, &id);
    }

    /// Whether pods of this kind are wanted here at all.
    pub(super) fn invites(&self, needs: &Needs) -> Result<(), Misfit> {
        require(self.access != Access::Closed, Misfit::Closed)?;
        require(self.site.is_selected_by(needs), Misfit::Selector)?;
        require(self.site.untolerated(needs).is_none(), Misfit::Taint)
    }

    pub(super) fn accommodates(&self, tenant: &Tenant) -> Result<(), Misfit> {
        let needs = &tenant.pod.needs;
        require(tenant.storage.reach.iter().all(|terms| self.site.satisfies(terms)), Misfit::VolumeLocation)?;
        require(needs.requests.fits_in(&self.free), Misfit::Resources)?;
        require(self.can_attach(tenant), Misfit::VolumeLimit)?;
        require(self.clashing_port(needs).is_none(), Misfit::HostPort)
    }

    pub fn clashing_port<'n>(&self, needs: &'n Needs) -> Option<&'n HostPort> {
        needs.ports.iter().find(|port| self.ports.iter().any(|taken| taken.clashes_with(port)))
    }

    /// How many more volumes of this driver it can attach, if there is a limit.
    pub fn free_attachments(&self, driver: &str) -> Option<usize> {
        let limit = self.site.volume_limits.get(driver)?;
        let mut claims: Vec<_> = self.attachments.iter().filter(|(own, _)| *own == driver).collect();
        claims.sort_unstable();
        claims.dedup();
        Some(limit.saturating_sub(claims.len()))
    }

    fn can_attach(&self, tenant: &Tenant) -> bool {
        let new = || tenant.storage.attachments.iter().filter(|volume| !self.attachments.contains(volume));
        new().all(|(driver, _)| {
            self.free_attachments(driver).is_none_or(|free| new().filter(|(other, _)| other == driver).count() <= free)
        })
    }
}

fn require(holds: bool, misfit: Misfit) -> Result<(), Misfit> {
    if holds { Ok(()) } else { Err(misfit) }
}
