//! The built image, as the chart's pod on a guest.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use muster_lab::{Json, NETWORK, manifest};
use serde_json::json;

use crate::guest::Guest;
use crate::network::GATEWAY;
use crate::world::{JOIN_DEADLINE, World, port};

pub const AGENT_PATH: &str = "/api/v1/namespaces/muster-system/services/muster:http/proxy/agent";
const PODS: &str = "pods?labelSelector=app.kubernetes.io/name=muster";

/// Stops the lab's own scaler, and returns once the pod leads.
pub async fn take_over(world: &World, guest: &Guest, helm: &Path) -> Result<()> {
    let lab = &world.lab;
    let image = std::fs::read(world.dist.join("muster-image-amd64.tar")).context("cannot read the image")?;
    lab.mirror.put("/image.tar", image);
    let import = "ctr --address=/run/k3s/containerd/containerd.sock --namespace=k8s.io images import -";
    guest.shell(&format!("curl -fsS {}/image.tar | {import}", world.near_mirror)).await?;

    lab.scaler.stop().await?;
    let secret = json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": {"name": "hetzner", "namespace": "muster-system"},
        "stringData": {"token": lab.hetzner.token()},
    });
    lab.apply(&secret.to_string()).await;
    lab.apply(&render(world, guest, helm)?).await;
    let leads = async || {
        let Some(pod) = lab.list(PODS).await.pop() else { return false };
        let lease = lab.get("leases", "muster-system/muster").await;
        pod.is_ready() && lease.is_some_and(|lease| lease["spec"]["holderIdentity"] == pod.name())
    };
    lab.eventually("the scaler's pod is Ready and leads", leads).await;
    world.passed("the image runs as the chart's pod, passes its probes, and leads");
    Ok(())
}

/// The server never boots.
pub async fn orders_and_returns_a_server(world: &World) {
    let lab = &world.lab;
    lab.apply(&manifest::pool("brief", "min: 1")).await;
    let server = world.ordered("brief").await;
    assert!(server.user_data.contains(AGENT_PATH), "the agent was to come from elsewhere");
    lab.delete("nodepools", "brief").await;
    lab.gone(&server.name).await;
    world.passed("the scaler's pod orders a server, and returns it");
}

/// Its machine is about to be rebooted and to leave.
pub async fn hand_back(world: &World) -> Result<()> {
    let lab = &world.lab;
    let pod = lab.list(PODS).await.pop().context("the scaler's pod is gone")?;
    ensure!(pod["status"]["containerStatuses"][0]["restartCount"] == 0, "the scaler's pod was restarted");
    lab.delete("deployments", "muster-system/muster").await;
    lab.eventually("the scaler's pod is gone", async || lab.list(PODS).await.is_empty()).await;
    lab.scaler.start().await
}

/// The chart's Deployment and Service. The lab has installed the rest.
fn render(world: &World, guest: &Guest, helm: &Path) -> Result<String> {
    let lab = &world.lab;
    let on_guest = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [guest.name]});
    let endpoint = format!("http://{GATEWAY}:{}/v1", port(lab.hetzner.endpoint())?);
    let values = json!({
        "clusterName": "lab",
        "hetzner": {"tokenSecret": "hetzner", "network": NETWORK},
        "extraEnv": [
            {"name": "HCLOUD_ENDPOINT", "value": endpoint}, {"name": "MUSTER_JOIN_DEADLINE", "value": JOIN_DEADLINE},
        ],
        // The only real kubelets are in pools, which the pod would otherwise avoid.
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {
            "nodeSelectorTerms": [{"matchExpressions": [on_guest]}],
        }}},
    });
    let file = lab.folder().join("values.json");
    std::fs::write(&file, values.to_string())?;
    let mut command = Command::new(helm);
    command.args(["template", "muster", concat!(env!("CARGO_MANIFEST_DIR"), "/../packaging/chart")]);
    let output = command.args(["--namespace=muster-system", "--show-only=templates/scaler.yaml", "--values"]).arg(file);
    let output = output.output().context("cannot run helm")?;
    ensure!(output.status.success(), "helm failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}
