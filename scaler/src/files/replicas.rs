//! The pods and claims that controllers would make for workloads that have no pod yet.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, ensure};
use k8s_openapi::{
    api::{apps::v1 as apps, core::v1 as core},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference},
};
use kube::{Resource, ResourceExt};
use muster_model::{Selector, Table, pod_from};
use muster_shared::{drain::has_finished, resources::Labels};

use super::{
    applying::{helm_events, is_made_on_install},
    objects::Objects,
    pods::Pods,
    replica_ranges::ReplicaRanges,
    workloads::{Desired, MOST_REPLICAS, Workload},
};

/// Returns the workloads that got none only because pods without an owner match their selectors.
pub fn add(objects: &Objects, existing: ExistingPods, pods: &mut Pods) -> Result<Vec<String>> {
    let Objects { deployments, replica_sets, replication_controllers, stateful_sets, jobs, .. } = objects;
    let has_no_deployment = |set: &&apps::ReplicaSet| {
        controller(set.meta()).is_none_or(|owner| !deployments.contains_key(&key_beside(set.meta(), &owner.name)))
    };
    let mut controllers =
        Controllers { existing, ranges: &objects.replica_ranges, pods, made: 0, adopting: Vec::new() };
    // A StatefulSet's pods really have these names, so it chooses first.
    stateful_sets.values().try_for_each(|it| controllers.create_pods(it))?;
    deployments.values().try_for_each(|it| controllers.create_pods(it))?;
    replica_sets.values().filter(has_no_deployment).try_for_each(|it| controllers.create_pods(it))?;
    replication_controllers.values().try_for_each(|it| controllers.create_pods(it))?;
    jobs.values().try_for_each(|it| controllers.create_pods(it))?;
    Ok(controllers.adopting)
}

fn controller(metadata: &ObjectMeta) -> Option<&OwnerReference> {
    metadata.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))
}

/// The key of `name` in the namespace of `neighbour`.
fn key_beside(neighbour: &ObjectMeta, name: &str) -> String {
    format!("{}/{name}", neighbour.namespace.as_deref().unwrap_or_default())
}

/// A controller replaces a pod that has finished, unless that did a Job's work. A chart's hooks share its labels.
fn is_replica(pod: &core::Pod) -> bool {
    let owner = controller(&pod.metadata);
    if has_finished(pod) {
        let has_succeeded = pod.status.as_ref().and_then(|status| status.phase.as_deref()) == Some("Succeeded");
        return has_succeeded && owner.is_some_and(|owner| owner.kind == "Job");
    }
    owner.is_some() || helm_events(&pod.metadata).is_none()
}

/// Whose pods the input has.
#[derive(Default)]
pub struct ExistingPods {
    /// By kind and key: the place of the last file that has one of its pods.
    owners: HashMap<(String, String), usize>,
    /// Their labels, by namespace. A controller adopts those that its selector matches.
    ownerless: HashMap<Option<String>, HashSet<Labels>>,
}

impl ExistingPods {
    pub fn note(&mut self, pod: &core::Pod, file: usize, replica_sets: &Table<apps::ReplicaSet>) {
        if is_replica(pod) {
            self.note_owner(&pod.metadata, file, replica_sets);
        }
    }

    fn note_owner(&mut self, pod: &ObjectMeta, file: usize, replica_sets: &Table<apps::ReplicaSet>) {
        let Some(owner) = controller(pod) else {
            return self.ownerless.entry(pod.namespace.clone()).or_default().extend(pod.labels.clone());
        };
        self.owners.insert((owner.kind.clone(), key_beside(pod, &owner.name)), file);
        if owner.kind == "ReplicaSet" {
            // A Deployment names its ReplicaSets after itself, with a hash.
            let deployment = match replica_sets.get(&key_beside(pod, &owner.name)) {
                Some(set) => controller(set.meta()).map(|owner| owner.name.as_str()),
                None => Some(owner.name.rsplit_once('-').map_or(owner.name.as_str(), |(name, _)| name)),
            };
            self.owners.extend(deployment.map(|name| (("Deployment".into(), key_beside(pod, name)), file)));
        }
    }

    /// Whether that workload's pods are all in earlier files, so that it may be meant as a change to them.
    pub fn are_older_than(&self, workload: &(String, String), file: usize) -> bool {
        self.owners.get(workload).is_some_and(|last| *last < file)
    }

    fn has_ownerless_pod_of(&self, workload: &ObjectMeta, desired: &Desired) -> bool {
        let selector = desired.selector.map(Selector::from_label_selector).filter(|selector| !selector.0.is_empty());
        let mut ownerless = self.ownerless.get(&workload.namespace).into_iter().flatten();
        selector.is_some_and(|selector| ownerless.any(|labels| selector.matches(labels)))
    }
}

struct Controllers<'p, 'o> {
    existing: ExistingPods,
    ranges: &'p ReplicaRanges,
    pods: &'p mut Pods<'o>,
    made: usize,
    adopting: Vec<String>,
}

impl Controllers<'_, '_> {
    fn create_pods<W: Workload>(&mut self, workload: &W) -> Result<()> {
        let (metadata, name) = (workload.meta(), workload.name_any());
        let Some(desired @ Desired { template: Some(template), .. }) = workload.desired() else { return Ok(()) };
        let key = (W::kind(&()).into_owned(), key_beside(metadata, &name));
        // Helm makes a hook anew, whatever became of the last one.
        let has_pods = self.existing.owners.contains_key(&key) && helm_events(metadata).is_none();
        if has_pods || metadata.deletion_timestamp.is_some() || !is_made_on_install(metadata) {
            return Ok(());
        }
        if self.existing.has_ownerless_pod_of(metadata, &desired) {
            self.adopting.push(key.1);
            return Ok(());
        }
        let count = self.ranges.apply(&key, desired.count).unsigned_abs() as usize;
        self.made += count;
        ensure!(
            self.made <= MOST_REPLICAS,
            "with {} {}, the workloads stand for more than {MOST_REPLICAS} pods: plan fewer at once",
            W::kind(&()),
            key_beside(metadata, &name)
        );
        for ordinal in (i64::from(desired.first_ordinal)..).take(count) {
            let mut pod_name = format!("{name}-{ordinal}");
            // Workloads of two kinds may share a name.
            while self.pods.cluster.pods.contains_key(&key_beside(metadata, &pod_name)) {
                pod_name = format!("{pod_name}-{}", W::kind(&()).to_lowercase());
            }
            let mut pod = pod_from(workload, pod_name, template.clone());
            for &label in desired.controller_labels {
                pod.labels_mut().entry(label.into()).or_insert_with(|| name.clone());
            }
            desired.claims.iter().try_for_each(|claim| self.mount(&mut pod, claim))?;
            self.pods.add(pod)?;
        }
        Ok(())
    }

    fn mount(&mut self, pod: &mut core::Pod, template: &core::PersistentVolumeClaim) -> Result<()> {
        let (name, claim_name) = (template.name_any(), format!("{}-{}", template.name_any(), pod.name_any()));
        self.pods.add_claim(pod, &claim_name, template.metadata.clone(), template.spec.as_ref())?;
        let volumes = pod.spec.get_or_insert_default().volumes.get_or_insert_default();
        volumes.retain(|volume| volume.name != name);
        let source = core::PersistentVolumeClaimVolumeSource { claim_name, read_only: None };
        volumes.push(core::Volume { name, persistent_volume_claim: Some(source), ..Default::default() });
        Ok(())
    }
}
