//! What the planner assumes about a server that does not exist yet.

use muster_shared::{
    keys,
    kubelet::{self, BadArgument, Reservations},
    resources::{Capacity, CloudController, Labels, Member, NodePool, NodeProfileSpec, NodeSettings},
    values::Quantity,
};

use super::{
    fit::Site,
    reasons::{Obstacle, Why},
    scene::Scene,
};
use crate::snapshot::{HETZNER_CSI, Resources, ServerType, clamp, zone_of};

pub const GIB: f64 = (1u64 << 30) as f64;
const GB: f64 = 1e9;
/// Firmware and kernel keep 4.4% to 6.9% of the advertised memory.
const USABLE_MEMORY: f64 = 0.925;
/// Pods get 85% of the advertised disk, which is what is left after k3s's threshold of 5%.
const USABLE_DISK: f64 = 0.85 / 0.95;
pub const PODS: u32 = 110;
const VOLUMES: usize = 16;

/// A pool's settings, as one of its servers gets them.
pub fn node_settings(pool: &NodePool, member: Option<&Member>, server_type: &str, location: &str) -> NodeSettings {
    let own = member.map(|member| pool.spec.node.with(&member.labels, &member.taints));
    let mut node = own.unwrap_or_else(|| pool.spec.node.clone());
    let name = pool.metadata.name.clone().unwrap_or_default();
    let facts = [
        (keys::POOL, name),
        (keys::INSTANCE_TYPE, server_type.into()),
        (keys::REGION, location.into()),
        (keys::ZONE, zone_of(location)),
    ];
    node.labels.extend(facts.map(|(key, value)| (key.to_owned(), value)));
    node
}

/// A server before it has a Node.
pub struct Template<'t> {
    pub name: &'t str,
    pub pool: &'t str,
    pub node: &'t NodeSettings,
    pub server_type: &'t ServerType,
    pub location: &'t str,
    pub measured: Option<Capacity>,
}

impl Template<'_> {
    pub fn site(&self, scene: &Scene) -> Site {
        Site {
            name: self.name.into(),
            labels: self.labels(scene),
            taints: self.node.taints.clone(),
            allocatable: self.allocatable(scene),
            volume_limits: [(HETZNER_CSI.into(), VOLUMES)].into(),
            bought_as: Some((self.pool.into(), self.server_type.name.clone())),
            ..Site::default()
        }
    }

    fn labels(&self, scene: &Scene) -> Labels {
        let mut labels = self.node.labels.clone();
        let from_others = [
            (keys::HOSTNAME, self.name),
            (keys::OS, "linux"),
            (keys::ARCH, self.server_type.architecture.kubernetes_name()),
            (keys::CSI_LOCATION, self.location),
        ];
        labels.extend(from_others.map(|(key, value)| (key.to_owned(), value.to_owned())));
        let has_hetzner_controller = scene.control_plane.cloud_controller == CloudController::Hetzner;
        if has_hetzner_controller {
            labels.insert("instance.hetzner.cloud/provided-by".into(), "cloud".into());
        }
        for (stable, beta) in keys::BETA_TWINS {
            if let Some(value) =
                labels.get(stable).filter(|_| has_hetzner_controller || [keys::OS, keys::ARCH].contains(&stable))
            {
                labels.insert(beta.into(), value.clone());
            }
        }
        labels
    }

    fn allocatable(&self, scene: &Scene) -> Resources {
        let capacity = expected_capacity(self.server_type, self.measured);
        // A kubelet that exits offers nothing.
        let Ok(kept) = reservations(scene, self.node, &capacity) else { return Resources::default() };
        Resources {
            cpu: clamp(capacity.cpu.millis()) - clamp(kept.cpu.millis()),
            memory: clamp(capacity.memory.units()) - clamp(kept.memory.units()),
            storage: clamp(capacity.ephemeral_storage.units()) - clamp(kept.ephemeral_storage.units()),
            pods: kept.max_pods.unwrap_or(capacity.pods).into(),
            ..Resources::default()
        }
    }
}

fn expected_capacity(server_type: &ServerType, measured: Option<Capacity>) -> Capacity {
    let estimate = Capacity {
        cpu: Quantity::from_units(server_type.cores.into()),
        memory: Quantity::from_units((server_type.memory * GIB * USABLE_MEMORY) as u64),
        ephemeral_storage: Quantity::from_units((server_type.disk * GB * USABLE_DISK) as u64),
        pods: PODS,
    };
    Capacity { cpu: estimate.cpu, ..measured.unwrap_or(estimate) }
}

pub fn reservations(scene: &Scene, node: &NodeSettings, capacity: &Capacity) -> Result<Reservations, BadArgument> {
    match scene.cluster.profiles.get(&node.profile) {
        Some(profile) => kubelet::reservations(node.reserved, &profile.spec, capacity),
        None => kubelet::reservations(node.reserved, &NodeProfileSpec::default(), capacity),
    }
}

/// Why the agent would refuse to make a node of such a server.
pub fn obstacle(
    scene: &Scene,
    node: &NodeSettings,
    server_type: &ServerType,
    measured: Option<Capacity>,
) -> Option<Why<Obstacle>> {
    let (capacity, profile) = (expected_capacity(server_type, measured), &node.profile);
    let detail = match reservations(scene, node, &capacity) {
        Err(error) => format!("NodeProfile {profile}: {error}: correct it"),
        Ok(kept) => format!(
            "{} is too small for its reservations: {}: allow a larger type, or lower node.reserved or the kubelet-arg of NodeProfile {profile}",
            server_type.name,
            kept.shortfall(&capacity)?
        ),
    };
    Some(Obstacle::BadReservations.because(detail))
}

/// Whether a server of this type could have reported that. It bounds the harm that a false report can do.
pub fn is_plausible(capacity: &Capacity, server_type: &ServerType) -> bool {
    let share = |reported: Quantity, advertised: f64| reported.units() as f64 / advertised;
    capacity.cpu == Quantity::from_units(server_type.cores.into())
        && (0.88..=0.99).contains(&share(capacity.memory, server_type.memory * GIB))
        && (0.75..=1.1).contains(&share(capacity.ephemeral_storage, server_type.disk * GB))
        && (PODS..=512).contains(&capacity.pods)
}
