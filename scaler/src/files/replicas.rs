//! The pods and claims that controllers would make for workloads that have no pod yet.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use k8s_openapi::{
    api::{apps::v1 as apps, core::v1 as core},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference},
};
use kube::{Resource, ResourceExt};
use muster_model::{Selector, Table, pod_from};

use super::{
    objects::Objects,
    workloads::{Desired, MOST_REPLICAS, Workload},
};

pub fn add(objects: &mut Objects) -> Result<()> {
    let Objects { pods, claims, deployments, replica_sets, replication_controllers, stateful_sets, jobs, .. } = objects;
    let existing = ExistingPods::new(pods, replica_sets);
    let has_no_deployment = |set: &&apps::ReplicaSet| {
        controller(set.meta()).is_none_or(|owner| !deployments.contains_key(&key_beside(set.meta(), &owner.name)))
    };
    let mut controllers = Controllers { existing, pods, claims, made: 0 };
    // A StatefulSet's pods really have these names, so it chooses first.
    stateful_sets.values().try_for_each(|it| controllers.create_pods(it))?;
    deployments.values().try_for_each(|it| controllers.create_pods(it))?;
    replica_sets.values().filter(has_no_deployment).try_for_each(|it| controllers.create_pods(it))?;
    replication_controllers.values().try_for_each(|it| controllers.create_pods(it))?;
    jobs.values().try_for_each(|it| controllers.create_pods(it))?;
    pods.values().for_each(|pod| add_ephemeral_claims(pod, claims));
    Ok(())
}

fn controller(metadata: &ObjectMeta) -> Option<&OwnerReference> {
    metadata.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))
}

/// The key of `name` in the namespace of `neighbour`.
fn key_beside(neighbour: &ObjectMeta, name: &str) -> String {
    format!("{}/{name}", neighbour.namespace.as_deref().unwrap_or_default())
}

/// Whose pods the input has.
struct ExistingPods {
    /// By kind and key.
    owners: HashSet<(String, String)>,
    /// A controller adopts those that its selector matches.
    ownerless: Vec<ObjectMeta>,
}

impl ExistingPods {
    fn new(pods: &Table<core::Pod>, replica_sets: &Table<apps::ReplicaSet>) -> Self {
        let mut existing = Self { owners: HashSet::new(), ownerless: Vec::new() };
        for pod in pods.values().map(Resource::meta) {
            let Some(owner) = controller(pod) else {
                existing.ownerless.push(pod.clone());
                continue;
            };
            existing.owners.insert((owner.kind.clone(), key_beside(pod, &owner.name)));
            if owner.kind == "ReplicaSet" {
                // A Deployment names its ReplicaSets after itself, with a hash.
                let deployment = match replica_sets.get(&key_beside(pod, &owner.name)) {
                    Some(set) => controller(set.meta()).map(|owner| owner.name.as_str()),
                    None => Some(owner.name.rsplit_once('-').map_or(owner.name.as_str(), |(name, _)| name)),
                };
                existing.owners.extend(deployment.map(|name| ("Deployment".into(), key_beside(pod, name))));
            }
        }
        existing
    }

    fn has_pod_of<W: Workload>(&self, workload: &W, desired: &Desired) -> bool {
        let selector = desired.selector.map(Selector::from_label_selector).filter(|selector| !selector.0.is_empty());
        let is_adopted = |pod: &ObjectMeta| {
            pod.namespace == workload.meta().namespace
                && selector.as_ref().zip(pod.labels.as_ref()).is_some_and(|(selector, labels)| selector.matches(labels))
        };
        self.owners.contains(&(W::kind(&()).into(), key_beside(workload.meta(), &workload.name_any())))
            || self.ownerless.iter().any(is_adopted)
    }
}

struct Controllers<'o> {
    existing: ExistingPods,
    pods: &'o mut Table<core::Pod>,
    claims: &'o mut Table<core::PersistentVolumeClaim>,
    made: usize,
}

impl Controllers<'_> {
    fn create_pods<W: Workload>(&mut self, workload: &W) -> Result<()> {
        let (metadata, name) = (workload.meta(), workload.name_any());
        let Some(desired @ Desired { template: Some(template), .. }) = workload.desired() else { return Ok(()) };
        if metadata.deletion_timestamp.is_some() || self.existing.has_pod_of(workload, &desired) {
            return Ok(());
        }
        self.made += desired.count.unsigned_abs() as usize;
        ensure!(
            self.made <= MOST_REPLICAS,
            "with {} {}, the workloads stand for more than {MOST_REPLICAS} pods: plan fewer at once",
            W::kind(&()),
            key_beside(metadata, &name)
        );
        for ordinal in (i64::from(desired.first_ordinal)..).take(desired.count.unsigned_abs() as usize) {
            let mut pod_name = format!("{name}-{ordinal}");
            // Workloads of two kinds may share a name.
            while self.pods.contains_key(&key_beside(metadata, &pod_name)) {
                pod_name = format!("{pod_name}-{}", W::kind(&()).to_lowercase());
            }
            let mut pod = pod_from(workload, pod_name.clone(), template.clone());
            if let Some(controller_label) = desired.controller_label {
                pod.labels_mut().entry(controller_label.into()).or_insert_with(|| name.clone());
            }
            desired.claims.iter().for_each(|claim| self.mount(&mut pod, claim));
            self.pods.insert(key_beside(metadata, &pod_name), pod);
        }
        Ok(())
    }

    fn mount(&mut self, pod: &mut core::Pod, template: &core::PersistentVolumeClaim) {
        let (name, claim_name) = (template.name_any(), format!("{}-{}", template.name_any(), pod.name_any()));
        add_claim(self.claims, pod.meta(), &claim_name, template.spec.as_ref());
        let volumes = pod.spec.get_or_insert_default().volumes.get_or_insert_default();
        volumes.retain(|volume| volume.name != name);
        let source = core::PersistentVolumeClaimVolumeSource { claim_name, read_only: None };
        volumes.push(core::Volume { name, persistent_volume_claim: Some(source), ..Default::default() });
    }
}

fn add_ephemeral_claims(pod: &core::Pod, claims: &mut Table<core::PersistentVolumeClaim>) {
    for volume in pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten()) {
        if let Some(template) = volume.ephemeral.as_ref().and_then(|source| source.volume_claim_template.as_ref()) {
            add_claim(claims, pod.meta(), &format!("{}-{}", pod.name_any(), volume.name), Some(&template.spec));
        }
    }
}

/// A claim that exists already is used as it is, with its volume.
fn add_claim(
    claims: &mut Table<core::PersistentVolumeClaim>,
    pod: &ObjectMeta,
    name: &str,
    spec: Option<&core::PersistentVolumeClaimSpec>,
) {
    let metadata = ObjectMeta { name: Some(name.into()), namespace: pod.namespace.clone(), ..Default::default() };
    claims.entry(key_beside(pod, name)).or_insert_with(|| core::PersistentVolumeClaim {
        metadata,
        spec: spec.cloned(),
        status: None,
    });
}
