//! The snapshot with its indexes and the time: what every stage reads and none changes.

use std::cell::Cell;

use foldhash::HashMap;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use muster_shared::{drain::OVERDUE, resources::NodeProfileSpec, values::Period};

use super::{
    budgets::Budgets,
    fit::{TenantId, Tenants},
};
use crate::snapshot::{Call, Catalog, Cluster, ControlPlane, Keeper, Project, Settings, Snapshot, Source};

/// A kubelet renews its Lease every ten seconds.
const LONG_SILENCE: Period = Period::minutes(1);

pub struct Scene<'a> {
    pub snapshot: &'a Snapshot,
    pub settings: &'a Settings,
    pub cluster: &'a Cluster,
    pub catalog: &'a Catalog,
    pub project: Option<&'a Project>,
    pub control_plane: ControlPlane,
    pub tenants: &'a Tenants<'a>,
    pub budgets: Budgets<'a>,
    pub now: Timestamp,
    /// By profile, and under `None` for one that does not exist.
    profile_hashes: HashMap<Option<&'a str>, String>,
    residents: HashMap<&'a str, Vec<TenantId>>,
    local_volumes: HashMap<&'a str, &'a str>,
    alarm: Cell<Option<Timestamp>>,
}

impl<'a> Scene<'a> {
    pub fn new(snapshot: &'a Snapshot, tenants: &'a Tenants<'a>, now: Timestamp) -> Self {
        let mut residents = HashMap::<_, Vec<_>>::default();
        for tenant in tenants.pods() {
            if let Some(node) = tenants[tenant].pod.node() {
                residents.entry(node).or_default().push(tenant);
            }
        }
        let volumes = snapshot.cluster.volumes.iter();
        let local = volumes.flat_map(|(name, volume)| volume.local_to.iter().map(move |node| (&**node, &**name)));
        let hashes = snapshot.cluster.profiles.iter().map(|(name, profile)| (Some(&**name), profile.spec.hash()));
        Self {
            budgets: Budgets::new(&snapshot.cluster),
            profile_hashes: hashes.chain([(None, NodeProfileSpec::default().hash())]).collect(),
            snapshot,
            settings: &snapshot.settings,
            cluster: &snapshot.cluster,
            catalog: &snapshot.cloud.catalog,
            project: snapshot.cloud.project.as_ref(),
            control_plane: ControlPlane::of(&snapshot.cluster, &snapshot.settings),
            tenants,
            now,
            residents,
            local_volumes: local.collect(),
            alarm: Cell::new(None),
        }
    }

    /// A moment that has yet to come could change the plan, so the scaler is woken for it.
    pub fn has_passed(&self, moment: Timestamp) -> bool {
        if moment > self.now {
            self.alarm.set(Some(self.alarm.get().map_or(moment, |earlier| earlier.min(moment))));
        }
        moment <= self.now
    }

    pub fn has_lasted(&self, period: Period, since: &Time) -> bool {
        self.has_passed(period.after(since.0))
    }

    /// Where a timer starts. What happened while nobody was watching is unknown.
    pub fn watched(&self, since: &Time) -> Timestamp {
        match self.snapshot.source {
            Source::Watches { complete_since } => since.0.max(complete_since),
            Source::Files | Source::Listing => since.0,
        }
    }

    pub fn look_again_in(&self, period: Period) {
        self.has_passed(period.after(self.now));
    }

    pub fn alarm(&self) -> Option<Timestamp> {
        self.alarm.get()
    }

    /// The time as the API server stores it, in whole seconds.
    pub fn stamp(&self) -> Time {
        Time(Timestamp::from_second(self.now.as_second()).unwrap_or(self.now))
    }

    /// Why the view of Hetzner cannot be relied on.
    pub fn staleness(&self) -> Option<&'a str> {
        self.project?.stale.as_deref()
    }

    /// Whether a request about this Machine's server is under way, or has only just failed.
    pub fn has_open_call(&self, machine: &str) -> bool {
        match self.project.and_then(|project| project.calls.get(machine)) {
            Some(Call::InFlight) => true,
            Some(Call::Resting { until }) => !self.has_passed(*until),
            _ => false,
        }
    }

    pub fn profile_hash(&self, name: &str) -> &str {
        &self.profile_hashes[&self.cluster.profiles.get_key_value(name).map(|(name, _)| name.as_str())]
    }

    pub fn residents(&self, node: &str) -> &[TenantId] {
        self.residents.get(node).map_or(&[], Vec::as_slice)
    }

    /// The pods that a drain of this node has to wait for.
    pub fn leavers(&self, node: &str) -> impl Iterator<Item = TenantId> {
        self.residents(node).iter().copied().filter(|&tenant| {
            let pod = self.tenants[tenant].pod;
            pod.keeper != Keeper::Node && !pod.stops_by.is_some_and(|deadline| self.has_passed(OVERDUE.after(deadline)))
        })
    }

    /// A volume whose data is on this node's own disk.
    pub fn local_volume(&self, node: &str) -> Option<&'a str> {
        self.local_volumes.get(node).copied()
    }

    /// Whether it is alive by a renewal that was seen, and not merely given the benefit of the doubt.
    pub fn has_shown_life(&self, node: &str) -> bool {
        self.cluster.leases.get(node).is_some_and(|lease| lease.seen_renewed) && self.is_alive(node)
    }

    /// By its Lease, since other workers may be able to write a Node's status.
    pub fn is_alive(&self, node: &str) -> bool {
        self.cluster.leases.get(node).is_some_and(|lease| match (&self.snapshot.source, lease.renewal) {
            // A listing cannot wait for a renewal, and deletes nothing, so it trusts the node's clock.
            (Source::Listing, Some(renewal)) if !lease.seen_renewed => !self.has_passed(LONG_SILENCE.after(renewal)),
            _ => !self.has_passed(lease.fresh_until),
        })
    }
}
