//! Servers that have this cluster's label and no Machine, as after an etcd restore. None is ever deleted.

use muster_shared::{
    keys,
    resources::{MachineSpec, PrivateNetwork, Purchase},
};

use super::{inventory::Inventory, plan::Plan, scene::Scene, template};
use crate::snapshot::Server;

pub fn describe(scene: &Scene, server: &Server) -> String {
    format!(
        "server {} has this cluster's label but no Machine, and costs {} a month. Muster leaves it alone; \
         to delete it: hcloud server delete {}",
        server.name,
        scene.catalog.price_of(server),
        server.id
    )
}

pub fn write_claims(scene: &Scene, inventory: &Inventory, plan: &mut Plan) {
    let claim = |server: &&Server| Some((server.name.clone(), machine_for(scene, server)?));
    plan.reclaim = inventory.strays.iter().filter(|_| scene.staleness().is_none()).filter_map(claim).collect();
}

/// A restored copy of the cluster has the Nodes too, but nobody renews their Leases there.
fn machine_for(scene: &Scene, server: &Server) -> Option<MachineSpec> {
    let (cluster, name) = (scene.cluster, &server.name);
    let (pool_name, pool) = cluster.pools.get_key_value(server.labels.get(keys::POOL)?)?;
    let provider_id = &cluster.nodes.get(name)?.provider_id;
    let is_this_server = provider_id.strip_prefix("hcloud://").is_none_or(|id| id == server.id.to_string());
    let is_nameless =
        !cluster.machines.contains_key(name) && !cluster.unreadable.contains_key(&("Machine".into(), name.clone()));
    let is_alive = cluster.leases.get(name)?.seen_renewed && scene.is_alive(name);
    if !(is_this_server && is_nameless && is_alive && pool.metadata.deletion_timestamp.is_none()) {
        return None;
    }
    let member = pool.spec.members.iter().find(|member| member.name == *name);
    Some(MachineSpec {
        pool: pool_name.clone(),
        member: member.map(|member| member.name.clone()),
        server: Some(Purchase {
            server_type: server.server_type.clone(),
            location: server.location.clone(),
            monthly_cost: scene.catalog.price_of(server),
            id: Some(server.id),
            reclaimed_from: Some(server.labels.get(keys::MACHINE_UID)?.clone()),
            ..Purchase::default()
        }),
        node: template::node_settings(pool, member, &server.server_type, &server.location),
        private_network: server.private_address.clone().map(|address| PrivateNetwork { address: Some(address) }),
        cloud_controller: Some(scene.control_plane.cloud_controller),
        joined_at: Some(scene.stamp()),
        ..MachineSpec::default()
    })
}
