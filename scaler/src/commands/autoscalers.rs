//! Recognises other autoscalers.

use anyhow::{Context, Result};
use k8s_openapi::api::{apps::v1::Deployment, core::v1::Container};
use kube::{Api, Client, ResourceExt, api::ListParams};

use crate::import::flags;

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

/// hetzner-k3s installs Cluster Autoscaler even where no pool is autoscaled. At Hetzner, only `--nodes` gives it one.
fn has_no_pool(container: &Container) -> bool {
    let arguments: Vec<_> = container.command.iter().chain(&container.args).flatten().cloned().collect();
    let flags = flags::parse(&arguments);
    let is_for_hetzner = flags.iter().any(|(name, value)| name == "cloud-provider" && value == "hetzner");
    let may_have_more = arguments.iter().any(|argument| argument.contains('$'));
    is_for_hetzner && !may_have_more && flags.iter().all(|(name, _)| name != "nodes")
}

/// One that has been scaled to zero counts until its last pod is gone.
pub fn running(deployments: &[Deployment]) -> impl Iterator<Item = Autoscaler> {
    let is_running = |deployment: &&Deployment| {
        let wanted = deployment.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or(1);
        let present = deployment.status.as_ref().and_then(|status| status.replicas).unwrap_or(0);
        wanted > 0 || present > 0
    };
    let is_autoscaler = |it: &&Deployment| {
        cluster_autoscaler(it).is_some_and(|it| !has_no_pool(it)) || container_of(it, "karpenter").is_some()
    };
    let running = deployments.iter().filter(is_autoscaler).filter(is_running);
    running.map(|it| Autoscaler { namespace: it.namespace().unwrap_or_default(), name: it.name_any() })
}

pub struct Autoscaler {
    pub namespace: String,
    pub name: String,
}

impl Autoscaler {
    pub fn describe(&self) -> String {
        format!("the autoscaler {}/{} is still running", self.namespace, self.name)
    }

    pub fn how_to_stop(&self) -> String {
        format!("kubectl -n {} scale deployment {} --replicas=0", self.namespace, self.name)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    #[test]
    fn cluster_autoscaler_is_no_rival_while_it_has_no_pool() {
        for (provider, more, rivals) in [
            ("hetzner", "--v=4", 0),
            ("hetzner", "--nodes=0:3:cx23:fsn1:a", 1),
            ("hetzner", "$(MORE)", 1),
            ("clusterapi", "--v=4", 1),
        ] {
            let command = ["./cluster-autoscaler", &format!("--cloud-provider={provider}"), more];
            let pod = json!({"spec": {"containers": [{"name": "main", "command": command}]}});
            let deployment = from_value(json!({"spec": {"selector": {}, "template": pod}})).unwrap();
            assert_eq!(super::running(&[deployment]).count(), rivals, "{provider} {more}");
        }
    }
}
