//! Settings of a k3s agent, given as keys of its `config.yaml` or as flags.

use anyhow::Result;
use serde_json::{Map, Value};

use super::{
    draft::Draft,
    fields::{self, Fields},
    flags,
    notes::Notes,
    secrets,
};

/// A profile may not have these, or they differ from node to node.
const SET_BY_THE_AGENT: [&str; 7] =
    ["server", "token", "token-file", "node-name", "with-node-id", "node-ip", "node-external-ip"];
/// What these name or need is on the other tool's image alone.
const OF_THE_IMAGE: [&str; 4] = ["selinux", "private-registry", "vpn-auth-file", "resolv-conf"];

/// kube-hetzner renames the private interface so. On a stock image it has another name.
const RENAMED_INTERFACE: &str = "eth1";

pub fn is_set_for_each_node(key: &str) -> bool {
    SET_BY_THE_AGENT.contains(&key) || key == "flannel-iface"
}

/// Flags as the keys of a `config.yaml`, in which one that is repeated is a list.
pub fn config_of_flags(command_line: &str) -> Value {
    let mut config = Map::new();
    for (name, value) in flags::parse(&[command_line.into()]) {
        let value = match config.remove(&name) {
            None => value.into(),
            Some(Value::Array(earlier)) => earlier.into_iter().chain([value.into()]).collect(),
            Some(earlier) => Value::Array(vec![earlier, value.into()]),
        };
        config.insert(name, value);
    }
    config.into()
}

pub fn add_config(notes: &mut Notes, draft: &mut Draft, mut config: Fields) -> Result<()> {
    for key in config.keys() {
        let (path, name) = (config.path_of(&key), key.trim_end_matches('+'));
        if SET_BY_THE_AGENT.contains(&name) {
            notes.left_out(path, "The agent and k3s choose that for each node");
            continue;
        }
        if OF_THE_IMAGE.contains(&name) {
            notes.left_out(path, "New nodes lack the file or policy that it needs, so k3s starts without it");
            continue;
        }
        let Some(values) = notes.unless_computed(values(&mut config, &key), "k3s starts without it")? else { continue };
        match (name, values.as_slice()) {
            (_, []) => {}
            ("flannel-iface", [only]) if only == RENAMED_INTERFACE && draft.buys() => {
                notes.left_out(path, "The agent and k3s choose that for each node");
            }
            ("kubelet-arg", _) => draft.kubelet.extend(values),
            ("node-label", _) => draft.add_to_node(&fields::labels_in(&values.join(",")), &[]),
            ("node-taint", _) => draft.add_to_node(&Default::default(), &fields::taints_in(&path, &values.join(","))?),
            _ if name == "vpn-auth" || secrets::may_be_in(&format!("{name} {}", values.join(" "))) => {
                notes.left_out(path, secrets::INSTEAD);
            }
            (_, [only]) if !name.ends_with("-arg") => {
                let value = only.parse::<bool>().map_or(only.as_str().into(), Value::Bool);
                draft.profile.k3s_config.insert(key, value);
            }
            _ => {
                let list = draft.profile.k3s_config.entry(format!("{name}+")).or_insert(Value::Array(Vec::new()));
                if let Value::Array(list) = list {
                    list.extend(values.into_iter().map(Value::from));
                }
            }
        }
    }
    Ok(())
}

fn values(config: &mut Fields, key: &str) -> Result<Vec<String>> {
    let path = config.path_of(key);
    match config.take(key) {
        None => Ok(Vec::new()),
        Some(Value::Array(items)) => items.into_iter().map(|item| fields::as_text(&path, item)).collect(),
        Some(only) => Ok(vec![fields::as_text(&path, only)?]),
    }
}
