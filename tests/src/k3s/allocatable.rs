//! How a kubelet gets from a machine's capacity to what it offers pods.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

use crate::json::Json;
use crate::kubelet::NodeSpec;

/// Flags that hold pairs. Their first use discards what the configuration file says, and later ones add to it.
pub const MAPS: [&str; 3] = ["kube-reserved", "system-reserved", "eviction-hard"];

/// A quantity in thousandths.
fn millis(quantity: &str) -> Result<u64> {
    let (number, suffix) = quantity.split_at(quantity.find(char::is_alphabetic).unwrap_or(quantity.len()));
    let factor = match suffix {
        "m" => 1e-3,
        "" => 1.0,
        "k" => 1e3,
        "M" => 1e6,
        "G" => 1e9,
        "Ki" => 1024.0,
        "Mi" => 1024.0 * 1024.0,
        "Gi" => 1024.0 * 1024.0 * 1024.0,
        _ => bail!("{quantity} is not a quantity"),
    };
    Ok((number.parse::<f64>().with_context(|| format!("{quantity} is not a quantity"))? * factor * 1e3).round() as u64)
}

fn pairs(text: &str, separator: char) -> Result<BTreeMap<&str, &str>> {
    let pairs = text.split(',').filter(|pair| !pair.is_empty());
    pairs.map(|pair| pair.trim().split_once(separator).with_context(|| format!("malformed pair {pair}"))).collect()
}

pub fn compute(spec: &mut NodeSpec, flags: &BTreeMap<String, String>) -> Result<()> {
    let flag = |name: &str| flags.get(name).map(String::as_str);
    let thresholds = pairs(flag("eviction-hard").unwrap_or("imagefs.available<5%,nodefs.available<5%"), '<')?;
    let kube = pairs(flag("kube-reserved").unwrap_or_default(), '=')?;
    let system = pairs(flag("system-reserved").unwrap_or_default(), '=')?;
    for resource in kube.keys().chain(system.keys()) {
        ensure!(["cpu", "memory", "ephemeral-storage", "pid"].contains(resource), "cannot reserve {resource}");
    }
    for (resource, signal) in [("cpu", ""), ("memory", "memory.available"), ("ephemeral-storage", "nodefs.available")] {
        let capacity = millis(spec.capacity[resource].text())?;
        let threshold = thresholds.get(signal).copied().unwrap_or("0");
        let mut kept = match threshold.strip_suffix('%') {
            Some("100") => 0,
            Some(percent) => (capacity as f64 * percent.parse::<f64>()? / 100.0) as u64,
            None => millis(threshold)?,
        };
        for amount in [kube.get(resource), system.get(resource)].into_iter().flatten() {
            kept += millis(amount)?;
        }
        ensure!(
            kept <= capacity,
            "invalid Node Allocatable configuration. Resource {resource:?} has a reservation above its capacity"
        );
        let left = capacity - kept;
        spec.allocatable[resource] =
            json!(if resource == "cpu" { format!("{left}m") } else { (left / 1000).to_string() });
    }
    Ok(())
}
