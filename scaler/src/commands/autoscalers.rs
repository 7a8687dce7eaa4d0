//! Recognises other autoscalers.

use anyhow::{Context, Result};
use k8s_openapi::api::{apps::v1::Deployment, core::v1::Container};
use kube::{Api, Client, ResourceExt, api::ListParams};

pub async fn deployments(client: &Client) -> Result<Vec<Deployment>> {
    let all = Api::<Deployment>::all(client.clone()).list(&ListParams::default()).await;
    Ok(all.context("cannot list Deployments, to look for other autoscalers: check your RBAC")?.items)
}

/// The container whose image or program has this in its name.
fn container_of<'d>(deployment: &'d Deployment, program: &str) -> Option<&'d Container> {
    deployment.spec.as_ref()?.template.spec.as_ref()?.containers.iter().find(|container| {
        let mut names = container.image.iter().chain(container.command.iter().flatten().take(1));
        names.any(|name| name.contains(program))
    })
}

pub fn cluster_autoscaler(deployment: &Deployment) -> Option<&Container> {
    container_of(deployment, "cluster-autoscaler")
}

/// One that has been scaled to zero counts until its last pod is gone.
pub fn running(deployments: &[Deployment]) -> impl Iterator<Item = Rival> {
    deployments.iter().filter_map(|deployment| {
        cluster_autoscaler(deployment).or_else(|| container_of(deployment, "karpenter"))?;
        let wanted = deployment.spec.as_ref()?.replicas.unwrap_or(1);
        let present = deployment.status.as_ref().and_then(|status| status.replicas).unwrap_or(0);
        let namespace = deployment.namespace().unwrap_or_default();
        (wanted > 0 || present > 0).then(|| Rival { namespace, name: deployment.name_any() })
    })
}

pub struct Rival {
    pub namespace: String,
    pub name: String,
}

impl Rival {
    pub fn describe(&self) -> String {
        format!("the autoscaler {}/{} is still running", self.namespace, self.name)
    }

    pub fn how_to_stop(&self) -> String {
        format!("kubectl -n {} scale deployment {} --replicas=0", self.namespace, self.name)
    }
}
