//! Reading the cluster.

mod election;
mod inquiries;
mod watches;

use anyhow::{Context, Result};
pub use election::Election;
pub use inquiries::Inquiries;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject},
};
use muster_shared::resources::Machine;
use serde::de::DeserializeOwned;
use serde_json::Value;
pub use watches::Watches;

/// Tells this cluster from every other, whatever their names.
pub async fn uid(client: &Client) -> Result<String> {
    let namespace = Api::<Namespace>::all(client.clone()).get("kube-system").await;
    let namespace =
        namespace.context("cannot read the namespace kube-system: check the API server, and Muster's RBAC")?;
    namespace.metadata.uid.context("the namespace kube-system has no UID")
}

/// What k3s serves at `/cacerts`, and so what a ticket pins.
pub async fn ca_bundle(client: &Client) -> Result<Vec<u8>> {
    let map = Api::<ConfigMap>::namespaced(client.clone(), "kube-system").get("kube-root-ca.crt").await;
    let map = map.context("cannot read the ConfigMap kube-system/kube-root-ca.crt: check Muster's RBAC")?;
    let bundle = map.data.and_then(|mut data| data.remove("ca.crt"));
    bundle.map(String::into_bytes).context("the ConfigMap kube-system/kube-root-ca.crt has no ca.crt")
}

/// Machines as plain JSON, since a ticket's holder can write a status that fits none of our types.
pub fn loose_machines(client: &Client) -> Api<DynamicObject> {
    Api::all_with(client.clone(), &ApiResource::erase::<Machine>(&()))
}

/// Reads one of Muster's own objects. A status that cannot be read is dropped: a machine writes its own,
/// and must not be able to hide its spec by that.
pub fn parse_own<K: DeserializeOwned>(mut json: Value) -> Result<K, serde_path_to_error::Error<serde_json::Error>> {
    serde_path_to_error::deserialize(&json).or_else(|_| {
        json.as_object_mut().map(|fields| fields.remove("status"));
        serde_path_to_error::deserialize(&json)
    })
}
