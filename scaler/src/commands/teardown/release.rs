//! Does in the cluster what a scaler would have done once the servers were gone, so that nothing waits for one.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1 as core;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, ListParams, Patch, PatchParams, Preconditions},
};
use muster_model::Node;
use muster_providers::hetzner::Hetzner;
use muster_shared::{
    errors::ignore_not_found,
    keys,
    resources::{Machine, NodePool},
};
use serde_json::json;

use crate::commands::console;

/// The objects that would wait for a scaler.
pub struct Leftovers {
    client: Client,
    machines: Vec<DynamicObject>,
    pools: Vec<DynamicObject>,
}

impl Leftovers {
    pub async fn read(client: &Client) -> Result<Self> {
        let mut leftovers = Self {
            client: client.clone(),
            machines: list::<Machine>(client).await?,
            pools: list::<NodePool>(client).await?,
        };
        leftovers.machines.retain(|machine| is_held(machine) || is_bought(machine));
        leftovers.pools.retain(is_held);
        Ok(leftovers)
    }

    pub fn is_empty(&self) -> bool {
        self.machines.is_empty() && self.pools.is_empty()
    }

    /// `deleted` are the servers that have just been deleted. Returns how many Machines have to stay.
    pub async fn release(&self, hetzner: &impl Hetzner, deleted: &BTreeSet<i64>) -> Result<usize> {
        let (machines, nodes) = (api::<Machine>(&self.client), Api::<core::Node>::all(self.client.clone()));
        for machine in &self.machines {
            ensure_right_project(hetzner, &nodes, machine, deleted).await?;
        }
        let mut pools_with_servers = Vec::new();
        for machine in &self.machines {
            let name = machine.name_any();
            if !is_bought(machine) {
                let_go(&machines, machine).await?;
                continue;
            }
            let id = machine.data["spec"]["server"]["id"].as_i64();
            let node = nodes.get_opt(&name).await?.as_ref().map(Node::new);
            let node =
                node.filter(|node| keys::cloud_server(&node.provider_id).is_none_or(|claimed| Some(claimed) == id));
            if let Some(id) = id.filter(|id| !deleted.contains(id))
                && hetzner.server(id).await?.is_some()
            {
                console::warn(&format!("Machine {name} and its pool stay, since its server still exists"));
                pools_with_servers.push(&machine.data["spec"]["pool"]);
                continue;
            }
            if let Some(node) = node.filter(|_| id.is_some()) {
                ignore_not_found(nodes.delete(&name, &only(Some(node.uid))).await)
                    .with_context(|| format!("cannot delete Node {name}"))?;
            }
            let_go(&machines, machine).await?;
            ignore_not_found(machines.delete(&name, &only(machine.uid())).await)
                .with_context(|| format!("cannot delete Machine {name}"))?;
            console::print(&format!("Deleted Machine {name}"))?;
        }
        for pool in self.pools.iter().filter(|pool| pools_with_servers.iter().all(|name| **name != pool.name_any())) {
            let_go(&api::<NodePool>(&self.client), pool).await?;
            let state = if pool.metadata.deletion_timestamp.is_some() { "is deleted" } else { "can now be deleted" };
            console::print(&format!("Pool {} {state}", pool.name_any()))?;
        }
        Ok(pools_with_servers.len())
    }
}

/// A token for another project finds no server, as if all were gone. One Node that is still Ready gives that away.
async fn ensure_right_project(
    hetzner: &impl Hetzner,
    nodes: &Api<core::Node>,
    machine: &DynamicObject,
    deleted: &BTreeSet<i64>,
) -> Result<()> {
    let (name, id) = (machine.name_any(), machine.data["spec"]["server"]["id"].as_i64());
    let Some(id) = id.filter(|id| !deleted.contains(id)) else { return Ok(()) };
    let is_ready = nodes.get_opt(&name).await?.is_some_and(|node| Node::new(&node).ready);
    ensure!(
        !is_ready || hetzner.server(id).await?.is_some(),
        "every Machine and pool stays, since Node {name} is Ready although this project has no such server: \
         check the token, or run this again in a minute"
    );
    Ok(())
}

fn api<K: kube::Resource<DynamicType = ()>>(client: &Client) -> Api<DynamicObject> {
    Api::all_with(client.clone(), &ApiResource::erase::<K>(&()))
}

/// The CRD may have gone already.
async fn list<K: kube::Resource<DynamicType = ()>>(client: &Client) -> Result<Vec<DynamicObject>> {
    match api::<K>(client).list(&ListParams::default()).await {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(Vec::new()),
        listed => Ok(listed.with_context(|| format!("cannot list {}", K::plural(&())))?.items),
    }
}

fn is_held(object: &DynamicObject) -> bool {
    object.finalizers().iter().any(|finalizer| finalizer == keys::FINALIZER)
}

fn is_bought(machine: &DynamicObject) -> bool {
    let server = &machine.data["spec"]["server"];
    // Cluster API's servers stay, like those that somebody joined.
    server.is_object() && server["clusterAPI"].is_null()
}

/// Takes Muster's finalizer off, and no other.
async fn let_go(api: &Api<DynamicObject>, object: &DynamicObject) -> Result<()> {
    let Some(place) = object.finalizers().iter().position(|finalizer| finalizer == keys::FINALIZER) else {
        return Ok(());
    };
    let path = format!("/metadata/finalizers/{place}");
    let operations = json!([{"op": "test", "path": path, "value": keys::FINALIZER}, {"op": "remove", "path": path}]);
    let patched = api
        .patch(&object.name_any(), &PatchParams::default(), &Patch::<()>::Json(serde_json::from_value(operations)?))
        .await;
    ignore_not_found(patched)
        .with_context(|| format!("cannot take the finalizer off {}: run this again", object.name_any()))
}

fn only(uid: Option<String>) -> DeleteParams {
    DeleteParams::default().preconditions(Preconditions { uid, resource_version: None })
}
