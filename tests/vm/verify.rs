//! `muster verify`, with servers that have a public and a private interface.

use std::time::Duration;

use muster_lab::hetzner::Server;
use muster_lab::process::Process;
use muster_lab::{Json, manifest};
use serde_json::{Value, json};

use crate::registry;
use crate::world::{FLANNEL_ADDRESS, World, profile};

/// It has the default route. The cluster's flannel is on the other.
const PUBLIC_INTERFACE: &str = "eth0";

/// A finished run of `muster verify`.
struct Run {
    passed: bool,
    output: String,
    report: String,
    server: Server,
    /// Those of the server's Node, as it was last seen.
    annotations: Value,
}

pub async fn passes(world: &World) {
    let Run { passed, output, server, annotations, .. } = run(world, "sound", json!({})).await;
    assert!(passed, "{output}");
    // The k3s server's Node has a private InternalIP, flannel on that, and an ExternalIP.
    let addresses = ["alpha.kubernetes.io/provided-node-ip", FLANNEL_ADDRESS].map(|key| &annotations[key]);
    assert_eq!(json!(addresses), json!([server.private_ip(), server.private_ip()]));
    let external = format!(r#""--node-external-ip","{}""#, server.public_ipv4.unwrap());
    assert!(annotations["k3s.io/node-args"].text().contains(&external), "{annotations}");
    world.passed("`muster verify` passes, and returns the server");
}

pub async fn names_flannel_on_the_wrong_interface(world: &World) {
    let Run { passed, output, report, server, annotations } =
        run(world, "astray", json!({"flannel-iface": PUBLIC_INTERFACE})).await;
    let public = server.public_ipv4.unwrap().to_string();
    assert_eq!(annotations[FLANNEL_ADDRESS], public);

    let cause = "flannel is on the wrong interface";
    let first_failure = output.lines().find(|line| line.contains("  failed  ")).unwrap_or_default();
    assert!(!passed && first_failure.contains(cause) && first_failure.contains("flannel-iface"), "{output}");
    assert!(report.contains(cause) && !report.contains(&public), "{report}");
    world.passed("`muster verify` fails when flannel is on the wrong interface, names that, and returns the server");
}

/// Boots the one server that it has the scaler buy, which must be deleted by the time that it ends.
async fn run(world: &World, pool: &str, k3s_config: Value) -> Run {
    let lab = &world.lab;
    lab.apply(&profile(pool, &world.near_mirror, k3s_config)).await;
    lab.apply(&manifest::pool(pool, &format!("node: {{profile: {pool}}}"))).await;
    let [log, report] = ["log", "report"].map(|kind| lab.folder().join(format!("verify-{pool}.{kind}")));
    let mut command = lab.scaler.command();
    command.env("KUBECONFIG", lab.cluster.admin_kubeconfig());
    command.args(["verify", "--yes", "--pool", pool, "--pod-image", registry::IMAGE]);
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
        if let Some(node) = lab.get("nodes", &server.name).await {
            annotations = node["metadata"]["annotations"].clone();
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    };
    let output = read(&log);
    print!("{output}");
    assert!(lab.servers().iter().all(|left| left.labels["muster.k3s/pool"] != pool), "a server is still billed");
    lab.gone(&server.name).await;
    Run { passed: status.success(), output, report: read(&report), server, annotations }
}
