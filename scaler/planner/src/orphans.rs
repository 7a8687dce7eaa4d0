//! Servers that have this cluster's label and no Machine, as after an etcd restore.
//! One whose node is alive gets a Machine again. The others are reported, and never deleted.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use muster_shared::{
    keys,
    resources::{MachineSpec, Member, NodePool, PrivateNetwork, Purchase},
};

use super::{inventory::Inventory, plan::Plan, scene::Scene, template};
use crate::snapshot::{ControlPlane, Server, Snapshot};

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
    let pool = cluster.pools.get(server.labels.get(keys::POOL)?)?;
    let provider_id = &cluster.nodes.get(name)?.provider_id;
    let is_this_server = keys::cloud_server(provider_id).is_none_or(|id| id == server.id);
    let is_nameless =
        !cluster.machines.contains_key(name) && !cluster.unreadable.contains_key(&("Machine".into(), name.clone()));
    let is_alive = scene.has_shown_life(name);
    if !(is_this_server && is_nameless && is_alive && pool.metadata.deletion_timestamp.is_none()) {
        return None;
    }
    let member = pool.spec.members.iter().find(|member| is_member(server, member));
    let mut spec = machine_of_running(scene.snapshot, pool, member, server, scene.stamp());
    spec.server.as_mut()?.reclaimed_from = Some(server.labels.get(keys::MACHINE_UID)?.clone());
    Some(spec)
}

pub fn is_member(server: &Server, member: &Member) -> bool {
    server.labels.get(keys::MEMBER) == Some(&member.name)
}

/// For a server that has joined already. With no image, profile hash or cluster version on record, it is never outdated.
pub fn machine_of_running(
    snapshot: &Snapshot,
    pool: &NodePool,
    member: Option<&Member>,
    server: &Server,
    now: Time,
) -> MachineSpec {
    MachineSpec {
        pool: pool.name_any(),
        member: member.map(|member| member.name.clone()),
        server: Some(Purchase {
            server_type: server.server_type.clone(),
            location: server.location.clone(),
            monthly_cost: snapshot.cloud.catalog.price_of(server),
            id: Some(server.id),
            ..Purchase::default()
        }),
        node: template::node_settings(pool, member, &server.server_type, &server.location),
        private_network: server.private_address.clone().map(|address| PrivateNetwork { address: Some(address) }),
        cloud_controller: Some(ControlPlane::of(&snapshot.cluster, &snapshot.settings).cloud_controller),
        joined_at: Some(now),
        ..MachineSpec::default()
    }
}
