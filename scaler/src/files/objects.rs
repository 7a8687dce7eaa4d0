//! The objects that matter to a plan, by kind and then by `namespace/name`. Pods are too many to be among them.

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use k8s_openapi::api::{
    apps::v1 as apps, batch::v1 as batch, coordination::v1 as coordination, core::v1 as core, node::v1 as node,
    policy::v1 as policy, scheduling::v1 as scheduling, storage::v1 as storage,
};
use kube::{Resource, api::ObjectMeta};
use muster_model::{Cluster, Table};
use muster_providers::cluster_api;
use muster_shared::resources::{History, Machine, NodePool, NodeProfile, ScalerReport};

use super::{applying::FilledIn, document::Document, pool_rules, replica_ranges::ReplicaRanges, uncounted, workloads};

/// Each can take 2 KiB. A Deployment has about 30.
const MOST_MAPPINGS: usize = 1_000_000;

#[derive(Default)]
pub struct Objects {
    pub pools: Table<NodePool>,
    pub profiles: Table<NodeProfile>,
    pub machines: Table<Machine>,
    pub nodes: Table<core::Node>,
    pub leases: Table<coordination::Lease>,
    pub namespaces: Table<core::Namespace>,
    pub daemon_sets: Table<apps::DaemonSet>,
    pub deployments: Table<apps::Deployment>,
    pub replica_sets: Table<apps::ReplicaSet>,
    pub replication_controllers: Table<core::ReplicationController>,
    pub stateful_sets: Table<apps::StatefulSet>,
    pub jobs: Table<batch::Job>,
    pub budgets: Table<policy::PodDisruptionBudget>,
    pub claims: Table<core::PersistentVolumeClaim>,
    pub volumes: Table<core::PersistentVolume>,
    pub storage_classes: Table<storage::StorageClass>,
    pub csi_nodes: Table<storage::CSINode>,
    pub attachments: Table<storage::VolumeAttachment>,
    pub priority_classes: Table<scheduling::PriorityClass>,
    pub runtime_classes: Table<node::RuntimeClass>,
    pub limit_ranges: Table<core::LimitRange>,
    pub replica_ranges: ReplicaRanges,
    pub cluster_api: cluster_api::State,
    /// The kinds and names of objects that will make pods, and that are not counted.
    pub uncounted: Vec<String>,
    /// How many mappings all of these have.
    mappings: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    Cluster,
    Namespace,
}

impl Objects {
    /// Skips kinds that do not matter. Of two objects with one name the later wins, as it does when applied.
    pub fn add(&mut self, document: &Document) -> Result<()> {
        self.sort_in(document).with_context(|| document.title())
    }

    fn count_mappings(&mut self, document: &Document) -> Result<()> {
        self.mappings += document.mappings()?;
        ensure!(
            self.mappings <= MOST_MAPPINGS,
            "with it, the objects other than pods have more than {MOST_MAPPINGS} mappings: leave some out, \
             such as ReplicaSets that have no replicas"
        );
        Ok(())
    }

    fn sort_in(&mut self, document: &Document) -> Result<()> {
        macro_rules! kinds {
            ($store:ident, $decode:ident, $scope:expr, $($table:ident $(: $check:expr)?),*) => {$(
                if holds(&self.$table, document) {
                    self.count_mappings(document)?;
                    let _stored = $store(&mut self.$table, document.$decode()?, $scope)?;
                    $($check(_stored)?;)?
                    return Ok(());
                }
            )*};
        }
        kinds!(apply, decode_strictly, Scope::Cluster, pools: pool_rules::check);
        kinds!(apply, decode, Scope::Namespace, claims, jobs: workloads::check);
        kinds!(store, decode_strictly, Scope::Cluster, profiles, machines);
        kinds!(store, decode, Scope::Cluster, nodes, namespaces, volumes, storage_classes, csi_nodes, attachments);
        kinds!(store, decode, Scope::Cluster, priority_classes, runtime_classes);
        kinds!(store, decode, Scope::Namespace, leases, daemon_sets, budgets, limit_ranges);
        kinds!(store, decode, Scope::Namespace, deployments: workloads::check, replica_sets: workloads::check);
        kinds!(store, decode, Scope::Namespace, stateful_sets: workloads::check, replication_controllers: workloads::check);
        if document.group().ends_with(cluster_api::keys::GROUP) {
            self.count_mappings(document)?;
            return document.add_to(&mut self.cluster_api);
        }
        let is_record = document.is::<ScalerReport>() || document.is::<History>();
        if document.group() == NodePool::group(&()) && !is_record {
            bail!("kind: write NodePool, NodeProfile or Machine");
        }
        self.replica_ranges.note(document);
        if uncounted::makes_pods(document) {
            self.uncounted.push(document.title());
        }
        Ok(())
    }

    pub fn add_to(mut self, cluster: &mut Cluster, now: Timestamp) {
        self.leases.retain(|key, _| key.starts_with("kube-node-lease/"));
        macro_rules! apply {
            ($($table:ident),*) => { $(for object in self.$table.into_values() { cluster.apply(object, now); })* };
        }
        apply!(pools, profiles, machines, nodes, leases, namespaces, daemon_sets, replica_sets, jobs, budgets);
        apply!(deployments, claims, volumes, storage_classes, csi_nodes, attachments);
    }
}

fn holds<K: Resource<DynamicType = ()>>(_: &Table<K>, document: &Document) -> bool {
    document.is::<K>()
}

fn store<K: Resource>(table: &mut Table<K>, mut object: K, scope: Scope) -> Result<&K> {
    let key = complete_name(object.meta_mut(), scope, table.len())?;
    Ok(table.entry(key).insert_entry(object).into_mut())
}

/// An object with a UID is from a dump, and whole.
fn apply<K: Resource + FilledIn>(table: &mut Table<K>, mut object: K, scope: Scope) -> Result<&K> {
    let key = complete_name(object.meta_mut(), scope, table.len())?;
    if let Some(stored) = table.remove(&key).filter(|_| object.meta().uid.is_none()) {
        object.keep_from(stored);
    }
    store(table, object, scope)
}

/// Fills in what the API server would, and returns the object's key. `unique` ends a name that is generated.
pub fn complete_name(metadata: &mut ObjectMeta, scope: Scope, unique: usize) -> Result<String> {
    let generated = || Some(format!("{}{unique}", metadata.generate_name.as_ref()?));
    let name =
        metadata.name.clone().filter(|name| !name.is_empty()).or_else(generated).context("metadata.name is missing")?;
    let namespace = metadata.namespace.take().filter(|namespace| !namespace.is_empty());
    if scope == Scope::Namespace {
        metadata.namespace = Some(namespace.unwrap_or("default".into()));
    }
    for (field, text) in [("name", Some(&name)), ("namespace", metadata.namespace.as_ref())] {
        let is_plain = |text: &String| text.len() <= 253 && text.chars().all(|c| c.is_ascii_graphic() && c != '/');
        ensure!(text.is_none_or(is_plain), "metadata.{field}: use up to 253 lower-case letters, digits, '-' and '.'");
    }
    let key = metadata.namespace.as_ref().map_or_else(|| name.clone(), |namespace| format!("{namespace}/{name}"));
    metadata.name = Some(name);
    Ok(key)
}
