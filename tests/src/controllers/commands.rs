//! No container starts in the lab. For a few of busybox's commands it works out how they would end instead.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::{pod_network, repeat};
use crate::api::{Api, Watch};
use crate::fleet::Fleet;
use crate::hetzner::Hetzner;
use crate::json::{Json, now};
use crate::kubelet::runs_known_commands;

struct World {
    admin: Api,
    hetzner: Hetzner,
    fleet: Arc<Fleet>,
    pods: Watch,
    addresses_given: u8,
}

pub async fn run(admin: Api, hetzner: Hetzner, fleet: Arc<Fleet>) {
    let pods = Watch::start(&admin, "pods?fieldSelector=spec.restartPolicy=Never");
    let mut world = World { admin, hetzner, fleet, pods, addresses_given: 0 };
    repeat(async move || {
        let is_new =
            |pod: &Value| runs_known_commands(pod) && !pod.node().is_empty() && pod["status"]["podIP"].is_null();
        for pod in world.pods.objects().into_iter().filter(is_new) {
            world.start(&pod).await?;
        }
        Ok(())
    })
    .await;
}

impl World {
    async fn start(&mut self, pod: &Value) -> Result<()> {
        let node = self.admin.get("nodes", pod.node()).await?.context("the node is gone")?;
        let (mut containers, mut phase) = (Vec::new(), "Succeeded");
        for container in pod["spec"]["containers"].items() {
            let words: Vec<_> = container["args"].items().iter().map(Json::text).collect();
            let state = if let Err(error) = self.pull(container["image"].text(), pod.node()) {
                phase = "Pending";
                json!({"waiting": {"reason": "ErrImagePull", "message": error.to_string()}})
            } else if words[0] == "httpd" {
                phase = "Running";
                json!({"running": {"startedAt": now()}})
            } else if let Err(error) = self.execute(&words, &node).await {
                phase = "Failed";
                json!({"terminated": {"exitCode": 1, "reason": "Error", "message": format!("{}: {error}\n", words[0])}})
            } else {
                json!({"terminated": {"exitCode": 0, "reason": "Completed"}})
            };
            containers.push(json!({
                "name": container["name"], "image": container["image"], "imageID": "", "restartCount": 0,
                "ready": state["running"].is_object(), "state": state,
            }));
        }
        self.addresses_given = self.addresses_given.wrapping_add(1);
        let ip = format!("10.42.255.{}", self.addresses_given);
        let status = json!({"phase": phase, "podIP": ip, "podIPs": [{"ip": ip}], "containerStatuses": containers});
        let unchanged = json!({"resourceVersion": pod["metadata"]["resourceVersion"]});
        self.admin.patch("pods/status", &pod.key(), &json!({"metadata": unchanged, "status": status})).await.map(drop)
    }

    /// A registry under `.invalid` does not exist. One under `.internal` takes the node's `registries.yaml`,
    /// which the cluster's own nodes have.
    fn pull(&self, image: &str, node: &str) -> Result<()> {
        let registry = image.split('/').next().unwrap_or_default();
        ensure!(!registry.ends_with(".invalid"), "failed to resolve reference {image:?}: no such host");
        if let Some(host) = self.fleet.host(node).filter(|_| registry.ends_with(".internal")) {
            let registries = host.read("/etc/rancher/k3s/registries.yaml").unwrap_or_default();
            ensure!(registries.contains(registry), "failed to resolve reference {image:?}: 401 Unauthorized");
        }
        Ok(())
    }

    async fn execute(&self, words: &[&str], node: &Value) -> Result<()> {
        match words {
            ["wget", .., url] => {
                let serves = |pod: &Value| {
                    let port = pod["spec"]["containers"][0]["args"][3].text();
                    let base = format!("http://{}:{port}/", pod["status"]["podIP"].text());
                    pod["status"]["phase"] == "Running" && url.starts_with(&base)
                };
                let server = self.pods.objects().into_iter().find(serves).context("connection refused")?;
                ensure!(self.reaches(node, server.node()).await?, "download timed out");
            }
            ["nslookup", name] => {
                let mut answered = false;
                for host in self.hosts_of_dns().await? {
                    answered |= self.reaches(node, &host).await?;
                }
                ensure!(answered, "connection timed out; no servers could be reached");
                ensure!(*name == "kubernetes.default.svc.cluster.local", "server can't find {name}: NXDOMAIN");
            }
            ["nc", .., ip, port] => {
                let service = self.admin.get("services", "kubernetes").await?.unwrap_or_default();
                ensure!(service["spec"]["clusterIP"] == *ip && *port == "443", "timed out");
            }
            ["echo", ..] => {}
            _ => bail!("the lab does not know these arguments"),
        }
        Ok(())
    }

    /// A cluster without a CoreDNS Deployment is taken to have its DNS on the servers.
    async fn hosts_of_dns(&self) -> Result<Vec<String>> {
        if self.admin.get("deployments", "kube-system/coredns").await?.is_none() {
            let servers = self.admin.list("nodes?labelSelector=node-role.kubernetes.io/control-plane").await?;
            return Ok(servers.iter().map(|node| node.name().to_owned()).collect());
        }
        let pods = self.admin.list("pods?labelSelector=k8s-app=kube-dns").await?;
        Ok(pods.iter().filter(|pod| pod.is_ready()).map(|pod| pod.node().to_owned()).collect())
    }

    async fn reaches(&self, from: &Value, to: &str) -> Result<bool> {
        let to = self.admin.get("nodes", to).await?;
        Ok(to.is_some_and(|to| pod_network::connects(&self.hetzner, from, &to)))
    }
}
