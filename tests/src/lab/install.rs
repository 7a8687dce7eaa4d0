//! Makes a lab's cluster into one that an installer left.

use std::path::Path;

use anyhow::Result;

use super::{Lab, cloud_controller};
use crate::controllers::{cilium, local_path, routes, service_lb};
use crate::csi;
use crate::installer::{Cni, Installer, Like, addons, nodes, project};
use crate::json::Json;
use crate::process::Task;

impl Like {
    /// Returns the names of the cluster's own nodes, and what has to keep running.
    pub(super) async fn install(
        self,
        lab: &Lab,
        real_cloud_controller: Option<&Path>,
    ) -> Result<(Vec<String>, Vec<Task>)> {
        let admin = &lab.cluster.admin;
        let (network, machines) = lab.hetzner.with(|project| project::create(project, self));
        lab.try_apply(&addons::manifests(self)).await?;

        let mut tasks = Vec::new();
        match (self.installer, real_cloud_controller) {
            (Installer::K3s, _) => tasks.push(Task::spawn(service_lb::run(admin.clone()))),
            (_, Some(binary)) => tasks.push(cloud_controller::start(lab, binary, self)?),
            (_, None) => tasks.push(Task::spawn(routes::run(admin.clone(), lab.hetzner.clone(), network))),
        }
        match self.has_csi_driver() {
            true => tasks.push(csi::start_as_default(admin).await?),
            false => tasks.push(Task::spawn(local_path::run(admin.clone()))),
        }
        tasks.extend((self.cni == Cni::Cilium).then(|| Task::spawn(cilium::run(admin.clone()))));

        for machine in &machines {
            lab.try_add_node(nodes::describe(&lab.hetzner, machine, self)).await?;
        }
        addons::publish_ingress(admin, self).await?;
        lab.eventually("the cluster's own pods run, and its ingress has an address", async || {
            let (pods, mut ingresses) = (lab.list("pods").await, lab.list("services").await);
            ingresses.retain(|service| service["spec"]["type"] == "LoadBalancer");
            let nodes = lab.list("nodes").await;
            pods.iter().any(|pod| pod.label("k8s-app") == Some("kube-dns"))
                && pods.iter().all(Json::is_ready)
                && nodes.iter().all(|node| {
                    node["spec"]["providerID"].is_string() && node.taint(crate::cluster::UNINITIALIZED).is_none()
                })
                && ingresses.iter().all(|service| service["status"]["loadBalancer"]["ingress"].is_array())
        })
        .await;
        Ok((machines.into_iter().map(|machine| machine.server.name).collect(), tasks))
    }
}
