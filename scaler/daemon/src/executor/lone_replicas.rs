//! Takes a pod from its ReplicaSet, and gives it back. The lifecycle's `lone_replicas` says why.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use muster_model::NamedPod;
use muster_shared::{errors::ignore_not_found, keys};
use serde_json::json;

#[derive(Clone, Copy)]
pub enum Ownership {
    Released,
    Restored,
}

/// The label and the annotation change in one write, so the pod is never without both.
pub async fn relabel(client: &Client, NamedPod { name: key, pod }: NamedPod<'_>, ownership: Ownership) -> Result<()> {
    let replica_set = pod.workload.rsplit('/').next();
    let (hash, released_from, what) = match ownership {
        Ownership::Released => (None, replica_set, "from"),
        Ownership::Restored => (pod.workload.rsplit('-').next(), None, "back to"),
    };
    let metadata = json!({"labels": {keys::TEMPLATE_HASH: hash}, "annotations": {keys::RELEASED_FROM: released_from}});
    let pods = Api::<Pod>::namespaced(client.clone(), &pod.namespace);
    let name = key.rsplit('/').next().unwrap_or_default();
    let outcome =
        pods.patch_metadata(name, &PatchParams::default(), &Patch::Merge(json!({"metadata": metadata}))).await;
    ignore_not_found(outcome).with_context(|| format!("cannot take {key} {what} its ReplicaSet"))
}
