//! Reading the cluster.

mod api_server;
mod changes;
mod custom_resources;
mod election;
mod last_outage;
mod retries;
mod timeouts;
mod trimmed;
mod watches;

use anyhow::{Context, Result};
pub use api_server::ApiServerReader;
pub use changes::News;
pub use custom_resources::{is_refusal, loose_machines, parse_own, put};
pub use election::{Election, LEASE_DURATION, LEASE_NAME, RENEW_INTERVAL, holder};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube::{Api, Client};
pub use last_outage::{LastOutage, outage_in};
pub use retries::with_retried_reads;
pub use timeouts::with_timeouts;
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
