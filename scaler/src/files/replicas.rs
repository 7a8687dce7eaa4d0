//! The pods and claims that controllers would make for workloads that have no pod yet.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};
use k8s_openapi::{
    api::{apps::v1 as apps, batch::v1 as batch, core::v1 as core},
    apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta, OwnerReference},
};
use kube::{Resource, ResourceExt};

use super::objects::Objects;
use crate::snapshot::{Selector, Table, job_width, pod_from};

/// Two thirds of what Kubernetes supports in one cluster.
const MOST_REPLICAS: usize = 100_000;

/// What a workload asks for.
pub struct Wanted<'w> {
    count: i32,
    template: Option<&'w core::PodTemplateSpec>,
    selector: Option<&'w LabelSelector>,
    /// A label with which its controller tells its pods from others.
    mark: Option<&'static str>,
    first_ordinal: i32,
    claims: &'w [core::PersistentVolumeClaim],
}

pub trait Workload: Resource<DynamicType = ()> + Sized {
    fn wanted(&self) -> Option<Wanted<'_>>;
}

const PLAIN: Wanted = Wanted { count: 1, template: None, selector: None, mark: None, first_ordinal: 0, claims: &[] };

impl Workload for apps::Deployment {
    fn wanted(&self) -> Option<Wanted<'_>> {
        let spec = self.spec.as_ref()?;
        let (template, selector) = (Some(&spec.template), Some(&spec.selector));
        Some(Wanted { count: spec.replicas.unwrap_or(1), template, selector, mark: Some("pod-template-hash"), ..PLAIN })
    }
}

impl Workload for apps::ReplicaSet {
    fn wanted(&self) -> Option<Wanted<'_>> {
        let spec = self.spec.as_ref()?;
        Some(Wanted {
            count: spec.replicas.unwrap_or(1),
            template: spec.template.as_ref(),
            selector: Some(&spec.selector),
            ..PLAIN
        })
    }
}

impl Workload for apps::StatefulSet {
    fn wanted(&self) -> Option<Wanted<'_>> {
        let spec = self.spec.as_ref()?;
        Some(Wanted {
            count: spec.replicas.unwrap_or(1),
            template: Some(&spec.template),
            selector: Some(&spec.selector),
            mark: Some("controller-revision-hash"),
            first_ordinal: spec.ordinals.as_ref().and_then(|ordinals| ordinals.start).unwrap_or(0),
            claims: spec.volume_claim_templates.as_deref().unwrap_or_default(),
        })
    }
}

impl Workload for batch::Job {
    fn wanted(&self) -> Option<Wanted<'_>> {
        let template = Some(&self.spec.as_ref()?.template);
        Some(Wanted { count: job_width(self).max(0), template, mark: Some("job-name"), ..PLAIN })
    }
}

pub fn check(workload: &impl Workload) -> Result<()> {
    let wanted = workload.wanted().context("spec is missing")?;
    let in_range = usize::try_from(wanted.count).is_ok_and(|count| count <= MOST_REPLICAS);
    ensure!(in_range, "spec.replicas or spec.parallelism is {}: use a number from 0 to {MOST_REPLICAS}", wanted.count);
    let pod = wanted.template.and_then(|template| template.spec.as_ref());
    ensure!(pod.is_some_and(|pod| !pod.containers.is_empty()), "spec.template.spec.containers is missing");
    Ok(())
}

pub fn add(objects: &mut Objects) -> Result<()> {
    let Objects { pods, claims, deployments, replica_sets, stateful_sets, jobs, .. } = objects;
    let given = Given::new(pods, replica_sets);
    let speaks_for_itself = |set: &&apps::ReplicaSet| {
        controller(set.meta()).is_none_or(|owner| !deployments.contains_key(&key_beside(set.meta(), &owner.name)))
    };
    let mut maker = Maker { given, pods, claims, made: 0 };
    // A StatefulSet's pods really have these names, so it chooses first.
    stateful_sets.values().try_for_each(|it| maker.make(it))?;
    deployments.values().try_for_each(|it| maker.make(it))?;
    replica_sets.values().filter(speaks_for_itself).try_for_each(|it| maker.make(it))?;
    jobs.values().try_for_each(|it| maker.make(it))?;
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
struct Given {
    /// By kind and key.
    owners: HashSet<(String, String)>,
    /// A controller adopts those that its selector matches.
    ownerless: Vec<ObjectMeta>,
}

impl Given {
    fn new(pods: &Table<core::Pod>, replica_sets: &Table<apps::ReplicaSet>) -> Self {
        let mut given = Self { owners: HashSet::new(), ownerless: Vec::new() };
        for pod in pods.values().map(Resource::meta) {
            let Some(owner) = controller(pod) else {
                given.ownerless.push(pod.clone());
                continue;
            };
            given.owners.insert((owner.kind.clone(), key_beside(pod, &owner.name)));
            if owner.kind == "ReplicaSet" {
                // A Deployment names its ReplicaSets after itself, with a hash.
                let deployment = match replica_sets.get(&key_beside(pod, &owner.name)) {
                    Some(set) => controller(set.meta()).map(|owner| owner.name.as_str()),
                    None => Some(owner.name.rsplit_once('-').map_or(owner.name.as_str(), |(name, _)| name)),
                };
                given.owners.extend(deployment.map(|name| ("Deployment".into(), key_beside(pod, name))));
            }
        }
        given
    }

    fn has_pod_of<W: Workload>(&self, workload: &W, wanted: &Wanted) -> bool {
        let selector = wanted.selector.map(Selector::from_label_selector).filter(|selector| !selector.0.is_empty());
        let is_adopted = |pod: &ObjectMeta| {
            pod.namespace == workload.meta().namespace
                && selector.as_ref().zip(pod.labels.as_ref()).is_some_and(|(selector, labels)| selector.matches(labels))
        };
        self.owners.contains(&(W::kind(&()).into(), key_beside(workload.meta(), &workload.name_any())))
            || self.ownerless.iter().any(is_adopted)
    }
}

struct Maker<'o> {
    given: Given,
    pods: &'o mut Table<core::Pod>,
    claims: &'o mut Table<core::PersistentVolumeClaim>,
    made: usize,
}

impl Maker<'_> {
    fn make<W: Workload>(&mut self, workload: &W) -> Result<()> {
        let (metadata, name) = (workload.meta(), workload.name_any());
        let wanted = workload
            .wanted()
            .filter(|it| metadata.deletion_timestamp.is_none() && !self.given.has_pod_of(workload, it));
        let Some(wanted @ Wanted { template: Some(template), .. }) = wanted else { return Ok(()) };
        self.made += wanted.count.unsigned_abs() as usize;
        ensure!(
            self.made <= MOST_REPLICAS,
            "with {} {}, the workloads stand for more than {MOST_REPLICAS} pods: plan fewer at once",
            W::kind(&()),
            key_beside(metadata, &name)
        );
        for ordinal in (i64::from(wanted.first_ordinal)..).take(wanted.count.unsigned_abs() as usize) {
            let mut pod_name = format!("{name}-{ordinal}");
            // Workloads of two kinds may share a name.
            while self.pods.contains_key(&key_beside(metadata, &pod_name)) {
                pod_name = format!("{pod_name}-{}", W::kind(&()).to_lowercase());
            }
            let mut pod = pod_from(workload, pod_name.clone(), template.clone());
            if let Some(mark) = wanted.mark {
                pod.labels_mut().entry(mark.into()).or_insert_with(|| name.clone());
            }
            wanted.claims.iter().for_each(|claim| self.mount(&mut pod, claim));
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
