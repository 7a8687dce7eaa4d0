//! Whether a machine differs from what its pool would buy today.

use super::{inventory::Asset, scene::Scene};
use crate::snapshot::is_older;

/// What is not recorded on a Machine, as for a server that was taken back, does not outdate it.
pub fn why(scene: &Scene, asset: &Asset) -> Option<String> {
    let (pool, purchase, _) = (asset.pool?, asset.spec.server.as_ref()?, asset.node?);
    let (recipe, profile) = (scene.settings.recipe(pool.spec.hetzner.as_ref()?), &pool.spec.node.profile);
    let arch = scene.catalog.server_type(&purchase.server_type).map(|server_type| server_type.architecture);
    let image = arch.and_then(|arch| recipe.image_in(scene.project?, arch));
    if purchase.image.zip(image).is_some_and(|(own, current)| own != current.id) {
        return Some(format!("the pool's image, {}, is no longer the one that it runs", recipe.image));
    }
    // Files need not hold the profiles.
    let can_tell = scene.project.is_some() || scene.cluster.profiles.contains_key(profile);
    if can_tell && purchase.profile_hash.as_ref().is_some_and(|own| own != scene.profile_hash(profile)) {
        return Some(format!("the profile {profile} has changed"));
    }
    // An upgrade tool may yet get round to it, which costs less than a new server.
    let lag = version_lag(scene, asset)?;
    let since = asset.spec.behind_since.clone().unwrap_or_else(|| scene.stamp());
    scene.has_lasted(scene.settings.upgrade_patience, &since).then_some(lag)
}

/// How a bought machine's Kubernetes is older than the one that it would get today.
pub fn version_lag(scene: &Scene, asset: &Asset) -> Option<String> {
    let (profile, node) = (&asset.pool?.spec.node.profile, asset.node.filter(|_| asset.is_bought())?);
    let is_pinned = scene.cluster.profiles.get(profile).is_some_and(|profile| !profile.spec.follows_cluster_version());
    let (own, current) = (asset.spec.cluster_version.as_ref()?, scene.control_plane.version.as_ref()?);
    // A node may have been upgraded in place. And since workers can write Nodes' versions, the API server must agree.
    let is_behind = is_older(own, current)
        && is_older(&node.kubelet_version, current)
        && is_older(own, scene.cluster.api_version.as_ref()?);
    (is_behind && !is_pinned).then(|| format!("it runs {own}, and the cluster {current}"))
}
