//! What deserves a look in a pool that can buy all the same.

use std::collections::BTreeMap;

use muster_model::{Cluster, Offer, PoolWarning, Power, Snapshot, Why, counted, day};
use muster_shared::{
    keys,
    values::{Money, NameOrId},
};

use super::pool::Pool;
use crate::hetzner::{
    api::Server,
    defaults::Defaults,
    project::{Owner, Project},
};

/// Each sentence ends with the next step, after a colon.
pub fn of_pool<'o>(pool: &Pool, offers: impl Iterator<Item = &'o Offer>) -> Vec<Why<PoolWarning>> {
    let Some(project) = pool.project() else { return Vec::new() };
    let settings = &pool.settings;
    let mut warnings = Vec::new();
    if (settings.public_ipv4 || settings.public_ipv6) && names_none(settings.firewalls) {
        warnings.push(PoolWarning::NoFirewall.because(
            "its servers are ordered with a public address and no firewall, so the kubelet's and the pod \
             network's ports face the internet: set hetzner.firewalls, or the scaler's --firewalls",
        ));
    }
    if names_none(settings.ssh_keys) {
        warnings.push(PoolWarning::NoSshKey.because(
            "its servers are ordered with no SSH key, so Hetzner gives each a root password: \
             set hetzner.sshKeys, or the scaler's --ssh-keys",
        ));
    }
    let types = offers.filter_map(|offer| pool.state.catalog.server_type(&offer.template.server_type));
    let ends = types.filter_map(|server_type| settings.image_in(project, server_type.architecture)?.retires_at);
    if let Some(end) = ends.min().filter(|end| !pool.snapshot.has_passed(*end)) {
        warnings.push(PoolWarning::ImageDeprecated.because(format!(
            "the image {} is deprecated, and cannot be ordered after {}: \
             set hetzner.image, or the scaler's --image, to a newer one",
            settings.image,
            day(end)
        )));
    }
    warnings
}

fn names_none(names: &[NameOrId]) -> bool {
    names.iter().all(|name| name.0.is_empty())
}

/// A pool's firewalls reach only the servers that are ordered after they were named.
pub fn lacks_its_pools_firewall(defaults: &Defaults, cluster: &Cluster, server: &Server) -> bool {
    // The firewalls of a server that is being made may not be applied yet.
    if !server.lacks_firewall || server.power != Power::On {
        return false;
    }
    let pool = server.labels.get(keys::POOL).and_then(|name| cluster.pools.get(name));
    let hetzner = pool.and_then(|pool| pool.spec.hetzner.as_ref());
    hetzner.is_some_and(|hetzner| !names_none(defaults.fill_in(hetzner).firewalls))
}

/// By pool, for those that name a firewall and have a server without one.
pub fn of_servers_without_firewall<'p>(
    defaults: &Defaults,
    cluster: &Cluster,
    project: &'p Project,
) -> BTreeMap<&'p String, Why<PoolWarning>> {
    let mut by_pool = BTreeMap::<_, Vec<_>>::new();
    for server in project.own_servers().filter(|server| lacks_its_pools_firewall(defaults, cluster, server)) {
        if let Some(pool) = server.labels.get(keys::POOL) {
            by_pool.entry(pool).or_default().push(server);
        }
    }
    let mut warnings = BTreeMap::new();
    for (pool, servers) in by_pool {
        let Some(first) = servers.iter().map(|server| &server.name).min() else { continue };
        let detail = format!(
            "it has {} with a public address and no firewall, since hetzner.firewalls applies only to new servers: \
             `hcloud firewall apply-to-resource FIREWALL --type server --server {first}`",
            counted(servers.len(), "server"),
        );
        warnings.insert(pool, PoolWarning::NoFirewall.because(detail));
    }
    warnings
}

/// By pool, for those with a server that this very cluster has bought under another name.
pub fn of_other_cluster_names(project: &Project) -> BTreeMap<&String, Why<PoolWarning>> {
    let Owner { cluster_name, cluster_uid } = &project.owner;
    let mut warnings = BTreeMap::new();
    for Server { labels, .. } in project.servers.values() {
        if let Some(name) = labels.get(keys::CLUSTER).filter(|name| *name != cluster_name)
            && labels.get(keys::CLUSTER_UID) == Some(cluster_uid)
            && let Some(pool) = labels.get(keys::POOL)
        {
            let detail = format!(
                "it has servers that were bought for the cluster {name}, which a scaler for {cluster_name} neither repairs \
                 nor deletes: unless this is a copy of that cluster, set the chart's clusterName (--cluster-name) back"
            );
            warnings.insert(pool, PoolWarning::OtherClusterName.because(detail));
        }
    }
    warnings
}

/// By pool, for those under a budget. A server has no price if it was adopted after Hetzner had withdrawn its type.
pub fn of_unknown_costs<'s>(snapshot: &Snapshot<'s>) -> BTreeMap<&'s String, Why<PoolWarning>> {
    let mut warnings = BTreeMap::new();
    for (name, machine) in &snapshot.cluster.machines {
        let is_free = machine.spec.server.as_ref().is_some_and(|it| it.monthly_cost == Money::ZERO);
        let own_budget = || snapshot.cluster.pools.get(&machine.spec.pool)?.spec.monthly_budget;
        if is_free
            && machine.in_cluster_api().is_none()
            && snapshot.settings.monthly_budget.or_else(own_budget).is_some()
        {
            warnings.entry(&machine.spec.pool).or_insert_with(|| {
                PoolWarning::UnknownCost.because(format!(
                    "the price of {name} is not known, so the budget does not count it: \
                     raise the budget first, since servers above it are removed, and then set spec.server.monthlyCost \
                     on each Machine where it is 0"
                ))
            });
        }
    }
    warnings
}
