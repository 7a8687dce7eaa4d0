//! Makes the lab's control plane the guests' k3s server: on their network and the pod network, with cluster DNS.
//!
//! Its own kubelet is a stand-in, so its Node is cordoned.

use std::net::Ipv4Addr;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use muster_lab::cluster::Daemon;
use muster_lab::process::{Process, Task};
use muster_lab::{CONTROL_PLANE, Json, K3S_VERSION};
use serde_json::{Value, json};

use crate::network::{self, SERVER, relay};
use crate::world::{World, port};

const API_PORT: u16 = 6443;
const POD_RANGE: &str = "10.42.0.0/16";
const CLUSTER_DNS: &str = "10.43.0.10";

pub struct ControlPlane {
    _address: Option<Task>,
    _flannel: Process,
    _dns: Process,
}

impl ControlPlane {
    /// It also starts the lab's scaler.
    pub async fn start(world: &World) -> Result<Self> {
        let (lab, cluster) = (&world.lab, &world.lab.cluster);
        let address = lab.hetzner.server(CONTROL_PLANE).and_then(|server| server.private_ip());
        ensure!(address == Some(SERVER), "the lab's server is at {address:?}, not {SERVER}");
        network::run(&format!("ip address add {SERVER}/16 dev private"))?;
        let (server_port, address) = match cluster.real_k3s() {
            Some(k3s) => {
                world.publish_k3s(&k3s.version, std::fs::read(&k3s.binary)?);
                (cluster.api_port(), None)
            }
            None => (API_PORT, Some(stand_in_for_k3s(world).await?)),
        };
        // Its kubelet is the lab's, which starts no container.
        lab.patch("nodes", CONTROL_PLANE, json!({"spec": {"unschedulable": true}})).await;

        let flannel = start_flannel(world).await?;
        // At a pod's address, so that a query crosses the pod network as it does in a real cluster.
        let node = lab.get("nodes", CONTROL_PLANE).await.context("the control plane has no Node")?;
        let (first, _) = node["spec"]["podCIDR"].text().split_once('/').context("its Node has no pod range")?;
        let dns_address = Ipv4Addr::from_bits(first.parse::<Ipv4Addr>()?.to_bits() + 2);
        network::add_address(dns_address)?;
        let dns = start_dns(world, dns_address).await?;

        lab.scaler.set_env("MUSTER_SERVER_URL", &format!("https://{SERVER}:{server_port}"));
        lab.scaler.start().await?;
        Ok(Self { _address: address, _flannel: flannel, _dns: dns })
    }
}

/// The API server then dials kubelets directly, without k3s's tunnel. The task serves the server's address.
async fn stand_in_for_k3s(world: &World) -> Result<Task> {
    let cluster = &world.lab.cluster;
    cluster.start_daemon_with(Daemon::ApiServer, &["--kubelet-preferred-address-types=InternalIP"]).await?;
    let ranges = ["--allocate-node-cidrs", &format!("--cluster-cidr={POD_RANGE}")];
    cluster.start_daemon_with(Daemon::ControllerManager, &ranges).await?;
    cluster.k3s_controller().await?;
    let https = json!([{"name": "https", "port": API_PORT}]);
    cluster.admin.apply(&endpoint_slice("default", "kubernetes", SERVER, https)).await?;
    world.publish_k3s(K3S_VERSION, include_str!("k3s.py").replace("@version@", K3S_VERSION).into());
    relay((SERVER, API_PORT), port(cluster.front.url())?).await
}

/// On the private interface. Through it the API server reaches pods.
async fn start_flannel(world: &World) -> Result<Process> {
    let (lab, folder) = (&world.lab, world.lab.folder());
    let has_range =
        async || lab.get("nodes", CONTROL_PLANE).await.is_some_and(|node| node["spec"]["podCIDR"].is_string());
    lab.eventually("the control plane has a pod range", has_range).await;
    // With iptables it would ask for the kernel module br_netfilter, which changes all bridges of this machine.
    let settings = json!({"Network": POD_RANGE, "Backend": {"Type": "vxlan"}, "EnableNFTables": true});
    std::fs::write(folder.join("flannel.json"), settings.to_string())?;

    let mut command = Command::new(world.images.join("bin/flanneld"));
    command.current_dir(folder).env("NODE_NAME", CONTROL_PLANE);
    command.args(["--kube-subnet-mgr", "--net-config-path=flannel.json", "--subnet-file=./flannel.env"]);
    command.args(["--iptables-forward-rules=false", "--set-node-network-unavailable=false"]);
    command.arg(format!("--iface={SERVER}")).arg("--kubeconfig-file").arg(lab.cluster.admin_kubeconfig());
    let (log, lease) = (folder.join("flannel.log"), folder.join("flannel.env"));
    let flannel = Process::spawn(&mut command, &log)?;
    lab.eventually("flannel runs on the control plane", async || lease.exists() || flannel.status().is_some()).await;
    ensure!(lease.exists(), "flannel ended on the control plane:\n{}", std::fs::read_to_string(log)?);
    Ok(flannel)
}

/// Runs CoreDNS at one of the namespace's addresses, and puts it behind the Service `kube-dns`.
async fn start_dns(world: &World, address: Ipv4Addr) -> Result<Process> {
    let (admin, kubeconfig) = (&world.lab.cluster.admin, world.lab.cluster.admin_kubeconfig());
    let ports = json!([{"name": "dns", "port": 53, "protocol": "UDP"}, {"name": "dns-tcp", "port": 53}]);
    let service = json!({
        "apiVersion": "v1", "kind": "Service", "metadata": {"name": "kube-dns", "namespace": "kube-system"},
        "spec": {"clusterIP": CLUSTER_DNS, "ports": ports},
    });
    admin.apply(&service).await?;
    admin.apply(&endpoint_slice("kube-system", "kube-dns", address, ports)).await?;

    let (folder, kubeconfig) = (world.lab.folder(), kubeconfig.display());
    let settings =
        format!(". {{\nbind {address}\nerrors\nkubernetes cluster.local {{\nkubeconfig {kubeconfig}\n}}\n}}\n");
    std::fs::write(folder.join("Corefile"), settings)?;
    Process::spawn(Command::new(world.images.join("bin/coredns")).current_dir(folder), &folder.join("coredns.log"))
}

fn endpoint_slice(namespace: &str, service: &str, address: Ipv4Addr, ports: Value) -> Value {
    json!({
        "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
        "metadata": {"name": service, "namespace": namespace, "labels": {"kubernetes.io/service-name": service}},
        "endpoints": [{"addresses": [address], "conditions": {"ready": true}}], "ports": ports,
    })
}
