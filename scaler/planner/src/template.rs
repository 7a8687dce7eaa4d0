//! What the planner assumes about a server that has no Node yet.

use std::collections::BTreeMap;

use muster_model::{NodeTemplate, Obstacle, Resources, Snapshot, Why, clamp};
use muster_shared::{
    keys,
    kubelet::{self, BadArgument, Reservations},
    resources::{Capacity, ExtendedResources, NodeProfileSpec, NodeSettings, is_huge_pages},
};

use crate::scheduling::NodeSpec;

/// A provider's template, as one pool's machine gets it.
pub struct ExpectedNode<'t> {
    pub name: &'t str,
    pub pool: &'t str,
    pub settings: &'t NodeSettings,
    pub template: &'t NodeTemplate,
    pub measured: Option<Capacity>,
    pub measured_resources: Option<&'t ExtendedResources>,
}

impl ExpectedNode<'_> {
    pub fn spec(&self, snapshot: &Snapshot) -> NodeSpec {
        let mut labels = self.settings.labels.clone();
        labels.extend(self.template.later_labels.clone());
        labels.insert(keys::HOSTNAME.into(), self.name.into());
        NodeSpec { labels: labels.into(), ..self.spec_without_labels(snapshot) }
    }

    pub fn spec_without_labels(&self, snapshot: &Snapshot) -> NodeSpec {
        NodeSpec {
            name: self.name.into(),
            labels: Default::default(),
            offered: None,
            taints: [&self.template.taints[..], &self.settings.taints].concat(),
            allocatable: self.allocatable(snapshot),
            volume_limits: self.template.volume_limits.clone(),
            missing_drivers: Vec::new(),
            bought_as: Some((self.pool.into(), self.template.server_type.clone())),
            weight: snapshot.cluster.pools.get(self.pool).map_or(0, |pool| pool.spec.weight()),
        }
    }

    fn allocatable(&self, snapshot: &Snapshot) -> Resources {
        let mut extended = BTreeMap::new();
        let measured = self.measured_resources.into_iter().flatten();
        for (name, amount) in self.settings.resources.iter().chain(&self.template.resources).chain(measured) {
            extended.insert(name.clone(), clamp(amount.units()));
        }
        if let Some(Capacity { cpu, memory, ephemeral_storage, pods }) = self.template.allocatable {
            let [memory, storage] = [memory, ephemeral_storage].map(|bytes| clamp(bytes.units()));
            return Resources { cpu: clamp(cpu.millis()), memory, storage, pods: pods.into(), extended };
        }
        let capacity = capacity(self.template, self.measured);
        // A kubelet that exits offers nothing.
        let Ok(kept) = reservations(snapshot, self.settings, &capacity) else { return Resources::default() };
        // The kubelet takes them from the memory that pods may have.
        let huge_pages: i64 = extended.iter().filter(|(name, _)| is_huge_pages(name)).map(|(_, bytes)| bytes).sum();
        let memory = clamp(capacity.memory.units()) - clamp(kept.memory.units());
        if huge_pages > memory.max(0) {
            return Resources::default();
        }
        Resources {
            cpu: clamp(capacity.cpu.millis()) - clamp(kept.cpu.millis()),
            memory: memory - huge_pages,
            storage: clamp(capacity.ephemeral_storage.units()) - clamp(kept.ephemeral_storage.units()),
            pods: kept.max_pods.unwrap_or(capacity.pods).into(),
            extended,
        }
    }
}

fn capacity(template: &NodeTemplate, measured: Option<Capacity>) -> Capacity {
    Capacity { cpu: template.expected.cpu, ..measured.unwrap_or(template.expected) }
}

pub fn reservations(
    snapshot: &Snapshot,
    node: &NodeSettings,
    capacity: &Capacity,
) -> Result<Reservations, BadArgument> {
    match snapshot.cluster.profiles.get(&node.profile) {
        Some(profile) => kubelet::reservations(node.reserved, &profile.spec, capacity),
        None => kubelet::reservations(node.reserved, &NodeProfileSpec::default(), capacity),
    }
}

/// Why the agent would refuse to make a node of such a server.
pub fn obstacle(
    snapshot: &Snapshot,
    node: &NodeSettings,
    template: &NodeTemplate,
    measured: Option<Capacity>,
) -> Option<Why<Obstacle>> {
    if template.allocatable.is_some() {
        return None;
    }
    let capacity = capacity(template, measured);
    let profile = &node.profile;
    let detail = match reservations(snapshot, node, &capacity) {
        Err(error) => format!("NodeProfile {profile}: {error}: correct it"),
        Ok(kept) => format!(
            "{} is too small for its reservations: {}: allow a larger type, or lower node.reserved or the kubelet-arg of NodeProfile {profile}",
            template.server_type,
            kept.shortfall(&capacity)?
        ),
    };
    Some(Obstacle::BadReservations.because(detail))
}
