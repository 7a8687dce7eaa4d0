//! Calls off the removal of a machine that turns out to be needed, before anything is bought in its place.

use muster_shared::resources::RemovalReason;

use super::{demand::Demand, seating, spare_shortfall};
use crate::{
    fit::{Access, TenantId},
    inventory::{AssetId, Inventory},
    layout::Layout,
    lessons::Memory,
    scene::Scene,
};

pub fn reopen<'a>(
    scene: &Scene<'a>,
    inventory: &mut Inventory<'a>,
    memory: &Memory,
    mut layout: Layout<'a>,
) -> Layout<'a> {
    let can_stay = |&id: &AssetId| {
        let asset = &inventory.assets[id];
        let to_save_money =
            asset.removal_reason().is_some_and(|reason| reason.is_optional() && reason != RemovalReason::OverLimit);
        to_save_money && !asset.is_drained()
    };
    let candidates: Vec<_> = (0..inventory.assets.len()).filter(can_stay).collect();
    if candidates.is_empty() {
        return layout;
    }
    let mut want = Want::of(scene, inventory, &layout);
    for id in candidates {
        let (asset, Some(host)) = (&inventory.assets[id], layout.host_of[id]) else { continue };
        let Some(pool) = asset.pool else { continue };
        let pool_is_short =
            inventory.staying(&asset.spec.pool) < pool.spec.min.get() || want.lacks_spare(inventory, &layout, id);
        let mut emptied = layout.world.hosts()[host].emptied(scene.tenants);
        emptied.access = Access::Open;
        let Some(&pod) = want.pods.iter().find(|&&pod| layout.world.admits(pod, &emptied).is_ok()) else {
            if pool_is_short {
                inventory.assets[id].reinstate();
                layout = Layout::new(scene, inventory, memory);
                want = Want::of(scene, inventory, &layout);
            }
            continue;
        };
        let as_it_was = asset.spec.clone();
        inventory.assets[id].abandon_removal(scene, format!("{} needed the room", scene.tenants[pod].name));
        let reopened = Layout::new(scene, inventory, memory);
        let want_then = Want::of(scene, inventory, &reopened);
        if pool_is_short || want_then.pods.len() < want.pods.len() {
            (layout, want) = (reopened, want_then);
        } else {
            inventory.assets[id].spec = as_it_was;
        }
    }
    layout
}

/// The pods that find no room, and the cluster once the others have found theirs.
struct Want<'a> {
    pods: Vec<TenantId>,
    world: crate::fit::World<'a>,
}

impl<'a> Want<'a> {
    fn of(scene: &Scene, inventory: &Inventory, layout: &Layout<'a>) -> Self {
        let (demand, mut world) = (Demand::new(scene, inventory, layout), layout.world.clone());
        let pods = seating::seat(&mut world, &demand.pods, &demand.nominations, &demand.unneeded).left;
        Self { pods, world }
    }

    fn lacks_spare(&self, inventory: &Inventory, layout: &Layout, id: AssetId) -> bool {
        let asset = &inventory.assets[id];
        let hosts = inventory.ids_in(&asset.spec.pool).iter().filter_map(|&other| layout.host_of[other]);
        asset.pool.is_some_and(|pool| spare_shortfall(pool, &self.world, hosts, &[]).is_some())
    }
}
