//! What each kind of workload asks for.

use anyhow::{Context, Result, ensure};
use k8s_openapi::{
    api::{apps::v1 as apps, batch::v1 as batch, core::v1 as core},
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use kube::Resource;
use muster_model::job_width;

/// Two thirds of what Kubernetes supports in one cluster.
pub const MOST_REPLICAS: usize = 100_000;

/// What a workload asks for.
pub struct Desired<'w> {
    pub count: i32,
    pub template: Option<&'w core::PodTemplateSpec>,
    pub selector: Option<&'w LabelSelector>,
    /// Labels with which its controller tells its pods from others.
    pub controller_labels: &'static [&'static str],
    pub first_ordinal: i32,
    pub claims: &'w [core::PersistentVolumeClaim],
}

pub trait Workload: Resource<DynamicType = ()> + Sized {
    fn desired(&self) -> Option<Desired<'_>>;
}

const PLAIN: Desired =
    Desired { count: 1, template: None, selector: None, controller_labels: &[], first_ordinal: 0, claims: &[] };

impl Workload for apps::Deployment {
    fn desired(&self) -> Option<Desired<'_>> {
        let spec = self.spec.as_ref()?;
        let (template, selector) = (Some(&spec.template), Some(&spec.selector));
        Some(Desired {
            count: spec.replicas.unwrap_or(1),
            template,
            selector,
            controller_labels: &["pod-template-hash"],
            ..PLAIN
        })
    }
}

impl Workload for apps::ReplicaSet {
    fn desired(&self) -> Option<Desired<'_>> {
        let spec = self.spec.as_ref()?;
        Some(Desired {
            count: spec.replicas.unwrap_or(1),
            template: spec.template.as_ref(),
            selector: Some(&spec.selector),
            ..PLAIN
        })
    }
}

impl Workload for core::ReplicationController {
    fn desired(&self) -> Option<Desired<'_>> {
        let spec = self.spec.as_ref()?;
        Some(Desired { count: spec.replicas.unwrap_or(1), template: spec.template.as_ref(), ..PLAIN })
    }
}

impl Workload for apps::StatefulSet {
    fn desired(&self) -> Option<Desired<'_>> {
        let spec = self.spec.as_ref()?;
        Some(Desired {
            count: spec.replicas.unwrap_or(1),
            template: Some(&spec.template),
            selector: Some(&spec.selector),
            controller_labels: &["controller-revision-hash"],
            first_ordinal: spec.ordinals.as_ref().and_then(|ordinals| ordinals.start).unwrap_or(0),
            claims: spec.volume_claim_templates.as_deref().unwrap_or_default(),
        })
    }
}

impl Workload for batch::Job {
    fn desired(&self) -> Option<Desired<'_>> {
        let template = Some(&self.spec.as_ref()?.template);
        Some(Desired {
            count: job_width(self).max(0),
            template,
            controller_labels: &["job-name", "batch.kubernetes.io/job-name"],
            ..PLAIN
        })
    }
}

pub fn check(workload: &impl Workload) -> Result<()> {
    let desired = workload.desired().context("spec is missing")?;
    let in_range = usize::try_from(desired.count).is_ok_and(|count| count <= MOST_REPLICAS);
    ensure!(in_range, "spec.replicas or spec.parallelism is {}: use a number from 0 to {MOST_REPLICAS}", desired.count);
    let pod = desired.template.and_then(|template| template.spec.as_ref());
    ensure!(pod.is_some_and(|pod| !pod.containers.is_empty()), "spec.template.spec.containers is missing");
    Ok(())
}
