//! The lab as the guests' cluster, and what both machines' stories need from it.

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result};
use muster_lab::json::sha256;
use muster_lab::{Json, K3S_VERSION, Lab, manifest};
use serde_json::{Value, json};

use crate::guest::{Blueprint, Guest};
use crate::network::{API_SERVICE, GATEWAY, Internet};

/// The bought server waits for the other machine to boot, join and run the scaler.
pub const JOIN_DEADLINE: &str = "40m";

pub struct World {
    pub lab: Lab,
    pub internet: Internet,
    /// The mirror's address inside the private network.
    pub near_mirror: String,
    pub agent_checksum: String,
    pub dist: PathBuf,
    images: PathBuf,
    began: Instant,
}

pub fn port(url: &str) -> Result<u16> {
    reqwest::Url::parse(url)?.port().with_context(|| format!("{url} has no port"))
}

impl World {
    pub async fn start(images: &Path, dist: &Path) -> Result<Self> {
        let began = Instant::now();
        let options = Lab::options().without_scaler().reachable_as(&GATEWAY.to_string()).reachable_as(API_SERVICE);
        let lab = options.try_start().await?;
        let mirror_port = port(&lab.mirror.agent_url())?;
        let internet = Internet::start(mirror_port).await?;

        let agent = std::fs::read(dist.join("muster-agent-linux-amd64")).context("cannot read the static agent")?;
        let agent_checksum = sha256(&agent);
        lab.mirror.put("/agent/muster-agent-linux-amd64", agent);
        let k3s = include_str!("k3s.py").replace("@version@", K3S_VERSION);
        lab.mirror.put(&format!("/k3s/{K3S_VERSION}/sha256sum-amd64.txt"), format!("{}  k3s\n", sha256(&k3s)));
        lab.mirror.put(&format!("/k3s/{K3S_VERSION}/k3s"), k3s);

        lab.scaler.set_env("MUSTER_SERVER_URL", &format!("https://{GATEWAY}:{}", port(lab.cluster.front.url())?));
        lab.scaler.set_env("MUSTER_JOIN_DEADLINE", JOIN_DEADLINE);
        // It orders as the chart's pod would, so that a server can boot before that pod runs.
        lab.scaler.set_env("MUSTER_AGENT_URL", "");
        lab.scaler.set_env("MUSTER_AGENT_SHA256", "");
        lab.scaler.set_env("MUSTER_AGENT_SERVICE", "muster-system/muster:http");
        lab.scaler.start().await?;
        let near_mirror = format!("http://{GATEWAY}:{mirror_port}");
        Ok(Self { lab, internet, near_mirror, agent_checksum, dist: dist.to_owned(), images: images.to_owned(), began })
    }

    pub fn passed(&self, behaviour: &str) {
        println!("{:>5}s  ok: {behaviour}", self.began.elapsed().as_secs());
    }

    pub fn boot(&self, blueprint: &Blueprint) -> Guest {
        Guest::boot(&self.images, self.lab.folder(), blueprint).unwrap()
    }

    pub async fn add_profile(&self, name: &str, mirror: &str) {
        let spec = json!({"mirror": format!("{mirror}/k3s"), "shutdownTimeout": "150s"});
        let profile = json!({"apiVersion": "muster.k3s/v1alpha1", "kind": "NodeProfile", "metadata": {"name": name}, "spec": spec});
        self.lab.apply(&profile.to_string()).await;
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
            "trap '{}; sleep {seconds}; {}; exit 0' TERM; {}; while :; do sleep 1; done",
            report("stopping"),
            report("stopped"),
            report("started")
        );
        let container = json!({"name": "main", "image": "example.invalid/app:1", "command": ["/bin/sh", "-c", script]});
        let spec = json!({
            "containers": [container], "nodeSelector": {"kubernetes.io/hostname": node}, "dnsPolicy": "Default",
            "terminationGracePeriodSeconds": 120, "priorityClassName": priority_class,
        });
        self.lab.apply(&manifest::pod(name, "10m", &json!({"spec": spec}).to_string())).await;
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
