//! The addresses at which the cluster's Services are published.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Node, Service};
use kube::{Api, Client, ResourceExt, api::ListParams};

/// By `namespace/name`. Services without an address are left out.
#[derive(Debug, PartialEq)]
pub struct Published(BTreeMap<String, BTreeSet<String>>);

#[derive(Debug, Default, PartialEq)]
pub struct Changes {
    pub harmful: Vec<String>,
    /// How many Services gained the new node's address, and kept their others.
    pub extended: usize,
}

impl Published {
    pub async fn read(client: &Client) -> Result<Self> {
        let services = Api::<Service>::all(client.clone()).list(&ListParams::default()).await;
        let mut published = BTreeMap::new();
        for service in services.context("cannot list Services")? {
            let name = format!("{}/{}", service.namespace().unwrap_or_default(), service.name_any());
            let ingress = service.status.and_then(|status| status.load_balancer?.ingress).unwrap_or_default();
            let addresses: BTreeSet<_> = ingress.into_iter().filter_map(|entry| entry.ip.or(entry.hostname)).collect();
            if !addresses.is_empty() {
                published.insert(name, addresses);
            }
        }
        Ok(Self(published))
    }

    pub fn compare(&self, now: &Self, node: &Node) -> Changes {
        let listed = node.status.iter().flat_map(|status| status.addresses.iter().flatten());
        let of_node: BTreeSet<_> = listed.map(|address| address.address.clone()).collect();
        let (mut changes, none) = (Changes::default(), BTreeSet::new());
        for (service, before) in &self.0 {
            let after = now.0.get(service).unwrap_or(&none);
            if !before.is_subset(after) {
                let [before, after] = [before, after].map(|set| Vec::from_iter(set.iter().cloned()).join(", "));
                changes
                    .harmful
                    .push(format!("the addresses of Service {service} changed from [{before}] to [{after}]"));
            } else if !after.is_disjoint(&of_node) {
                changes.extended += 1;
            }
        }
        changes
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_address_that_is_lost_is_harm_and_one_more_node_is_not() {
        let node = json!({"status": {"addresses": [{"type": "InternalIP", "address": "10.0.0.3"}]}});
        let node = serde_json::from_value(node).unwrap();
        let at =
            |addresses: &[&str]| Published([("a/b".into(), addresses.iter().map(|&it| it.into()).collect())].into());
        let compare = |after: &[&str]| at(&["10.0.0.2"]).compare(&at(after), &node);
        assert_eq!(compare(&["10.0.0.2"]), Changes::default());
        assert_eq!(compare(&["10.0.0.2", "10.0.0.3"]), Changes { harmful: Vec::new(), extended: 1 });
        assert_eq!(
            compare(&["10.0.0.3"]).harmful,
            ["the addresses of Service a/b changed from [10.0.0.2] to [10.0.0.3]"]
        );
    }
}
