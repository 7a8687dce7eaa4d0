//! What servers are bought for: made-up clusters that a seed draws, or the user's files.

use std::path::Path;

use anyhow::{Context, Result};
use fastrand::Rng;
use muster_lab::api::documents;
use muster_lab::manifest;
use serde_json::{Value, json};

use crate::args::Bench;

pub struct Workload {
    pub name: String,
    /// One NodePool, DaemonSets and Deployments.
    pub objects: Vec<Value>,
}

/// Draws one app's replicas, millicores and MiB.
type App = fn(&mut Rng) -> (usize, u32, u32);

pub fn chosen(bench: &Bench) -> Result<Vec<Workload>> {
    if !bench.workloads.is_empty() {
        return bench
            .workloads
            .iter()
            .map(|file| read(file).with_context(|| format!("{} is not a JSON List", file.display())))
            .collect();
    }
    let mut random = Rng::with_seed(bench.seed);
    let mut draw = |name, apps, app: App, types: &[&str], location| {
        let hetzner = json!({"hetzner": {"serverTypes": types, "locations": [location]}});
        let mut yaml = manifest::pool("workers", &hetzner.to_string());
        yaml += &manifest::daemon_set("logs", "50m", "");
        for index in 0..apps {
            yaml += &deployment(&format!("app-{index}"), app(&mut random));
        }
        anyhow::Ok(Workload { name: String::from(name), objects: documents(&yaml)? })
    };
    Ok(vec![
        draw("A small shop on CX", 6, service, &["cx*"], "fsn1")?,
        draw("Services on CX", 30, service, &["cx*"], "fsn1")?,
        draw("Uneven pods on CX", 16, uneven, &["cx*"], "fsn1")?,
        draw("Services in the US", 20, service, &["cpx*", "ccx*"], "ash")?,
    ])
}

fn read(file: &Path) -> Result<Workload> {
    let mut list: Value = serde_json::from_slice(&std::fs::read(file)?)?;
    let name = file.file_stem().unwrap_or_default().display().to_string();
    Ok(Workload { name, objects: serde_json::from_value(list["items"].take())? })
}

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

/// Most are small, and have few replicas.
fn service(random: &mut Rng) -> (usize, u32, u32) {
    let millicores = pick(random, &[50, 100, 100, 250, 250, 500, 500, 1000, 2000]);
    let mebibytes = pick(random, &[128, 256, 256, 512, 512, 1024, 2048, 4096]);
    (pick(random, &[1, 2, 2, 3, 3, 5, 8, 20]), millicores, mebibytes)
}

/// Each needs mostly CPU or mostly memory.
fn uneven(random: &mut Rng) -> (usize, u32, u32) {
    let (replicas, size) = (random.usize(2..=10), random.u32(1..=7));
    if random.bool() { (replicas, size * 500, 512) } else { (replicas, 250, size * 1024) }
}

fn deployment(name: &str, (replicas, millicores, mebibytes): (usize, u32, u32)) -> String {
    let requests = json!({"cpu": format!("{millicores}m"), "memory": format!("{mebibytes}Mi")});
    let container = json!({"name": "main", "image": "example.invalid/app", "resources": {"requests": requests}});
    manifest::deployment(name, replicas, "0", &json!({"spec": {"containers": [container]}}).to_string())
}
