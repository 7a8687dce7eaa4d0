//! A model of kube-scheduler's filters: which pod may go on which host, given where the others are.

mod directory;
mod host;
mod tenant;
mod topology;

use std::{collections::BTreeMap, rc::Rc};

use muster_shared::resources::Refusal;

pub use directory::Directory;
pub use host::{Access, Host, Site};
pub use tenant::{Tenant, TenantId, Tenants};
use topology::Census;
pub use topology::TallyId;

pub type HostId = usize;
pub type Class<'a> = (usize, Option<&'a str>);

/// Why a pod cannot go on a host. A later variant means that it got further.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Misfit {
    Closed,
    Selector,
    Taint,
    VolumeLocation,
    Resources,
    VolumeLimit,
    HostPort,
    Refused,
    Affinity,
    AntiAffinity,
    Spread,
}

/// By workload: the pools that have refused it, and how.
pub type Barred = BTreeMap<String, Vec<(String, Refusal)>>;

/// Hosts with pods on them, real or planned.
#[derive(Clone)]
pub struct World<'a> {
    pub tenants: &'a Tenants<'a>,
    pub barred: Rc<Barred>,
    hosts: Vec<Host<'a>>,
    census: Census,
}

impl<'a> World<'a> {
    pub fn new(tenants: &'a Tenants<'a>) -> Self {
        Self { tenants, barred: Rc::default(), hosts: Vec::new(), census: Census::new(&tenants.topology) }
    }

    pub fn hosts(&self) -> &[Host<'a>] {
        &self.hosts
    }

    pub fn set_access(&mut self, host: HostId, access: Access) {
        self.hosts[host].access = access;
    }

    /// Adds a host, with the pods that are on it.
    pub fn push(&mut self, host: Host<'a>) -> HostId {
        let id = self.hosts.len();
        self.count_host(id, &host, 1);
        self.hosts.push(host);
        id
    }

    /// Takes back the host that was added last.
    pub fn pop(&mut self) {
        if let Some(host) = self.hosts.pop() {
            self.count_host(self.hosts.len(), &host, -1);
        }
    }

    fn count_host(&mut self, id: HostId, host: &Host, step: i32) {
        self.census.count_host(&self.tenants.topology, id, &host.site, step);
        for &tenant in &host.tenants {
            self.census.count_pod(&self.tenants.topology, &self.tenants[tenant], id, &host.site, step);
        }
    }

    pub fn place(&mut self, tenant: TenantId, host: HostId) {
        self.hosts[host].take(tenant, self.tenants);
        self.census.count_pod(&self.tenants.topology, &self.tenants[tenant], host, &self.hosts[host].site, 1);
    }

    pub fn evict(&mut self, tenant: TenantId, host: HostId) {
        self.hosts[host].release(tenant, self.tenants);
        self.census.count_pod(&self.tenants.topology, &self.tenants[tenant], host, &self.hosts[host].site, -1);
    }

    /// Equal for pods that any one host treats alike.
    pub fn class_of(&self, tenant: TenantId) -> Class<'a> {
        let Tenant { class, pod, .. } = &self.tenants[tenant];
        (*class, self.barred.contains_key(&*pod.workload).then_some(pod.workload.as_str()))
    }

    /// The filters that look at one host alone. The host need not be in this world.
    pub fn admits(&self, tenant: TenantId, host: &Host) -> Result<(), Misfit> {
        host.invites(&self.tenants[tenant].pod.needs)?;
        self.accommodates(tenant, host)
    }

    /// The rest of those, for an open host that a [`Directory`] has named.
    pub fn accommodates(&self, tenant: TenantId, host: &Host) -> Result<(), Misfit> {
        let tenant = &self.tenants[tenant];
        host.accommodates(tenant)?;
        let refused_by = |(pool, refusal): &(String, Refusal)| {
            host.site.bought_as.as_ref().is_some_and(|(own_pool, own_type)| {
                own_pool == pool && refusal.server_type.as_ref().is_none_or(|refuser| refuser == own_type)
            })
        };
        let refused = self.barred.get(&*tenant.pod.workload).is_some_and(|bars| bars.iter().any(refused_by));
        if refused { Err(Misfit::Refused) } else { Ok(()) }
    }

    /// The filters that depend on where other pods are.
    pub fn suits(&self, tenant: TenantId, host: HostId) -> Result<(), Misfit> {
        self.census.check(&self.tenants.topology, &self.tenants[tenant].links, host, &self.hosts[host].site)
    }

    pub fn check(&self, tenant: TenantId, host: HostId) -> Result<(), Misfit> {
        self.admits(tenant, &self.hosts[host])?;
        self.suits(tenant, host)
    }

    /// Checks a host that does not exist yet, whose arrival may itself add a topology domain.
    pub fn check_new(&mut self, tenant: TenantId, host: &Host<'a>) -> Result<(), Misfit> {
        self.admits(tenant, host)?;
        self.suits_new(tenant, host)
    }

    pub fn suits_new(&mut self, tenant: TenantId, host: &Host<'a>) -> Result<(), Misfit> {
        let (topology, links) = (&self.tenants.topology, &self.tenants[tenant].links);
        if links.is_free() {
            return Ok(());
        }
        let brings_no_pod_that_counts = host.tenants.iter().all(|&pod| self.tenants[pod].links.counted_in.is_empty());
        if brings_no_pod_that_counts && self.census.has_domains(topology, links, self.hosts.len(), &host.site) {
            return self.census.check(topology, links, self.hosts.len(), &host.site);
        }
        let id = self.push(host.clone());
        let verdict = self.suits(tenant, id);
        self.pop();
        verdict
    }

    pub fn directory(&self, hosts: impl IntoIterator<Item = HostId>) -> Directory<'a> {
        Directory::new(hosts.into_iter().map(|host| (host, self.hosts[host].site.clone())))
    }

    pub fn first_fit(&self, tenant: TenantId, hosts: impl IntoIterator<Item = HostId>) -> Option<HostId> {
        let requests = &self.tenants[tenant].pod.needs.requests;
        // Room is the cheapest test, and on a busy cluster the one that fails.
        hosts.into_iter().find(|&host| requests.fits_in(&self.hosts[host].free) && self.check(tenant, host).is_ok())
    }

    /// The most pods that a spread constraint allows on one new host, if the existing hosts set a bound.
    pub fn spread_caps(&self, tenant: TenantId) -> impl Iterator<Item = (TallyId, u32)> {
        self.census.host_caps(&self.tenants.topology, &self.tenants[tenant].links)
    }
}

/// Calls `seat` on each pod, and again on those that failed while any succeeds: one pod's place can be
/// what another's affinity or spread was waiting for. Returns the pods that found none.
pub fn sweep(mut pods: Vec<TenantId>, tenants: &Tenants, mut seat: impl FnMut(TenantId) -> bool) -> Vec<TenantId> {
    let mut first_round = true;
    loop {
        let before = pods.len();
        pods.retain(|&pod| !((first_round || tenants[pod].links.waits_for_others()) && seat(pod)));
        if pods.len() == before {
            return pods;
        }
        first_round = false;
    }
}
