use std::rc::Rc;

use muster_model::{Controller, HostPort, Needs, PodId, Resources};

use super::{FailedFilter, NodeSpec, PodInfo, PodInfos, topology::Position};

/// A node, or a server that is to become one.
#[derive(Clone)]
pub struct NodeInfo<'a> {
    pub spec: Rc<NodeSpec>,
    pub position: Rc<Position>,
    pub schedulable: Schedulable,
    /// With the room of expendable pods. They fill any new server, and must not make it look full.
    pub free: Resources,
    /// How much of that they take.
    expendable: Resources,
    pub pods: Vec<PodId>,
    ports: Vec<&'a HostPort>,
    /// Driver and claim, once for each pod that uses it.
    attachments: Vec<(&'a str, &'a str)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Schedulable {
    Now,
    /// Booting or rebooting: good for waiting pods, but no running pod is moved on that promise.
    Soon,
    No,
}

impl<'a> NodeInfo<'a> {
    pub fn new(spec: NodeSpec, schedulable: Schedulable, pods: &PodInfos) -> Self {
        let position = Rc::new(pods.topology.locate(&spec));
        let free = spec.allocatable.clone();
        Self {
            spec: Rc::new(spec),
            position,
            schedulable,
            free,
            expendable: Resources::default(),
            pods: Vec::new(),
            ports: Vec::new(),
            attachments: Vec::new(),
        }
    }

    /// This node with nothing on it but what belongs to every node.
    pub fn emptied(&self, pods: &PodInfos<'a>) -> Self {
        let mut node = self.clone();
        for &pod in self.pods.iter().filter(|&&pod| !pods[pod].pod.serves_its_node()) {
            node.release(pod, pods);
        }
        node
    }

    /// Sets room aside for each DaemonSet that would run here and has no pod here yet, and on a node that is still to
    /// come for Longhorn's instance manager.
    pub fn expect_daemons(&mut self, pods: &PodInfos<'a>) {
        for daemon in pods.daemons() {
            let pod = pods[daemon].pod;
            let running = self.pods.iter().any(|&other| pods[other].pod.workload == pod.workload);
            if !running && self.spec.is_open_to(&pod.needs) {
                self.take(daemon, pods);
            }
        }
        if self.schedulable == Schedulable::Soon
            && let Some(manager) = &pods.instance_manager
            && self.pods.iter().all(|&other| pods[other].pod.controller != Controller::NodeService)
        {
            self.free.cpu = self.free.cpu.saturating_sub(manager.cpu_on(&self.spec));
        }
    }

    pub fn take(&mut self, id: PodId, pods: &PodInfos<'a>) {
        let info = &pods[id];
        if info.yields_its_room {
            self.expendable.add(pods.requests(id));
        } else {
            self.free.subtract(pods.requests(id));
        }
        self.ports.extend(&info.pod.needs.ports);
        self.attachments.extend(&info.storage.attachments);
        self.pods.push(id);
    }

    pub(super) fn release(&mut self, id: PodId, pods: &PodInfos<'a>) {
        fn remove_one<T: PartialEq>(items: &mut Vec<T>, item: &T) {
            if let Some(index) = items.iter().rposition(|other| other == item) {
                items.remove(index);
            }
        }
        let info = &pods[id];
        if info.yields_its_room {
            self.expendable.subtract(pods.requests(id));
        } else {
            self.free.add(pods.requests(id));
        }
        info.pod.needs.ports.iter().for_each(|port| remove_one(&mut self.ports, &port));
        info.storage.attachments.iter().for_each(|volume| remove_one(&mut self.attachments, volume));
        remove_one(&mut self.pods, &id);
    }

    /// Whether pods of this kind are wanted here at all.
    pub(super) fn is_open_to_pod(&self, needs: &Needs) -> Result<(), FailedFilter> {
        require(self.schedulable != Schedulable::No, FailedFilter::Unschedulable)?;
        require(self.spec.is_selected_by(needs), FailedFilter::Selector)?;
        require(self.spec.untolerated(needs).is_none(), FailedFilter::Taint)
    }

    pub(super) fn has_room_for(&self, info: &PodInfo) -> Result<(), FailedFilter> {
        let needs = &info.pod.needs;
        require(info.storage.reach.iter().all(|terms| self.spec.satisfies(terms)), FailedFilter::VolumeLocation)?;
        require(needs.requests.fits_in(&self.free), FailedFilter::Resources)?;
        require(info.pod.preempts || self.fits_beside_expendable(needs), FailedFilter::Resources)?;
        require(self.can_attach(info), FailedFilter::VolumeLimit)?;
        require(self.clashing_port(needs).is_none(), FailedFilter::HostPort)
    }

    fn fits_beside_expendable(&self, needs: &Needs) -> bool {
        let mut unused = self.free.clone();
        unused.subtract(&self.expendable);
        needs.requests.fits_in(&unused)
    }

    pub fn clashing_port<'n>(&self, needs: &'n Needs) -> Option<&'n HostPort> {
        needs.ports.iter().find(|port| self.ports.iter().any(|taken| taken.clashes_with(port)))
    }

    /// How many more volumes of this driver it can attach, if there is a limit.
    pub fn free_attachments(&self, driver: &str) -> Option<usize> {
        let limit = self.spec.volume_limits.get(driver)?;
        let mut claims: Vec<_> = self.attachments.iter().filter(|(own, _)| *own == driver).collect();
        claims.sort_unstable();
        claims.dedup();
        Some(limit.saturating_sub(claims.len()))
    }

    /// The same for the driver with the least room.
    pub fn fewest_free_attachments(&self) -> Option<usize> {
        self.spec.volume_limits.keys().filter_map(|driver| self.free_attachments(driver)).min()
    }

    fn can_attach(&self, info: &PodInfo) -> bool {
        // The scheduler binds a waiting pod here all the same. But one that runs would never start again.
        let is_missing = |(driver, _): &(&str, &str)| self.spec.missing_drivers.iter().any(|it| it == driver);
        if info.storage.attachments.iter().any(is_missing) && info.pod.node().is_some() {
            return false;
        }
        let new = || info.storage.attachments.iter().filter(|volume| !self.attachments.contains(volume));
        new().all(|(driver, _)| {
            self.free_attachments(driver).is_none_or(|free| new().filter(|(other, _)| other == driver).count() <= free)
        })
    }
}

fn require(holds: bool, failed: FailedFilter) -> Result<(), FailedFilter> {
    if holds { Ok(()) } else { Err(failed) }
}
