//! Placement groups for pools that spread their servers: as many as it takes, and none that is empty.

use foldhash::HashSet;
use muster_shared::keys;

use crate::{
    inventory::{Holding, Inventory},
    plan::GroupStep,
    scene::Scene,
    snapshot::GROUP_CALL,
};

const GROUP_HOLDS: usize = 10;

pub struct Groups {
    places: Vec<Places>,
    /// A pool that found all of its groups full.
    short: Option<String>,
}

struct Places {
    id: i64,
    pool: String,
    taken: usize,
}

impl Groups {
    /// A Machine holds its place from its order on, long before the group lists its server.
    pub fn new(scene: &Scene, inventory: &Inventory) -> Self {
        let places = scene.project.iter().flat_map(|project| &project.groups).map(|group| {
            let purchases = inventory.assets.iter().filter_map(|asset| asset.spec.server.as_ref());
            let inside: Vec<_> = purchases.filter(|purchase| purchase.placement_group == Some(group.id)).collect();
            let known: HashSet<_> = inside.iter().filter_map(|purchase| purchase.id).collect();
            let others = group.servers.iter().filter(|server| !known.contains(server)).count();
            Places {
                id: group.id,
                pool: group.labels.get(keys::POOL).cloned().unwrap_or_default(),
                taken: inside.len() + others,
            }
        });
        Self { places: places.collect(), short: None }
    }

    pub fn take_place(&mut self, pool: &str) -> Option<i64> {
        let Some(group) = self.places.iter_mut().find(|group| group.pool == pool && group.taken < GROUP_HOLDS) else {
            self.short.get_or_insert_with(|| pool.into());
            return None;
        };
        group.taken += 1;
        Some(group.id)
    }

    pub fn step(self, scene: &Scene, inventory: &Inventory) -> Option<GroupStep> {
        let project = scene.project.filter(|project| project.stale.is_none() && !scene.has_open_call(GROUP_CALL))?;
        let Some(pool) = self.short else {
            let is_ordering =
                |pool: &str| inventory.in_pool(pool).any(|asset| matches!(asset.holding, Holding::Ordering(_)));
            return self
                .places
                .iter()
                .find(|group| group.taken == 0 && !is_ordering(&group.pool))
                .map(|group| GroupStep::Delete(group.id));
        };
        // Hetzner refuses a second group of one name, so a request that is sent twice makes one group.
        let cluster: String = project.owner.cluster_uid.chars().take(8).collect();
        let mut names = (1..).map(|number| format!("{pool}-{cluster}-{number}"));
        let name = names.find(|name| project.groups.iter().all(|group| group.name != *name))?;
        let mut labels = project.owner.labels();
        labels.insert(keys::POOL.into(), pool);
        Some(GroupStep::Create { name, labels })
    }
}
