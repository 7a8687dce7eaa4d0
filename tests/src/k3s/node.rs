//! From k3s's settings to the Node that its kubelet registers.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::addresses::Addresses;
use super::allocatable;
use super::config::{Config, drop_ins};
use crate::host::{Hardware, under};
use crate::json::Json;
use crate::kubelet::NodeSpec;

const OWN_LABELS: &str = "kubernetes.io/hostname kubernetes.io/os kubernetes.io/arch topology.kubernetes.io/region
    topology.kubernetes.io/zone beta.kubernetes.io/os beta.kubernetes.io/arch beta.kubernetes.io/instance-type
    failure-domain.beta.kubernetes.io/region failure-domain.beta.kubernetes.io/zone";

fn kubelet_may_set(key: &str) -> bool {
    let domain = key.split_once('/').map_or("", |(domain, _)| domain);
    let within = |parent: &str| domain == parent || domain.ends_with(&format!(".{parent}"));
    let reserved = within("kubernetes.io") || within("k8s.io");
    !reserved
        || within("node.kubernetes.io")
        || within("kubelet.kubernetes.io")
        || OWN_LABELS.split_whitespace().any(|own| own == key)
}

/// The kubelet's flags, over what its drop-in files say.
fn kubelet_flags(root: &Path, config: &Config) -> Result<BTreeMap<String, String>> {
    let mut flags = BTreeMap::new();
    for file in drop_ins(&under(root, "/var/lib/rancher/k3s/agent/etc/kubelet.conf.d"), &["conf"]) {
        let file: Value = serde_saphyr::from_str(&std::fs::read_to_string(file)?)?;
        let fields = [
            ("providerID", "provider-id"),
            ("maxPods", "max-pods"),
            ("kubeReserved", "kube-reserved"),
            ("systemReserved", "system-reserved"),
        ];
        for (field, flag) in fields {
            let value = match &file[field] {
                Value::Null => continue,
                Value::Object(map) => {
                    map.iter().map(|(key, it)| format!("{key}={}", it.text())).collect::<Vec<_>>().join(",")
                }
                other => other.to_string().replace('"', ""),
            };
            flags.insert(flag.to_owned(), value);
        }
    }
    let mut given = BTreeMap::<String, String>::new();
    let mut arguments = config.list("kubelet-arg").iter();
    while let Some(argument) = arguments.next() {
        // k3s takes the next for its value, and then passes that on to nobody.
        if !argument.contains('=') {
            arguments.next();
        }
        let (flag, value) = argument.trim_start_matches("--").split_once('=').unwrap_or((argument, "true"));
        let earlier = given.get(flag).filter(|_| allocatable::MAPS.contains(&flag));
        given.insert(flag.to_owned(), earlier.map_or(value.to_owned(), |earlier| format!("{earlier},{value}")));
    }
    flags.extend(given);
    Ok(flags)
}

/// Fails on everything that makes k3s or its kubelet exit.
pub fn describe(root: &Path, config: &Config, name: &str, interfaces: &Value, server: &Value) -> Result<NodeSpec> {
    let hardware: Hardware = serde_json::from_slice(&std::fs::read(root.join(Hardware::FILE))?)?;
    let (mut spec, flags) = (NodeSpec::new(name, &hardware), kubelet_flags(root, config)?);
    let flag = |name: &str| flags.get(name).map(String::as_str);
    for label in config.split("node-label") {
        let (key, value) =
            label.split_once('=').with_context(|| format!("malformed pair {label}, expect string=string"))?;
        ensure!(
            kubelet_may_set(key),
            "unknown 'kubernetes.io' or 'k8s.io' labels specified with --node-labels: [{key}]"
        );
        spec = spec.label(key, value);
    }
    for taint in config.split("node-taint") {
        let (pair, effect) = taint.rsplit_once(':').unwrap_or_default();
        ensure!(["NoSchedule", "PreferNoSchedule", "NoExecute"].contains(&effect), "invalid taint spec: {taint}");
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        let is_repeated = spec.taints.iter().any(|known| known["key"] == key && known["effect"] == effect);
        ensure!(!is_repeated, "duplicated taints with the same key and effect: {taint}");
        spec = spec.taint(key, value, effect);
    }
    let is_external = flag("cloud-provider").map_or(server["DisableCCM"] == false, |provider| provider == "external");
    spec = Addresses::choose(config, interfaces, server)?.publish(spec, server, is_external);
    spec.annotations["k3s.io/node-args"] = json!(json!(config.arguments()).to_string());
    spec.provider_id = flag("provider-id").map(str::to_owned);
    if let Some(pods) = flag("max-pods") {
        let pods = json!(pods.parse::<u32>().context("invalid argument for --max-pods")?.to_string());
        (spec.capacity["pods"], spec.allocatable["pods"]) = (pods.clone(), pods);
    }
    allocatable::compute(&mut spec, &flags)?;
    Ok(spec)
}
