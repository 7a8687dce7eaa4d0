//! Hetzner's own cloud controller, in place of its stand-in.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::Lab;
use crate::installer::{Like, addons};
use crate::json::Json;
use crate::process::{Process, Task};

pub fn start(lab: &Lab, binary: &Path, like: Like) -> Result<Task> {
    let mut command = Command::new(binary);
    command.env_clear().envs(lab.offline_guard()).arg("--kubeconfig").arg(lab.cluster.admin_kubeconfig());
    command.args(["--allow-untagged-cloud", "--cloud-provider=hcloud", "--leader-elect=false"]);
    command.args(["--secure-port=0", "--webhook-secure-port=0", "--route-reconciliation-period=2s"]);
    command.args(["--allocate-node-cidrs=true", &format!("--cluster-cidr={}", like.setup().pod_ranges[0])]);
    command.env("HCLOUD_ENDPOINT", lab.hetzner.endpoint()).env("HCLOUD_TOKEN", lab.hetzner.token());
    // That check would ask the metadata service.
    command.env("HCLOUD_NETWORK_DISABLE_ATTACHED_CHECK", "true");
    command.env("HCLOUD_METRICS_ENABLED", "false").env("HCLOUD_LOAD_BALANCERS_ENABLED", "false");
    for variable in addons::cloud_controller_variables(like) {
        command.env(variable.name(), variable["value"].text());
    }
    let log = lab.folder().join("cloud-controller.log");
    let process = Process::spawn(&mut command, &log)?;
    Ok(Task::spawn(async move {
        let status = process.ended().await;
        eprintln!("lab: the cloud controller ended with {status}:\n{}", crate::process::read_log(&log));
    }))
}
