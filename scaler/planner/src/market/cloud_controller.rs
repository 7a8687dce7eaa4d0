//! No server is bought that the cloud controller would leave tainted.

use muster_shared::resources::NodePool;

use crate::{
    inventory::Inventory,
    reasons::{Obstacle, Why},
    scene::Scene,
    snapshot::Source,
};

pub fn is_unclear(scene: &Scene, pool: &NodePool) -> Option<Why<Obstacle>> {
    let doubt = scene.control_plane.cloud_controller_doubt.as_ref()?;
    let obstacle = Obstacle::CloudControllerUnclear;
    let is_in_doubt = match scene.snapshot.source {
        Source::Watches { .. } => true,
        Source::Files => false,
        // An operator's shell need not know what the scaler was told, so the scaler's word counts.
        Source::Listing => pool
            .status
            .as_ref()
            .is_none_or(|status| status.conditions.iter().any(|condition| condition.reason == obstacle.as_str())),
    };
    is_in_doubt.then(|| {
        obstacle.because(format!(
            "{doubt}, so it is unclear which one new nodes wait for: set the chart's cloudController (--cloud-controller) \
             to embedded, hetzner or none"
        ))
    })
}

/// The next server would fare as the newest one does.
pub fn left_the_newest_node(scene: &Scene, inventory: &Inventory, pool: &str) -> Option<Why<Obstacle>> {
    let with_node = inventory.in_pool(pool).filter(|asset| asset.is_bought() && asset.node.is_some());
    let newest = with_node.max_by_key(|asset| asset.created(scene))?;
    let (name, pending) = (newest.name, newest.overdue(scene)?);
    Some(Obstacle::NodeTakesNoPods.because(format!(
        "on {name}, {}; the pool buys again once that node takes pods, or after `kubectl delete machine {name}`",
        pending.explain()
    )))
}
