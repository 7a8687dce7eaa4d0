//! Gives every worker in a copy of the cluster a Machine.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use muster_model::{Cluster, KeepReason, Node, Power, Price, Why, node_settings};
use muster_providers::hetzner::{Catalog, Server, ServerType, registration_labels};
use muster_shared::{
    keys,
    resources::{Machine, MachineSpec, NodePool, Purchase},
    values::Money,
};

use super::pools::AssumedPools;

const SERVER_ROLES: [&str; 3] = [keys::CONTROL_PLANE, "node-role.kubernetes.io/master", "node-role.kubernetes.io/etcd"];

#[derive(Default)]
pub struct Adoption {
    /// Every worker that has a price, by name.
    pub workers: BTreeMap<String, Purchase>,
    /// Those of them that Muster would not take.
    pub left_alone: BTreeMap<String, Why<KeepReason>>,
    pub unpriced: Vec<String>,
    pub assumed_pools: Vec<NodePool>,
}

/// `servers` are all in the project. Without them, the Nodes' labels say what the workers are.
pub fn adopt_all(cluster: &mut Cluster, catalog: &Catalog, servers: &[Server], now: Timestamp) -> Adoption {
    let mut adoption = Adoption::default();
    let mut assumed = AssumedPools::new(cluster, catalog);
    for (name, node) in cluster.nodes.clone() {
        if let Some(machine) = cluster.machine_of_node(&name) {
            // The estimate is of Hetzner's servers.
            if machine.in_cluster_api().is_some() {
                adoption.unpriced.push(name);
                continue;
            }
            adoption.workers.extend(machine.spec.server.clone().map(|purchase| (name, purchase)));
            continue;
        }
        if SERVER_ROLES.iter().any(|role| node.labels.contains_key(*role)) {
            continue;
        }
        let id = keys::cloud_server(&node.provider_id);
        let server = servers.iter().find(|server| id.map_or(server.name == name, |id| server.id == id));
        let Some((server_type, purchase)) = identify(&node, server, catalog) else {
            adoption.unpriced.push(name);
            continue;
        };
        adoption.workers.insert(name.clone(), purchase.clone());
        let group = server.map_or(&*node.labels, |server| &server.labels).get(keys::NODE_GROUP);
        let own_pool = group.and_then(|group| pool_of_group(&cluster.pools, group));
        if let Some(why) = server.and_then(protection).or_else(|| lack_of_room(cluster, own_pool?, &purchase)) {
            adoption.left_alone.insert(name, why);
            continue;
        }
        let pool = match own_pool {
            Some((_, pool)) => pool,
            None => {
                let has_ipv4 = server.is_none_or(|server| server.public_ipv4);
                let pool = assumed.add(&node, group, server_type, &purchase.location, has_ipv4);
                &assumed.by_name[&pool]
            }
        };
        let machine = machine(&name, pool, purchase, now);
        cluster.machines.insert(name, machine);
    }
    cluster.machines.retain(|_, machine| machine.in_cluster_api().is_none());
    adoption.assumed_pools = assumed.by_name.values().cloned().collect();
    cluster.pools.extend(assumed.by_name);
    adoption
}

/// The pool that is named after one of Cluster Autoscaler's node groups, or was imported from it.
pub fn pool_of_group<'c>(pools: &'c BTreeMap<String, NodePool>, group: &str) -> Option<(&'c String, &'c NodePool)> {
    let was_imported = |pool: &NodePool| pool.spec.node.labels.get(keys::NODE_GROUP).is_some_and(|own| own == group);
    pools.get_key_value(group).or_else(|| pools.iter().find(|(_, pool)| was_imported(pool)))
}

fn identify<'c>(node: &Node, server: Option<&Server>, catalog: &'c Catalog) -> Option<(&'c ServerType, Purchase)> {
    let (type_name, location, has_ipv4) = match server {
        Some(server) => (&server.server_type, &server.location, server.public_ipv4),
        None => (node.labels.get(keys::INSTANCE_TYPE)?, node.labels.get(keys::REGION)?, true),
    };
    let server_type = catalog.server_type(type_name)?;
    let purchase = Purchase {
        server_type: server_type.name.clone(),
        location: location.clone(),
        monthly_cost: catalog.monthly_price(server_type, location, has_ipv4)?,
        hourly_cost: catalog.hourly_price(server_type, location, has_ipv4),
        cost_is_assumed: Some(false),
        ..Purchase::default()
    };
    Some((server_type, purchase))
}

fn protection(server: &Server) -> Option<Why<KeepReason>> {
    if server.delete_protected {
        return Some(KeepReason::Protected.because("its server has delete protection at Hetzner"));
    }
    (server.power == Power::Off)
        .then(|| KeepReason::PoweredOff.because("somebody powered it off; it is billed all the same"))
}

fn lack_of_room(cluster: &Cluster, (name, pool): (&String, &NodePool), purchase: &Purchase) -> Option<Why<KeepReason>> {
    let own: Vec<_> = cluster.machines.values().filter(|machine| machine.spec.pool == *name).collect();
    let cost: Money =
        own.iter().filter_map(|it| it.spec.server.as_ref()).chain([purchase]).map(|it| it.monthly_cost).sum();
    let is_full =
        pool.spec.max.is_none_or(|max| own.len() >= max.get()) || pool.spec.monthly_budget.is_some_and(|it| cost > it);
    is_full.then(|| {
        KeepReason::NotOurs.because(format!("pool {name} has no room to adopt it: raise max or monthlyBudget"))
    })
}

fn machine(name: &str, pool: &NodePool, purchase: Purchase, now: Timestamp) -> Machine {
    let spec = MachineSpec {
        pool: pool.metadata.name.clone().unwrap_or_default(),
        node: node_settings(pool, None, &registration_labels(&purchase.server_type, &purchase.location)),
        server: Some(purchase),
        joined_at: Some(Time(now)),
        ready_at: Some(Time(now)),
        ..MachineSpec::default()
    };
    Machine::new(name, spec)
}

pub fn price(purchase: &Purchase) -> Price {
    Price::new(purchase.hourly_cost, purchase.monthly_cost)
}
