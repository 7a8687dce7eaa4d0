//! Two facts that are not worth a watch, and are asked for when they matter.

use std::collections::HashSet;

use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{Api, Client, CustomResourceExt};
use muster_shared::resources::{Machine, NodePool};

use crate::snapshot::{Cluster, ControlPlane, Snapshot, is_older};

pub struct Inquiries {
    client: Client,
    /// The UIDs of objects whose deletion has been looked into.
    deletions: HashSet<Option<String>>,
    version_asked_at: Option<Timestamp>,
}

impl Inquiries {
    pub fn new(client: Client) -> Self {
        Self { client, deletions: HashSet::new(), version_asked_at: None }
    }

    pub async fn ask(&mut self, snapshot: &mut Snapshot, now: Timestamp) -> Result<()> {
        self.whether_uninstalling(&mut snapshot.cluster).await?;
        self.confirm_version(snapshot, now).await;
        Ok(())
    }

    pub async fn confirm_version(&mut self, snapshot: &mut Snapshot, now: Timestamp) {
        let Some(current) = ControlPlane::of(&snapshot.cluster, &snapshot.settings).version else { return };
        let mut versions =
            snapshot.cluster.machines.values().filter_map(|machine| machine.spec.cluster_version.as_ref());
        let is_unconfirmed = snapshot.cluster.api_version.as_ref().is_none_or(|known| is_older(known, &current));
        let is_due = self.version_asked_at.is_none_or(|at| snapshot.settings.list_interval.after(at) <= now);
        if is_unconfirmed && is_due && versions.any(|version| is_older(version, &current)) {
            self.version_asked_at = Some(now);
            // Without an answer no machine counts as outdated, which is safe.
            snapshot.cluster.api_version = self.client.apiserver_version().await.ok().map(|info| info.git_version);
        }
    }

    /// A CRD is marked for deletion before its objects are, so asking after each deletion cannot miss it.
    async fn whether_uninstalling(&mut self, cluster: &mut Cluster) -> Result<()> {
        let objects = cluster
            .machines
            .values()
            .map(|machine| &machine.metadata)
            .chain(cluster.pools.values().map(|pool| &pool.metadata));
        let deletions: HashSet<_> =
            objects.filter(|object| object.deletion_timestamp.is_some()).map(|object| object.uid.clone()).collect();
        if deletions.is_empty() {
            cluster.uninstalling = false;
        } else if !deletions.is_subset(&self.deletions) {
            let definitions = Api::<CustomResourceDefinition>::all(self.client.clone());
            for name in [Machine::crd_name(), NodePool::crd_name()] {
                let found =
                    definitions.get_metadata_opt(name).await.with_context(|| format!("cannot read the CRD {name}"))?;
                cluster.uninstalling |= found.is_none_or(|definition| definition.metadata.deletion_timestamp.is_some());
            }
        }
        self.deletions = deletions;
        Ok(())
    }
}
