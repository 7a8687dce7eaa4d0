//! Takes pods in one at a time, each cut down at once to what the planner reads.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use kube::{ResourceExt, api::ObjectMeta};
use muster_model::{Cluster, Kind};

use super::{
    admission,
    document::Document,
    lists::MOST_OBJECTS,
    objects::{Objects, Scope, complete_name},
};

pub struct Pods<'o> {
    objects: &'o Objects,
    /// It has only pods, and the claims that were made for them.
    pub cluster: Cluster,
    /// The kinds and names of the classes that new pods name, and that the input lacks.
    pub missing_classes: BTreeSet<String>,
    count: usize,
    now: Timestamp,
}

impl<'o> Pods<'o> {
    pub fn new(objects: &'o Objects, now: Timestamp) -> Self {
        Self { objects, cluster: Cluster::default(), missing_classes: BTreeSet::new(), count: 0, now }
    }

    pub fn decode(&self, document: &Document) -> Result<core::Pod> {
        let mut pod: core::Pod = document.decode()?;
        complete_name(&mut pod.metadata, Scope::Namespace, self.count)?;
        ensure!(pod.spec.as_ref().is_some_and(|spec| !spec.containers.is_empty()), "spec.containers is missing");
        Ok(pod)
    }

    pub fn add(&mut self, mut pod: core::Pod) -> Result<()> {
        for volume in pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten()) {
            if let Some(template) = volume.ephemeral.as_ref().and_then(|source| source.volume_claim_template.as_ref()) {
                let name = format!("{}-{}", pod.name_any(), volume.name);
                self.add_claim(&pod, &name, template.metadata.clone().unwrap_or_default(), Some(&template.spec))?;
            }
        }
        admission::admit_pod(&mut pod, self.objects);
        self.missing_classes.extend(admission::missing_classes(&pod, self.objects));
        self.cluster.apply(pod, self.now);
        self.count += 1;
        Ok(())
    }

    /// A claim that exists already is used as it is, with its volume.
    pub fn add_claim(
        &mut self,
        pod: &core::Pod,
        name: &str,
        template: ObjectMeta,
        spec: Option<&core::PersistentVolumeClaimSpec>,
    ) -> Result<()> {
        let metadata = ObjectMeta { name: Some(name.into()), namespace: pod.namespace(), ..template };
        let key = core::PersistentVolumeClaim::key(&metadata);
        if !self.objects.claims.contains_key(&key) && !self.cluster.claims.contains_key(&key) {
            ensure!(
                self.cluster.claims.len() < MOST_OBJECTS,
                "pods make more than {MOST_OBJECTS} claims: plan fewer at once"
            );
            self.cluster.apply(core::PersistentVolumeClaim { metadata, spec: spec.cloned(), status: None }, self.now);
        }
        Ok(())
    }
}
