//! The route controller of Hetzner's cloud controller. A Node that gets no route is marked `NetworkUnavailable`,
//! which the real node controller turns into a taint.

use std::net::Ipv4Addr;

use anyhow::Result;
use serde_json::{Value, json};

use super::{addresses, repeat};
use crate::api::{Api, Watch};
use crate::cluster::HetznerSettings;
use crate::hetzner::{Hetzner, Route};
use crate::json::{Json, now};

pub async fn run(admin: Api, hetzner: Hetzner, network: u64) {
    let (nodes, deployments) = (Watch::start(&admin, "nodes"), HetznerSettings::watch(&admin));
    repeat(async move || {
        // Routes and conditions stay as they are when it is turned off.
        if !HetznerSettings::of(&deployments).makes_routes {
            return Ok(());
        }
        let mut wanted = Vec::new();
        for node in nodes.objects() {
            let Ok(destination) = node["spec"]["podCIDR"].text().parse() else { continue };
            let route = gateway(&hetzner, network, &node).map(|gateway| Route { destination, gateway });
            let is_routed = route.is_some_and(|route| {
                hetzner.with(|project| {
                    project.routes(network).contains(&route) || project.add_route(network, route).is_ok()
                })
            });
            wanted.extend(route);
            // A network carries no IPv6, and a node counts as routed only once all of its ranges are.
            let has_ipv6 = node["spec"]["podCIDRs"].items().iter().any(|range| range.text().contains(':'));
            report(&admin, &node, is_routed && !has_ipv6).await?;
        }
        hetzner.with(|project| {
            let stale = project.routes(network).into_iter().filter(|route| !wanted.contains(route));
            for route in stale.filter(|route| route.destination.prefix_len() > 0) {
                let _ = project.delete_route(network, route);
            }
        });
        Ok(())
    })
    .await;
}

/// It takes a cloud server that is attached to the network, and whose address there is its Node's InternalIP.
fn gateway(hetzner: &Hetzner, network: u64, node: &Value) -> Option<Ipv4Addr> {
    let server = match node["spec"]["providerID"].as_str() {
        Some(provider_id) => hetzner.server_by_id(provider_id.strip_prefix("hcloud://")?.parse().ok()?)?,
        None => hetzner.server(node.name())?,
    };
    let ip = server.networks.iter().find(|attachment| attachment.network == network)?.ip;
    addresses(node, "InternalIP").contains(&ip.to_string().as_str()).then_some(ip)
}

async fn report(admin: &Api, node: &Value, is_routed: bool) -> Result<()> {
    let (status, reason) = if is_routed { ("False", "RouteCreated") } else { ("True", "NoRouteCreated") };
    let is_known = |it: &Value| it["type"] == "NetworkUnavailable" && it["status"] == status;
    if !node["status"]["conditions"].items().iter().any(is_known) {
        let condition =
            json!({"type": "NetworkUnavailable", "status": status, "reason": reason, "lastTransitionTime": now()});
        admin.merge_status("nodes", node.name(), json!({"conditions": [condition]})).await?;
    }
    Ok(())
}
