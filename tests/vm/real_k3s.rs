//! `muster verify` with real k3s as server and agent. Of the lab, only Hetzner and the mirror take part.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use muster_lab::CONTROL_PLANE;
use muster_lab::api::{Api, Credential, Identity, documents};
use serde_json::json;

use crate::control_plane::{API_PORT, start_dns};
use crate::guest::Guest;
use crate::network::{GATEWAY, SERVER};
use crate::world::World;
use crate::{registry, verify};

const MANIFESTS: [&str; 3] = [
    include_str!("../../packaging/manifests/crds.yaml"),
    include_str!("../../packaging/manifests/rbac.yaml"),
    include_str!("../../packaging/manifests/policies.yaml"),
];

pub async fn run(world: &World, binary: &Path) -> Result<()> {
    let lab = &world.lab;
    let (server, url) = (boot_server(world, binary)?, format!("https://{SERVER}:{API_PORT}"));
    let is_ready = format!("k3s kubectl wait --for=condition=Ready node/{CONTROL_PLANE}");
    lab.eventually("the k3s server is Ready", async || server.shell(&is_ready).await.is_ok()).await;
    world.passed("real k3s runs as the server");

    let kubeconfig = lab.folder().join("k3s.kubeconfig");
    let text = server.shell("cat /etc/rancher/k3s/k3s.yaml").await?;
    std::fs::write(&kubeconfig, text.replace("127.0.0.1", &SERVER.to_string()))?;
    let read =
        async |file| anyhow::Ok(server.shell(&format!("cat /var/lib/rancher/k3s/server/tls/{file}")).await? + "\n");
    let identity = Identity { certificate: read("client-admin.crt").await?, key: read("client-admin.key").await? };
    let admin = Api::new(&url, &read("server-ca.crt").await?, Credential::Certificate(identity))?;
    let _dns = start_dns(world, &admin, &kubeconfig, GATEWAY).await?;
    let pool = verify::pool(world, "real", json!({}));
    for manifest in MANIFESTS.into_iter().chain(pool.iter().map(String::as_str)) {
        for object in documents(manifest)? {
            // A resource is served a moment after it is defined.
            lab.eventually(&format!("k3s takes a {}", object["kind"]), async || admin.apply(&object).await.is_ok())
                .await;
        }
    }

    lab.scaler.set_env("KUBECONFIG", &kubeconfig.to_string_lossy());
    lab.scaler.set_env("MUSTER_SERVER_URL", &url);
    lab.scaler.start().await?;
    let run = verify::run(world, &admin, &kubeconfig, "real").await;
    ensure!(run.passed, "`muster verify` failed with real k3s");
    world.passed("`muster verify` passes with real k3s");
    Ok(())
}

/// Its add-ons are off, since their images cannot be pulled here.
fn boot_server(world: &World, binary: &Path) -> Result<Guest> {
    let advice = || format!("cannot run {}: set MUSTER_TEST_K3S to the k3s binary for amd64", binary.display());
    let said = Command::new(binary).arg("--version").output().with_context(advice)?.stdout;
    let said = String::from_utf8_lossy(&said);
    let version = said.split_whitespace().nth(2).with_context(advice)?;
    world.publish_k3s(version, std::fs::read(binary)?);

    let config = json!({
        "node-name": CONTROL_PLANE, "node-ip": SERVER, "flannel-iface": "eth1", "pause-image": registry::IMAGE,
        "disable": ["coredns", "local-storage", "metrics-server", "traefik"],
    });
    let mut server = world.lab.hetzner.server(CONTROL_PLANE).context("the lab has no server")?;
    server.user_data = format!(
        "#!/bin/sh -e
        curl -fsS -o /usr/local/bin/k3s {}/k3s/{version}/k3s
        chmod +x /usr/local/bin/k3s
        mkdir -p /etc/rancher/k3s
        echo '{config}' >/etc/rancher/k3s/config.yaml
        echo '{}' >/etc/rancher/k3s/registries.yaml
        systemd-run --unit=k3s --property=Delegate=yes --property=Restart=always /usr/local/bin/k3s server\n",
        world.near_mirror,
        registry::settings(),
    );
    Ok(world.boot_server(&server))
}
