//! Two facts that are not worth a watch, and are asked for when they matter.

use std::collections::HashSet;

use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{Api, Client, CustomResourceExt};
use muster_model::{ApiServer, Cluster, ControlPlane, Settings, is_older};
use muster_shared::resources::{Machine, NodePool};

pub struct ApiServerReader {
    client: Client,
    answers: ApiServer,
    /// The UIDs of objects whose deletion has been looked into.
    deletions: HashSet<Option<String>>,
    version_asked_at: Option<Timestamp>,
}

impl ApiServerReader {
    pub fn new(client: Client) -> Self {
        Self { client, answers: ApiServer::default(), deletions: HashSet::new(), version_asked_at: None }
    }

    pub fn answers(&self) -> &ApiServer {
        &self.answers
    }

    pub async fn ask(&mut self, cluster: &Cluster, settings: &Settings, now: Timestamp) -> Result<()> {
        self.ask_whether_uninstalling(cluster).await?;
        self.ask_for_version(cluster, settings, now).await;
        Ok(())
    }

    pub async fn ask_for_version(&mut self, cluster: &Cluster, settings: &Settings, now: Timestamp) {
        let Some(current) = ControlPlane::of(cluster, settings).version else { return };
        let is_unconfirmed = self.answers.version.as_ref().is_none_or(|known| is_older(known, &current));
        let is_due = self.version_asked_at.is_none_or(|at| settings.list_interval.after(at) <= now);
        let mut versions = cluster.machines.values().filter_map(|machine| machine.spec.cluster_version.as_ref());
        if is_unconfirmed && is_due && versions.any(|version| is_older(version, &current)) {
            self.version_asked_at = Some(now);
            // Without an answer no machine counts as outdated, which is safe.
            self.answers.version = self.client.apiserver_version().await.ok().map(|info| info.git_version);
        }
    }

    /// A CRD is marked for deletion before its objects are, so asking after each deletion cannot miss it.
    async fn ask_whether_uninstalling(&mut self, cluster: &Cluster) -> Result<()> {
        let machines = cluster.machines.values().map(|machine| &machine.metadata);
        let pools = cluster.pools.values().map(|pool| &pool.metadata);
        let deleted = machines.chain(pools).filter(|object| object.deletion_timestamp.is_some());
        let deletions: HashSet<_> = deleted.map(|object| object.uid.clone()).collect();
        if deletions.is_empty() {
            self.answers.uninstalling = false;
        } else if !deletions.is_subset(&self.deletions) {
            let definitions = Api::<CustomResourceDefinition>::all(self.client.clone());
            for name in [Machine::crd_name(), NodePool::crd_name()] {
                let found =
                    definitions.get_metadata_opt(name).await.with_context(|| format!("cannot read the CRD {name}"))?;
                self.answers.uninstalling |=
                    found.is_none_or(|definition| definition.metadata.deletion_timestamp.is_some());
            }
        }
        self.deletions = deletions;
        Ok(())
    }
}
