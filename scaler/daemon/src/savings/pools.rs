//! The pools that are assumed for workers which have none.

use std::collections::{BTreeMap, HashSet};

use muster_model::{Cluster, Node, TO_BE_DELETED};
use muster_providers::hetzner::{Catalog, ServerType};
use muster_shared::{
    keys,
    resources::{HetznerSettings, Labels, NodePool, NodePoolSpec, NodeSettings, Taint},
    values::Count,
};

/// Kubernetes and Cluster Autoscaler set these for a time.
const PASSING_TAINTS: [&str; 4] =
    ["node.kubernetes.io/", "node.cloudprovider.kubernetes.io/", TO_BE_DELETED, "DeletionCandidateOfClusterAutoscaler"];
/// A server gets these by itself.
const OWN_LABELS: [&str; 8] = [
    keys::HOSTNAME,
    keys::ARCH,
    keys::OS,
    keys::INSTANCE_TYPE,
    keys::REGION,
    keys::ZONE,
    keys::CSI_LOCATION,
    keys::POOL,
];

/// Workers that pods cannot tell apart share a pool. It may buy any type with their architecture and kind of core.
pub struct AssumedPools<'c> {
    catalog: &'c Catalog,
    selected_labels: HashSet<String>,
    taken_names: HashSet<String>,
    pub by_name: BTreeMap<String, NodePool>,
}

impl<'c> AssumedPools<'c> {
    pub fn new(cluster: &Cluster, catalog: &'c Catalog) -> Self {
        Self {
            catalog,
            selected_labels: selected_labels(cluster),
            taken_names: cluster.pools.keys().cloned().collect(),
            by_name: BTreeMap::new(),
        }
    }

    /// Makes room for one more worker, and returns the name of its pool.
    pub fn add(
        &mut self,
        node: &Node,
        group: Option<&String>,
        server_type: &ServerType,
        location: &str,
        has_ipv4: bool,
    ) -> String {
        let mut labels = Labels::clone(&node.labels);
        labels.retain(|key, _| self.selected_labels.contains(key));
        labels.extend(group.map(|group| (keys::NODE_GROUP.into(), group.clone())));
        let mut taints = node.taints.clone();
        taints.retain(|taint: &Taint| !PASSING_TAINTS.iter().any(|start| taint.key.starts_with(start)));
        taints.sort();
        let settings = NodeSettings { labels, taints, ..NodeSettings::default() };
        let is_alike = |other: &&ServerType| {
            other.architecture == server_type.architecture
                && other.has_dedicated_cores() == server_type.has_dedicated_cores()
        };
        let hetzner = HetznerSettings {
            server_types: self.catalog.server_types.iter().filter(is_alike).map(|it| it.name.clone()).collect(),
            public_ipv4: (!has_ipv4).then_some(false),
            ..HetznerSettings::default()
        };
        let takes_it = |spec: &NodePoolSpec| {
            let own = spec.hetzner.clone().map(|own| HetznerSettings { locations: Vec::new(), ..own });
            spec.node == settings && own.as_ref() == Some(&hetzner)
        };
        let known = self.by_name.iter().find(|(_, pool)| takes_it(&pool.spec)).map(|(name, _)| name.clone());
        let name = known.unwrap_or_else(|| self.free_name(group));
        let first = NodePoolSpec { hetzner: Some(hetzner), node: settings, ..NodePoolSpec::default() };
        let spec = &mut self.by_name.entry(name.clone()).or_insert_with(|| NodePool::new(&name, first)).spec;
        // Old servers and their successors run side by side for a while.
        spec.max = Some(Count(spec.max.map_or(10, |max| max.0) + 2));
        if let Some(hetzner) = spec.hetzner.as_mut().filter(|it| !it.locations.iter().any(|own| own == location)) {
            hetzner.locations.push(location.into());
        }
        name
    }

    fn free_name(&mut self, group: Option<&String>) -> String {
        let stem =
            group.filter(|group| keys::is_host_label(group) && group.len() <= 50).map_or("workers", String::as_str);
        let mut names = [stem.to_owned()].into_iter().chain((2..).map(|number| format!("{stem}-{number}")));
        names.find(|name| self.taken_names.insert(name.clone())).unwrap_or_default()
    }
}

/// The keys of the node labels that some pod goes by, and that a pool would have to give.
fn selected_labels(cluster: &Cluster) -> HashSet<String> {
    let mut selected = HashSet::new();
    for needs in cluster.pods.values().chain(cluster.daemons.values()).map(|pod| &pod.needs) {
        let selectors = needs.node.iter().flat_map(|terms| &terms.0).chain(needs.preferences.iter().map(|(_, it)| it));
        selected.extend(selectors.flat_map(|selector| &selector.0).map(|requirement| &requirement.key));
        let terms = needs.affinity.iter().chain(&needs.anti_affinity).chain(needs.spread.iter().map(|it| &it.term));
        selected.extend(terms.map(|term| &term.topology_key));
    }
    let is_own = |key: &str| OWN_LABELS.contains(&key) || keys::BETA_TWINS.iter().any(|(_, beta)| *beta == key);
    selected.into_iter().filter(|key| !is_own(key)).cloned().collect()
}
