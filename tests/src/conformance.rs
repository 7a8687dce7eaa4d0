//! `muster-lab conformance`: Hetzner's own cloud controller, against the simulator and Muster's nodes.
//!
//! It is to do what the scenarios see its stand-in do.

use std::path::Path;

use anyhow::{Result, ensure};
use muster_lab::host::Hardware;
use muster_lab::installer::{CLUSTER, Installer, Like};
use muster_lab::{Json, Lab, manifest};
use serde_json::{Value, json};

pub async fn run(binary: &Path) -> Result<()> {
    let start = async |like| {
        let options = Lab::options().like(like).real_cloud_controller(binary);
        options.scaler_env("MUSTER_PLACEMENT_PATIENCE", "15s").try_start().await
    };
    let usual = Like::new(Installer::HetznerK3s);

    println!("As hetzner-k3s installs it, with a network and routes:");
    let lab = start(usual).await?;
    bought_node(&lab, &["ExternalIP", "Hostname", "InternalIP"], true).await?;
    foreign_machine(&lab).await?;
    drop(lab);

    println!("Without a network:");
    let lab = start(Like { private_node_ip: false, ..usual }).await?;
    bought_node(&lab, &["ExternalIP", "Hostname"], false).await?;
    private_node_ip(&lab).await;
    drop(lab);

    println!("As kube-hetzner installs it, with two IP families and therefore no routes:");
    let lab = start(Like { dual_stack: true, ..Like::new(Installer::KubeHetzner) }).await?;
    bought_node(&lab, &["ExternalIP", "Hostname", "InternalIP"], false).await
}

async fn bought_node(lab: &Lab, address_types: &[&str], is_routed: bool) -> Result<()> {
    lab.apply(&manifest::pool("workers", "min: 1")).await;
    let name = lab.settled("workers", 1).await.remove(0);
    let (node, server) = (lab.get("nodes", &name).await.unwrap_or_default(), lab.servers().remove(0));
    let mut types: Vec<_> = node["status"]["addresses"].items().iter().map(|it| it["type"].text()).collect();
    types.sort_unstable();
    ensure!(types == address_types, "{name} has the addresses {}", node["status"]["addresses"]);
    for (key, value) in [
        ("node.kubernetes.io/instance-type", "cx23"),
        ("topology.kubernetes.io/region", "fsn1"),
        ("topology.kubernetes.io/zone", "fsn1-dc14"),
        ("instance.hetzner.cloud/provided-by", "cloud"),
    ] {
        ensure!(node.label(key) == Some(value), "{name} has {key}={:?}", node.label(key));
    }
    println!("  ok  a bought node is initialised, with the addresses and labels that Muster expects");

    let has_route = || {
        let Some(attachment) = server.networks.first() else { return false };
        lab.hetzner
            .with(|project| project.routes(attachment.network))
            .iter()
            .any(|route| route.gateway == attachment.ip)
    };
    if is_routed {
        lab.eventually("the node has its route", async || has_route()).await;
        println!("  ok  it gets a route");
    }
    lab.apply(&manifest::deployment("web", 1, "100m", "spec: {nodeSelector: {muster.k3s/pool: workers}}")).await;
    ensure!(lab.running("web", 1).await[0].node() == name, "the pod needed another server");
    println!("  ok  it takes a pod");

    lab.delete("nodepools", "workers").await;
    lab.gone(&name).await;
    lab.eventually("its route is gone", async || !has_route()).await;
    println!("  ok  it goes, and leaves no route");
    Ok(())
}

async fn complaint(lab: &Lab, words: &str) -> Value {
    let complains = |machine: &Value| machine["status"]["error"].text().contains(words);
    lab.eventually(&format!("a Machine reports `{words}`"), async || {
        lab.list("machines").await.into_iter().find(complains)
    })
    .await
}

async fn foreign_machine(lab: &Lab) -> Result<()> {
    lab.apply(&manifest::pool("edge", "hetzner: null")).await;
    let invitation = lab.muster(&["invite", "--pool", "edge", "--name", "garage"]).await;
    lab.fleet.add_machine("garage", Hardware::default()).await?.run(&invitation.stdout)?;
    complaint(lab, "HCLOUD_NETWORK_ROUTES_ENABLED=false").await;
    println!("  ok  a machine that is no cloud server gets no route, and its Machine says so");
    Ok(())
}

async fn private_node_ip(lab: &Lab) {
    let spec = json!({"min": 1, "hetzner": {"network": CLUSTER, "addresses": {"nodeIP": "Private"}}});
    lab.apply(&manifest::pool("forced", &spec.to_string())).await;
    complaint(lab, "has not initialised").await;
    lab.pool_reports("forced", "NodeTakesNoPods").await;
    println!("  ok  a node with a private node-ip is not initialised, and its pool buys no more");
}
