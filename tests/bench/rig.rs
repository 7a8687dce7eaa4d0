//! A lab with one of the two autoscalers on it.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use muster_lab::fleet::Boot;
use muster_lab::net::Port;
use muster_lab::process::Process;
use muster_lab::{Json, Lab, NETWORK, Options, manifest};
use serde_json::json;

use crate::args::{Bench, Contender};

const STATUS: &str = "kube-system/cluster-autoscaler-status";
/// While a CRD is younger than this, the API server holds each new object of it back for as long.
const CRD_IS_NEW: Duration = Duration::from_secs(2);

/// What an autoscaler may buy: for Muster one pool, for Cluster Autoscaler a pool for each type.
pub struct Range<'a> {
    pub server_types: &'a [&'a str],
    pub location: &'a str,
    pub min: usize,
    /// A network holds only 100 servers.
    pub has_network: bool,
    /// What Cluster Autoscaler gives its servers.
    pub user_data: &'a str,
}

impl<'a> Range<'a> {
    pub fn of(server_types: &'a [&'a str]) -> Self {
        Self { server_types, location: "fsn1", min: 0, has_network: true, user_data: "#cloud-config\n" }
    }
}

pub struct Rig {
    // Dropped before the lab that it talks to.
    rival: Option<(Process, Port)>,
    pub lab: Lab,
}

impl Rig {
    /// No autoscaler runs yet, and no server boots by itself.
    pub async fn new(bench: &Bench) -> Result<Self> {
        Self::with(bench, Lab::options()).await
    }

    pub async fn with(bench: &Bench, options: Options) -> Result<Self> {
        let lab = options.without_scaler().product_from(&bench.product).try_start().await?;
        lab.fleet.before_boot(|_, _| Boot::Held);
        if bench.without_steering {
            lab.scaler.set_env("MUSTER_STEERING", "false");
        }
        tokio::time::sleep(CRD_IS_NEW).await;
        Ok(Self { rival: None, lab })
    }

    /// Returns once it has read the cluster. Both have their default settings.
    pub async fn start(&mut self, contender: &Contender, range: &Range<'_>) -> Result<()> {
        match contender {
            Contender::Muster => {
                let hetzner = json!({
                    "serverTypes": range.server_types, "locations": [range.location],
                    "network": if range.has_network { NETWORK } else { "" },
                    // No pod talks to another here.
                    "addresses": (!range.has_network).then(|| json!({"nodeIP": "Public", "flannelInterface": "Public"})),
                    // So that Cluster Autoscaler can be measured with the same servers.
                    "labels": {"hcloud/node-group": range.server_types[0]},
                });
                let spec = json!({"min": range.min, "max": 2000, "hetzner": hetzner, "scaleDown": null});
                self.lab.apply(&manifest::pool("workers", &spec.to_string())).await;
                self.lab.scaler.start().await?;
                self.lab.pool_reports("workers", "Ready").await;
                Ok(())
            }
            Contender::ClusterAutoscaler(program) => self.start_rival(Command::new(program), range).await,
        }
    }

    async fn start_rival(&mut self, mut command: Command, range: &Range<'_>) -> Result<()> {
        let lab = &self.lab;
        // The scaler's environment has the simulator's address and token, and shuts out every other host.
        command.env_clear().envs(lab.scaler.environment());
        command.env("HCLOUD_CLOUD_INIT", BASE64_STANDARD.encode(range.user_data)).env("HCLOUD_IMAGE", "ubuntu-24.04");
        command.envs(range.has_network.then_some(("HCLOUD_NETWORK", NETWORK)));
        command.arg("--cloud-provider=hetzner");
        let Range { min, location, .. } = range;
        command.args(range.server_types.iter().map(|name| format!("--nodes={min}:1000:{name}:{location}:{name}")));
        self.rival = Some(run_cluster_autoscaler(lab, command).await?);
        Ok(())
    }

    pub fn stop(&mut self) {
        self.rival = None;
        self.lab.scaler.kill();
    }

    pub fn pid(&self) -> Result<u32> {
        let rival = self.rival.as_ref().map(|(process, _)| process.id());
        rival.or(self.lab.scaler.pid()).context("no autoscaler is running")
    }
}

/// Returns once it has looked at the cluster. `command` has its provider's settings.
pub async fn run_cluster_autoscaler(lab: &Lab, mut command: Command) -> Result<(Process, Port)> {
    for (plural, key) in [("configmaps", STATUS), ("leases", "kube-system/cluster-autoscaler")] {
        lab.cluster.admin.delete(plural, key).await?;
    }
    let port = Port::reserve()?;
    command.arg(format!("--address=127.0.0.1:{}", port.number)).arg("--kubeconfig").arg(lab.cluster.admin_kubeconfig());
    let log = lab.folder().join("cluster-autoscaler.log");
    let process = Process::spawn(&mut command, &log)?;
    let has_looked = async || {
        assert!(process.status().is_none(), "{}", std::fs::read_to_string(&log).unwrap_or_default());
        let status = lab.get("configmaps", STATUS).await.unwrap_or_default();
        status["data"]["status"].text().contains("autoscalerStatus: Running")
    };
    lab.eventually("Cluster Autoscaler has looked at the cluster", has_looked).await;
    Ok((process, port))
}
