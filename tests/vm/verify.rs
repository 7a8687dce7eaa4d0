//! `muster verify`, with servers that have a public and a private interface.

use std::path::Path;
use std::time::Duration;

use muster_lab::api::Api;
use muster_lab::hetzner::Server;
use muster_lab::manifest;
use muster_lab::process::Process;
use serde_json::{Value, json};

use crate::registry;
use crate::world::{FLANNEL_ADDRESS, World, profile};

/// It has the default route. The cluster's flannel is on the other.
const PUBLIC_INTERFACE: &str = "eth0";

/// A finished run of `muster verify`.
pub struct Run {
    pub passed: bool,
    output: String,
    report: String,
    server: Server,
    /// Those of the server's Node, as it was last seen.
    annotations: Value,
}

pub async fn passes(world: &World) {
    let Run { passed, output, server, annotations, .. } = in_the_lab(world, "sound", json!({})).await;
    assert!(passed, "{output}");
    // The k3s server's Node has a private InternalIP, flannel on that, and an ExternalIP.
    let addresses = ["k3s.io/internal-ip", FLANNEL_ADDRESS, "k3s.io/external-ip"].map(|key| &annotations[key]);
    assert_eq!(json!(addresses), json!([server.private_ip(), server.private_ip(), server.public_ipv4]));
    world.passed("`muster verify` passes, and returns the server");
}

pub async fn names_flannel_on_the_wrong_interface(world: &World) {
    let Run { passed, output, report, server, annotations } =
        in_the_lab(world, "astray", json!({"flannel-iface": PUBLIC_INTERFACE})).await;
    let public = server.public_ipv4.unwrap().to_string();
    assert_eq!(annotations[FLANNEL_ADDRESS], public);

    let cause = "flannel is on the wrong interface";
    let first_failure = output.lines().find(|line| line.contains("  failed  ")).unwrap_or_default();
    assert!(!passed && first_failure.contains(cause) && first_failure.contains("flannel-iface"), "{output}");
    assert!(report.contains(cause) && !report.contains(&public), "{report}");
    world.passed("`muster verify` fails when flannel is on the wrong interface, names that, and returns the server");
}

async fn in_the_lab(world: &World, name: &str, k3s_config: Value) -> Run {
    let lab = &world.lab;
    for object in pool(world, name, k3s_config) {
        lab.apply(&object).await;
    }
    let run = run(world, &lab.cluster.admin, &lab.cluster.admin_kubeconfig(), name).await;
    lab.gone(&run.server.name).await;
    run
}

/// A profile, and a pool that has it.
pub fn pool(world: &World, name: &str, k3s_config: Value) -> [String; 2] {
    [profile(name, &world.near_mirror, k3s_config), manifest::pool(name, &format!("node: {{profile: {name}}}"))]
}

/// Boots the one server that it has the scaler buy, which must be deleted by the time that it ends.
pub async fn run(world: &World, admin: &Api, kubeconfig: &Path, pool: &str) -> Run {
    let lab = &world.lab;
    let [log, report] = ["log", "report"].map(|kind| lab.folder().join(format!("verify-{pool}.{kind}")));
    let mut command = lab.scaler.command();
    command.env("KUBECONFIG", kubeconfig).args(["verify", "--yes", "--pool", pool, "--pod-image", registry::IMAGE]);
    command.arg(format!("--timeout={}s", muster_lab::patience().as_secs())).arg("--report").arg(&report);
    let verify = Process::spawn(&mut command, &log).unwrap();
    let read = |file| std::fs::read_to_string(file).unwrap();

    let server = tokio::select! {
        server = world.ordered(pool) => server,
        status = verify.ended() => panic!("`muster verify` ended with {status} and no server:\n{}", read(&log)),
    };
    let _guest = world.boot_server(&server);
    let mut annotations = Value::Null;
    let status = loop {
        if let Some(status) = verify.status() {
            break status;
        }
        if let Ok(Some(node)) = admin.get("nodes", &server.name).await {
            annotations = node["metadata"]["annotations"].clone();
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    };
    let output = read(&log);
    print!("{output}");
    assert!(lab.servers().iter().all(|left| left.labels["muster.k3s/pool"] != pool), "a server is still billed");
    Run { passed: status.success(), output, report: read(&report), server, annotations }
}
