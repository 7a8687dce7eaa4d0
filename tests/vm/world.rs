//! The lab and the network around the guests, and what all machines' stories need from them.

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result};
use muster_lab::fleet::Boot;
use muster_lab::hetzner::{Server, Status};
use muster_lab::json::{random_hex, sha256};
use muster_lab::process::Task;
use muster_lab::{Json, Lab, manifest};
use serde_json::{Value, json};

use crate::guest::{Blueprint, Guest};
use crate::internet::Internet;
use crate::network::{API_SERVICE, GATEWAY, Interface, Network, SERVER, relay};
use crate::registry;

/// A bought server may be emulated on a busy machine.
pub const JOIN_DEADLINE: &str = "40m";
/// Where a node's flannel tells the others to send its pods' traffic.
pub const FLANNEL_ADDRESS: &str = "flannel.alpha.coreos.com/public-ip";

pub struct World {
    pub internet: Internet,
    /// The mirror's address inside the private network.
    pub near_mirror: String,
    pub agent_checksum: String,
    pub dist: PathBuf,
    pub images: PathBuf,
    network: Network,
    began: Instant,
    _tasks: Vec<Task>,
    // Dropped last, since the others write to its folder.
    pub lab: Lab,
}

pub fn port(url: &str) -> Result<u16> {
    reqwest::Url::parse(url)?.port().with_context(|| format!("{url} has no port"))
}

/// A NodeProfile that takes k3s from `mirror`, and images from the test's registry.
pub fn profile(name: &str, mirror: &str, mut k3s_config: Value) -> String {
    k3s_config["pause-image"] = json!(registry::IMAGE);
    let spec = json!({
        "mirror": format!("{mirror}/k3s"), "shutdownTimeout": "150s", "k3sConfig": k3s_config,
        "registries": registry::settings(),
    });
    json!({"apiVersion": "muster.k3s/v1alpha1", "kind": "NodeProfile", "metadata": {"name": name}, "spec": spec})
        .to_string()
}

/// A pod that runs a shell script on that node. `spec` has its further settings.
pub fn pod(name: &str, node: &str, script: &str, mut spec: Value) -> String {
    spec["containers"] = json!([{"name": "main", "image": registry::IMAGE, "command": ["/bin/sh", "-c", script]}]);
    spec["nodeSelector"] = json!({"kubernetes.io/hostname": node});
    manifest::pod(name, "10m", &json!({"spec": spec}).to_string())
}

impl World {
    /// The scaler is not started yet, and the mirror has no k3s that runs on a guest.
    pub async fn start(images: &Path, dist: &Path) -> Result<Self> {
        let began = Instant::now();
        let options = Lab::options().without_scaler().reachable_as(&SERVER.to_string()).reachable_as(API_SERVICE);
        let lab = options.try_start().await?;
        lab.fleet.before_boot(|_, _| Boot::Held);
        lab.scaler.set_env("MUSTER_JOIN_DEADLINE", JOIN_DEADLINE);

        let network = Network::start(lab.folder())?;
        let (mirror_port, hetzner_port) = (port(&lab.mirror.agent_url())?, port(lab.hetzner.endpoint())?);
        let internet = Internet::start(mirror_port).await?;
        let tasks = vec![
            relay((GATEWAY, mirror_port), mirror_port).await?,
            relay((GATEWAY, hetzner_port), hetzner_port).await?,
            registry::start(&images.join("busybox.tar")).await?,
        ];

        let agent = std::fs::read(dist.join("muster-agent-linux-amd64")).context("cannot read the static agent")?;
        let agent_checksum = sha256(&agent);
        lab.mirror.put("/agent/muster-agent-linux-amd64", agent);
        let near_mirror = format!("http://{GATEWAY}:{mirror_port}");
        lab.scaler.set_env("MUSTER_AGENT_URL", &format!("{near_mirror}/agent"));
        lab.scaler.set_env("MUSTER_AGENT_SHA256", &format!("amd64={agent_checksum}"));
        Ok(Self {
            internet,
            near_mirror,
            agent_checksum,
            dist: dist.to_owned(),
            images: images.to_owned(),
            network,
            began,
            _tasks: tasks,
            lab,
        })
    }

    pub fn publish_k3s(&self, version: &str, binary: Vec<u8>) {
        self.lab.mirror.put(&format!("/k3s/{version}/sha256sum-amd64.txt"), format!("{}  k3s\n", sha256(&binary)));
        self.lab.mirror.put(&format!("/k3s/{version}/k3s"), binary);
    }

    pub fn passed(&self, behaviour: &str) {
        println!("{:>5}s  ok: {behaviour}", self.began.elapsed().as_secs());
    }

    pub fn boot(&self, blueprint: &Blueprint) -> Guest {
        Guest::boot(&self.images, self.lab.folder(), &self.network, blueprint).unwrap()
    }

    /// The pool's server, once it has been ordered and started.
    pub async fn ordered(&self, pool: &str) -> Server {
        let is_ours = |server: &Server| server.labels["muster.k3s/pool"] == pool && server.status == Status::Running;
        let look = async || self.lab.servers().into_iter().find(is_ours);
        self.lab.eventually(&format!("a server is ordered for {pool}"), look).await
    }

    /// Boots a stock image with the interfaces and the user data that the server was ordered with.
    pub fn boot_server(&self, server: &Server) -> Guest {
        let interfaces = [server.public_ipv4.map(Interface::Public), server.private_ip().map(Interface::Private)];
        // Without an SSH key, Hetzner gives root a password that must be changed at the first login.
        let root = json!({"name": "root", "password": random_hex(16), "type": "text"});
        let password = format!("#cloud-config\n{}\n", json!({"chpasswd": {"expire": true, "users": [root]}}));
        self.boot(&Blueprint {
            name: &server.name,
            disk: "stock.img",
            firmware: ("Hetzner", &server.id.to_string()),
            interfaces: &interfaces.into_iter().flatten().collect::<Vec<_>>(),
            user_data: &server.user_data,
            vendor_data: if server.ssh_keys.is_empty() { &password } else { "" },
        })
    }

    /// The Node, once it is Ready, takes pods, and its agent says so too.
    pub async fn in_service(&self, name: &str) -> Value {
        let look = async || {
            let (machine, node) = (self.lab.get("machines", name).await?, self.lab.get("nodes", name).await?);
            let is_open = node["spec"]["unschedulable"].is_null() && node["spec"]["taints"].items().is_empty();
            (machine["status"]["stage"] == "Ready" && node.is_ready() && is_open).then_some(node)
        };
        self.lab.eventually(&format!("{name} is in service"), look).await
    }

    /// Runs a pod that, asked to stop, works for `seconds` more and then says so over the network.
    pub async fn run_pod(&self, name: &str, node: &str, seconds: u32, priority_class: &str) {
        let report = |event| format!("wget -q -O - {}/{event}/{name}", self.near_mirror);
        let script = format!(
            "trap '{}; sleep {seconds}; {}; exit 0' TERM; {}; sleep inf & wait",
            report("stopping"),
            report("stopped"),
            report("started")
        );
        let spec = json!({"terminationGracePeriodSeconds": 120, "priorityClassName": priority_class});
        self.lab.apply(&pod(name, node, &script, spec)).await;
        let runs =
            async || self.heard("started", name).is_some() && self.lab.get("pods", name).await.unwrap().is_ready();
        self.lab.eventually(&format!("pod {name} runs"), runs).await;
    }

    /// Where in the order of all such events the pod reported this one.
    pub fn heard(&self, event: &str, pod: &str) -> Option<usize> {
        self.lab.mirror.requests().iter().position(|path| *path == format!("/{event}/{pod}"))
    }

    pub fn assert_evicted_and_given_its_time(&self, pod: &str, node: &str) {
        let is_eviction = |write: &&muster_lab::cluster::Write| write.resource == "pods/eviction" && write.name == pod;
        let audit = self.lab.cluster.audit();
        let evictor = audit.iter().filter(is_eviction).find(|write| write.succeeded()).map(|write| write.user.clone());
        assert_eq!(evictor, Some(format!("system:node:{node}")), "who evicted {pod}");
        assert!(self.heard("stopped", pod).is_some(), "{pod} was cut short, or had no network at its end");
    }

    /// Returns once the kubelet has reported from the next boot.
    pub async fn reboot(&self, guest: &Guest) {
        self.begin_reboot(guest).await.await;
    }

    pub async fn begin_reboot(&self, guest: &Guest) -> impl Future<Output = ()> {
        let boot = async || self.lab.get("nodes", &guest.name).await.unwrap()["status"]["nodeInfo"]["bootID"].take();
        let before = boot().await;
        // From a unit of its own and a moment later, so that the shell can still answer.
        guest.shell("systemd-run --on-active=2 --timer-property=AccuracySec=100ms systemctl reboot").await.unwrap();
        async move { self.lab.eventually(&format!("{} is back", guest.name), async || boot().await != before).await }
    }
}
