//! Runs the stand-in for Cluster API's controllers against the API server.

use std::time::Duration;

use anyhow::Result;
use muster_cluster_api::manifest::Version;
use muster_cluster_api::{MACHINES, Objects, READ, Write};
use reqwest::Method;
use serde_json::json;

use super::definitions;
use crate::Lab;
use crate::api::Api;
use crate::process::Task;

const PAUSE: Duration = Duration::from_millis(300);

struct Clusters {
    management: Api,
    workload: Api,
}

impl Clusters {
    fn with(&self, resource: &str) -> &Api {
        if ["nodes", "pods"].contains(&resource) { &self.workload } else { &self.management }
    }
}

pub async fn start(management: &Lab, workload: Api, version: Version) -> Result<Task> {
    definitions::install(management, definitions::of_stand_in(version)).await?;
    let clusters = Clusters { management: management.cluster.admin.clone(), workload };
    Ok(Task::spawn(async move {
        for round in 0x100.. {
            let _ = reconcile(&clusters, round).await;
            tokio::time::sleep(PAUSE).await;
        }
    }))
}

/// It lists afresh, since it has no other way not to make a Machine twice.
async fn reconcile(clusters: &Clusters, round: u64) -> Result<()> {
    let mut listed = READ.map(|_| Vec::new());
    for (objects, resource) in listed.iter_mut().zip(READ) {
        *objects = clusters.with(resource).list(resource).await?;
    }
    let objects = Objects::new(listed.each_ref().map(|objects| objects.iter().collect()));
    for write in muster_cluster_api::reconcile(&objects, round) {
        // What is refused is tried again in the next round.
        let _ = send(clusters, write).await;
    }
    Ok(())
}

async fn send(clusters: &Clusters, write: Write) -> Result<()> {
    match write {
        Write::Create(resource, object) => clusters.with(resource).create(&object).await.map(drop),
        Write::Patch(resource, key, patch) => clusters.with(resource).patch(resource, &key, &patch).await.map(drop),
        Write::Status(resource, key, status) => clusters
            .with(resource)
            .patch(&format!("{resource}/status"), &key, &json!({"status": status}))
            .await
            .map(drop),
        Write::Delete(resource, key) => clusters.with(resource).delete(resource, &key).await.map(drop),
        Write::Shrink(key) => clusters.management.delete(MACHINES, &key).await.map(drop),
        Write::Evict(key) => {
            let (namespace, name) = key.split_once('/').unwrap_or_default();
            let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
            let path = format!("/api/v1/namespaces/{namespace}/pods/{name}/eviction");
            clusters.workload.call(Method::POST, &path, Some(&eviction)).await.map(drop)
        }
    }
}
