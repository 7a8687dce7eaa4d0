//! What `muster plan -f` uses for large inputs, and how that grows with them.

use std::fs::File;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Result, ensure};
use muster_lab::hetzner::CATALOG;
use muster_lab::manifest;
use serde_json::{Value, json};

use crate::args::Bench;
use crate::crowd;
use crate::table::Table;
use crate::usage::{cpu_seconds, peak_mebibytes};

const DUMPED_PODS: usize = 15_000;

struct Used {
    cpu_seconds: f64,
    mebibytes: f64,
}

pub fn measure(bench: &Bench, table: &mut Table) -> Result<()> {
    type Input = fn(usize) -> String;
    for (what, input, size) in [
        ("10 times 300 budgets without a status", budgets as Input, 300),
        ("10 times 1,000 replicas of one anti-affine app", anti_affine, 1000),
        ("10 times 100 pools", pools, 100),
    ] {
        let (tenth, whole) = (plan(bench, &input(size))?.cpu_seconds, plan(bench, &input(10 * size))?.cpu_seconds);
        table.add_row(&format!("CPU for {what}"), "≤ 12 times", &format!("{:.1} times, {whole:.2} s", whole / tenth));
    }
    let dump = dump();
    for (format, text) in [("JSON", dump.to_string()), ("YAML", serde_saphyr::to_string(&dump)?)] {
        let (size, used) = (text.len() as f64 / f64::from(1 << 20), plan(bench, &text)?);
        let figure = format!("{:.1} times, in {:.1} s", used.mebibytes / size, used.cpu_seconds);
        table.add_row(&format!("Peak memory for a dump of {size:.0} MiB of {format}"), "≤ 5 times its size", &figure);
    }
    Ok(())
}

fn plan(bench: &Bench, input: &str) -> Result<Used> {
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("input"), input)?;
    std::fs::write(folder.path().join("catalog"), CATALOG)?;
    let log = folder.path().join("log");
    let mut command = Command::new(bench.product.join("muster").canonicalize()?);
    command.env_clear().current_dir(&folder).args(["plan", "-o", "json", "-f", "input", "--catalog", "catalog"]);
    let mut muster = command.stdout(Stdio::null()).stderr(File::create(&log)?).spawn()?;
    let mut mebibytes = 0.0;
    while let Ok(peak) = peak_mebibytes(muster.id()) {
        mebibytes = peak;
        std::thread::sleep(Duration::from_millis(5));
    }
    let used = Used { cpu_seconds: cpu_seconds(muster.id())?, mebibytes };
    ensure!(muster.wait()?.success(), "muster plan failed: {}", std::fs::read_to_string(log)?);
    Ok(used)
}

fn pool(name: &str) -> String {
    manifest::pool(name, "{max: 20000, hetzner: {serverTypes: ['cx*', 'cpx*'], locations: [fsn1, nbg1, hel1]}}")
}

fn budgets(count: usize) -> String {
    let app = |index| {
        let name = format!("app-{index}");
        manifest::deployment(&name, 10, "100m", "") + &manifest::budget(&name, 1)
    };
    pool("workers") + &(0..count).map(app).collect::<String>()
}

fn anti_affine(replicas: usize) -> String {
    let term = json!({"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": "kubernetes.io/hostname"});
    let apart = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
    pool("workers") + &manifest::deployment("web", replicas, "100m", &json!({"spec": {"affinity": apart}}).to_string())
}

/// Each has an app of its own, and there is a tenth as many apps that may go anywhere.
fn pools(count: usize) -> String {
    let team = |index| {
        let name = format!("team-{index}");
        let selector = format!("spec: {{nodeSelector: {{muster.k3s/pool: {name}}}}}");
        pool(&name) + &manifest::deployment(&name, 10, "500m", &selector)
    };
    let anywhere =
        |index| manifest::deployment(&format!("app-{index}"), 10, &format!("{}m", 100 + index % 20 * 50), "");
    (0..count).map(team).chain((0..count / 10).map(anywhere)).collect()
}

/// As `kubectl get pods,nodes` prints it.
fn dump() -> Value {
    let mut items = Vec::new();
    for index in 0..DUMPED_PODS / 30 {
        let (node, room) = (format!("node-{index}"), json!({"cpu": "16", "memory": "32Gi"}));
        for slot in 0..30 {
            let mut pod = crowd::template(&format!("service-{index}-{slot}"), "5d9c");
            (pod["apiVersion"], pod["kind"], pod["spec"]["nodeName"]) = (json!("v1"), json!("Pod"), json!(node));
            (pod["metadata"]["name"], pod["status"]) = (json!(format!("pod-{index}-{slot}")), crowd::running(&pod));
            items.push(pod);
        }
        items.push(
            json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": node}, "status": {"allocatable": room}}),
        );
    }
    json!({"apiVersion": "v1", "items": items, "kind": "List"})
}
