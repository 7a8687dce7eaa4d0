//! Clusters as the usual installers leave them by default. Each is called `shop`.

mod addons;
mod cloud_controller;
mod nodes;
mod project;

use std::path::Path;

use anyhow::Result;

use crate::cluster::{CloudController, Setup};
use crate::controllers::{cilium, local_path, routes, service_lb};
use crate::json::Json;
use crate::process::Task;
use crate::{Lab, csi};

pub const CLUSTER: &str = "shop";

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Installer {
    /// k3s's own script on one server: its cloud controller, ServiceLB, and everything on the public interface.
    K3s,
    /// Three servers and a worker: Hetzner's cloud controller with routes, and WireGuard on the private network.
    HetznerK3s,
    /// Three servers and a worker: Hetzner's cloud controller with routes, VXLAN on the private network, and kured.
    KubeHetzner,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Cni {
    #[default]
    Flannel,
    Cilium,
}

/// An installer, and what its user changed.
#[derive(Clone, Copy, Debug)]
pub struct Like {
    pub installer: Installer,
    pub cni: Cni,
    pub dual_stack: bool,
    /// Whether the nodes use the private network: as node-ip with k3s's script, and throughout with the tools.
    pub private_node_ip: bool,
}

impl Like {
    pub fn new(installer: Installer) -> Self {
        Self { installer, cni: Cni::Flannel, dual_stack: false, private_node_ip: installer != Installer::K3s }
    }

    pub(crate) fn servers(self) -> usize {
        if self.installer == Installer::K3s { 1 } else { 3 }
    }

    pub(crate) fn has_csi_driver(self) -> bool {
        self.installer != Installer::K3s
    }

    pub(crate) fn setup(self) -> Setup {
        let cloud_controller =
            if self.installer == Installer::K3s { CloudController::Embedded } else { CloudController::Hetzner };
        let flannel_backend = match (self.cni, self.installer) {
            (Cni::Cilium, _) => "none",
            (Cni::Flannel, Installer::HetznerK3s) => "wireguard-native",
            (Cni::Flannel, _) => "vxlan",
        };
        let mut pod_ranges =
            vec![if self.installer == Installer::HetznerK3s { "10.244.0.0/16" } else { "10.42.0.0/16" }];
        pod_ranges.extend(self.dual_stack.then_some("fd00:42::/56"));
        Setup { cloud_controller, flannel_backend, pod_ranges, allots_pod_ranges: true, has_tunnel: true }
    }

    /// Returns the names of the cluster's own nodes, and what has to keep running.
    pub(crate) async fn install(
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
            let (pods, ingresses) =
                (lab.list("pods").await, lab.list("services?fieldSelector=spec.type=LoadBalancer").await);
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
