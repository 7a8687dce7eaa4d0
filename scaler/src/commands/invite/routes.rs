//! Hetzner's cloud controller leaves a machine tainted if it cannot give it a route. That is better known before joining.

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{Api, Client, api::ListParams};
use muster_shared::{
    cloud_controller::{self, WITHOUT_ROUTES},
    keys,
};

/// Nothing if that cannot be found out, since the invitation is good all the same.
pub async fn warning(client: &Client) -> Option<String> {
    let pods = Api::<Pod>::namespaced(client.clone(), "kube-system").list(&ListParams::default()).await.ok()?;
    let servers = ListParams::default().labels(keys::CONTROL_PLANE);
    let servers = Api::<Node>::all(client.clone()).list(&servers).await.ok()?;
    if !cloud_controller::routes_are_on(&pods.items, &servers.items) {
        return None;
    }
    Some(format!(
        "Warning: Hetzner's cloud controller makes routes here, and only for cloud servers in its network. Any other \
             machine will join and take no pods. For those, first {WITHOUT_ROUTES}."
    ))
}
