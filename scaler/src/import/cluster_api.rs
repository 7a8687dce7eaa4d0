//! One pool for each MachineDeployment that Cluster Autoscaler would scale.

use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow, bail, ensure};
use muster_providers::cluster_api::{MachineDeployment, Namespace, State, keys};
use muster_shared::{
    resources::{ClusterApiSettings, MachineDeploymentEntry, NodePool, NodePoolSpec},
    values::Count,
};

use super::{draft::host_label, output::Import};

/// Which of a management cluster's MachineDeployments are meant.
pub struct Choice<'a> {
    pub namespace: Option<&'a str>,
    pub cluster: Option<&'a str>,
}

pub fn import(state: &State, choice: &Choice) -> Result<Import> {
    let mut import = Import::default();
    let mut chosen = Vec::new();
    for (namespace, objects) in
        state.namespaces.iter().filter(|(name, _)| choice.namespace.is_none_or(|it| it == *name))
    {
        for (name, deployment) in &objects.deployments {
            if choice.cluster.is_some_and(|cluster| cluster != deployment.cluster) {
                continue;
            }
            match [keys::MIN_SIZE, keys::MAX_SIZE].into_iter().find(|key| !deployment.annotations.contains_key(*key)) {
                Some(key) => {
                    import.notes.add(format!("MachineDeployment {namespace}/{name} is left out: it has no {key}"))
                }
                // Cluster Autoscaler leaves such a one alone, and a pool with `max: 0` would delete all of it.
                None if matches!(deployment.bounds(), Ok((_, Some(0)))) => {
                    import.notes.add(format!("MachineDeployment {namespace}/{name} is left out: its max-size is 0"))
                }
                None => chosen.push((namespace, name, deployment, objects)),
            }
        }
    }
    // Pools are applied to one cluster, and would buy machines for its pods in the other.
    let clusters: BTreeSet<_> = chosen.iter().map(|(namespace, _, it, _)| (namespace, &it.cluster)).collect();
    if clusters.len() > 1 {
        let flags: Vec<_> =
            clusters.iter().map(|(namespace, name)| format!("-n {namespace} --cluster {name}")).collect();
        bail!("the MachineDeployments belong to several clusters: give {}", flags.join(", or "));
    }
    if !chosen.is_empty() {
        import.notes.add("Cluster API has no prices: add a monthlyCost to each, and the cheapest mix is bought");
        import.notes.add("stop Cluster Autoscaler before these pools are applied");
    }
    for (namespace, name, deployment, objects) in chosen {
        let title = format!("MachineDeployment {namespace}/{name}");
        import.add_pool(pool(namespace, name, deployment).with_context(|| title.clone())?)?;
        add_notes(&mut import, &title, deployment, objects);
    }
    Ok(import)
}

fn pool(namespace: &str, name: &str, deployment: &MachineDeployment) -> Result<NodePool> {
    let (min, max) = deployment.bounds().map_err(|fault| anyhow!("it {fault}"))?;
    let max: Count = max.unwrap_or(min).to_string().parse().context("its max-size")?;
    ensure!(!name.contains(['$', '{', '<']), "its name looks like a placeholder: fill it in");
    let entry = MachineDeploymentEntry { name: name.into(), monthly_cost: None };
    let settings = ClusterApiSettings { namespace: namespace.into(), machine_deployments: vec![entry] };
    let spec = NodePoolSpec { min: Count(min), max: Some(max), cluster_api: Some(settings), ..NodePoolSpec::default() };
    Ok(NodePool::new(&host_label(name), spec))
}

fn add_notes(import: &mut Import, title: &str, deployment: &MachineDeployment, objects: &Namespace) {
    let template = objects.templates.get(&deployment.template.infrastructure.key());
    let is_known = |resource: &str| {
        deployment.capacity(resource).is_some() || template.is_some_and(|it| it.capacity.contains_key(resource))
    };
    if !is_known("cpu") || !is_known("memory") {
        import.notes.add(format!(
            "{title} grows only once it has had a node, unless its template's status has a capacity: \
             give it the annotations {prefix}cpu and {prefix}memory",
            prefix = keys::CAPACITY
        ));
    }
    if let Ok((_, Some(max))) = deployment.bounds()
        && deployment.replicas > max
    {
        import.notes.add(format!(
            "{title} has {} replicas and a max-size of {max}, so the rest would be drained and deleted at once, even if \
             busy: raise the annotation and the pool's max to keep them",
            deployment.replicas
        ));
    }
    if deployment.topology_name.is_some() {
        import.notes.add(format!("{title} is part of a topology: its entry in the Cluster must have no replicas"));
    }
}
