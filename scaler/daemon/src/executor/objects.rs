//! Writes to Machines, Nodes and NodePools. Each fails if the object is no longer the one that was planned for.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{self as core, Node};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions},
};
use muster_model::{NodeEdit, PoolStep};
use muster_shared::{
    errors::ignore_not_found,
    keys,
    resources::{Machine, MachineSpec, NodePool, Taint},
};
use serde_json::json;
use tracing::info;

use crate::cluster::{loose_machines, parse_own};

/// The cluster was not as the snapshot had it. That is no fault: the watches are about to say so.
#[derive(Debug, thiserror::Error)]
#[error("the cluster has changed since the plan")]
pub struct Conflict;

pub fn is_conflict(error: &anyhow::Error) -> bool {
    error.is::<Conflict>()
        || matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if [404, 409].contains(&status.code))
}

pub async fn create_machine(client: &Client, name: &str, spec: &MachineSpec) -> Result<Machine> {
    let mut machine = Machine::new(name, spec.clone());
    hold(&mut machine);
    let created = Api::all(client.clone()).create(&PostParams::default(), &machine).await;
    created.with_context(|| format!("cannot create the Machine {name}"))
}

fn hold(machine: &mut Machine) {
    let pool = machine.spec.pool.clone();
    machine.labels_mut().insert(keys::POOL.into(), pool);
    if machine.meta().deletion_timestamp.is_none() && !machine.finalizers().iter().any(|own| own == keys::FINALIZER) {
        machine.finalizers_mut().push(keys::FINALIZER.into());
    }
}

pub async fn save(client: &Client, machine: &Machine, spec: &MachineSpec) -> Result<Machine> {
    let mut machine = Machine { metadata: machine.metadata.clone(), spec: spec.clone(), status: None };
    hold(&mut machine);
    replace(client, &machine).await
}

/// The answer has the agent's status, which need not be readable.
async fn replace(client: &Client, machine: &Machine) -> Result<Machine> {
    let url = Machine::url_path(&(), None);
    let request =
        kube::core::Request::new(url).replace(machine.name(), &PostParams::default(), serde_json::to_vec(machine)?)?;
    Ok(parse_own(client.request(request).await?)?)
}

pub async fn delete_machine(client: &Client, machine: &Machine) -> Result<()> {
    let only_this = Preconditions { uid: machine.uid(), resource_version: machine.resource_version() };
    let reply =
        loose_machines(client).delete(machine.name(), &DeleteParams::default().preconditions(only_this)).await?;
    if let Some(reply) = reply.left() {
        let mut deleting: Machine = parse_own(json!(reply))?;
        if deleting.finalizers().iter().any(|own| own == keys::FINALIZER) {
            deleting.finalizers_mut().retain(|own| own != keys::FINALIZER);
            replace(client, &deleting).await?;
            info!(machine = machine.name(), "removed its Machine");
        }
    }
    Ok(())
}

pub async fn edit_node(client: &Client, name: &str, uid: &str, edit: &NodeEdit) -> Result<()> {
    let nodes = Api::<Node>::all(client.clone());
    let node = nodes.get(name).await?;
    ensure!(node.uid().as_deref() == Some(uid), Conflict);
    let mut taints = node.spec.as_ref().and_then(|spec| spec.taints.clone()).unwrap_or_default();
    taints.retain(|taint| Taint::from_core(taint).is_none_or(|taint| !edit.displaces(&taint)));
    taints.extend(edit.add_taints.iter().map(|taint| core::Taint {
        key: taint.key.clone(),
        value: Some(taint.value.clone()),
        effect: taint.effect.as_str().into(),
        time_added: None,
    }));
    let patch = json!({"metadata": {"resourceVersion": node.resource_version(), "labels": edit.labels}, "spec": {"taints": taints}});
    nodes.patch(name, &PatchParams::default(), &Patch::Merge(patch)).await?;
    Ok(())
}

pub async fn node_exists(client: &Client, name: &str) -> Result<bool> {
    Ok(Api::<Node>::all(client.clone()).get_opt(name).await?.is_some())
}

pub async fn node_has_taint(client: &Client, name: &str, key: &str) -> Result<bool> {
    let node = Api::<Node>::all(client.clone()).get(name).await?;
    let taints = node.spec.and_then(|spec| spec.taints).unwrap_or_default();
    Ok(taints.iter().any(|taint| taint.key == key))
}

pub async fn delete_node(client: &Client, name: &str, uid: &str) -> Result<()> {
    let only_this =
        DeleteParams::default().preconditions(Preconditions { uid: Some(uid.into()), resource_version: None });
    // Hetzner's cloud controller deletes such Nodes too.
    Ok(ignore_not_found(Api::<Node>::all(client.clone()).delete(name, &only_this).await)?)
}

/// Returns the pool as it now is, unless it is gone.
pub async fn update_pool(client: &Client, pool: &NodePool, step: &PoolStep) -> Result<Option<NodePool>> {
    let (pools, name) = (Api::<NodePool>::all(client.clone()), pool.name_any());
    if let PoolStep::Report(status) = step {
        let pool = NodePool { status: Some((**status).clone()), ..pool.clone() };
        return Ok(Some(pools.replace_status(&name, &PostParams::default(), &pool).await?));
    }
    let holds = *step == PoolStep::Hold;
    let mut finalizers = pool.finalizers().to_vec();
    finalizers.retain(|finalizer| finalizer != keys::FINALIZER);
    if holds {
        finalizers.push(keys::FINALIZER.into());
    }
    // A patch leaves the spec spelt as its author wrote it.
    let patch = json!({"metadata": {"resourceVersion": pool.resource_version(), "finalizers": finalizers}});
    let patched = pools.patch(&name, &PatchParams::default(), &Patch::Merge(patch)).await?;
    Ok(if holds { Some(patched) } else { None })
}
