//! k3s's files, and the configuration in them.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use muster_shared::k3s::VPN_KEYS;
use serde_json::Value;

use crate::{host::Host, yaml::parse_as_k3s};

pub const BINARY: &str = "/usr/local/bin/k3s";
pub const CONFIG_FOLDER: &str = "/etc/rancher/k3s";
/// k3s reads drop-ins by name, and a later plain key discards an earlier list. So the agent's comes last.
pub const DROP_IN: &str = "/etc/rancher/k3s/config.yaml.d/zz-muster.yaml";
pub const PROFILE_DROP_IN: &str = "/etc/rancher/k3s/config.yaml.d/90-muster-profile.yaml";
pub const REGISTRIES: &str = "/etc/rancher/k3s/muster-registries.yaml";
pub const NODE_PASSWORD: &str = "/etc/rancher/node/password";

pub type Config = BTreeMap<String, Value>;

/// The keys of k3s's configuration files but for the agent's own, each with its last value.
pub fn other_config(host: &Host) -> Result<Config> {
    Ok(other_keys(host)?.into_iter().collect())
}

/// What those files come to for a list. A plain key replaces the earlier entries, and one with `+` adds to them.
pub fn other_list(host: &Host, key: &str) -> Result<Vec<String>> {
    let mut list = Vec::new();
    for (name, value) in other_keys(host)? {
        if name == key {
            list = entries(&value);
        } else if name.strip_suffix('+') == Some(key) {
            list.extend(entries(&value));
        }
    }
    Ok(list)
}

/// One entry need not be written as a list.
pub fn entries(value: &Value) -> Vec<String> {
    let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    items.iter().filter_map(Value::as_str).map(String::from).collect()
}

/// In the order in which k3s reads them.
fn other_keys(host: &Host) -> Result<Vec<(String, Value)>> {
    let mut paths = vec![format!("{CONFIG_FOLDER}/config.yaml")];
    paths.extend(host.list(&format!("{CONFIG_FOLDER}/config.yaml.d"))?);
    let is_yaml = |path: &str| [".yaml", ".yml"].iter().any(|ending| path.to_lowercase().ends_with(ending));
    paths.retain(|path| path != DROP_IN && is_yaml(path) && !host.path(path).is_dir());
    let mut keys = Vec::new();
    for path in paths {
        let text = host.read_text(&path)?.unwrap_or_default();
        keys.extend(parse_as_k3s(&text).with_context(|| format!("in k3s's {path}"))?);
    }
    Ok(keys)
}

/// Whether k3s brings up a Tailscale network itself.
pub fn has_vpn(config: &Config) -> bool {
    VPN_KEYS.iter().any(|key| config.contains_key(*key))
}

pub fn data_folder(host: &Host) -> Result<String> {
    let config = other_config(host)?;
    let folder = config.get("data-dir").and_then(Value::as_str).unwrap_or("/var/lib/rancher/k3s");
    Ok(folder.trim_end_matches('/').into())
}

/// YAML with JSON values, so that `no`, `010` and `a: b` stay text under any YAML version.
pub fn to_yaml(config: &Config) -> String {
    let line = |(key, value): (&String, &Value)| {
        let is_plain = key.contains(['-', '+']) && key.starts_with(|c: char| c.is_ascii_lowercase());
        if is_plain && key.chars().all(|c| c.is_ascii_alphanumeric() || "-+".contains(c)) {
            format!("{key}: {value}\n")
        } else {
            format!("{}: {value}\n", Value::from(key.as_str()))
        }
    };
    format!("# Written by muster-agent, which overwrites changes.\n{}", config.iter().map(line).collect::<String>())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn any_text_survives_as_text() {
        let config = json!({"no": "010", "a-b+": ["on", "x: y\n- z", "#"], "a-b: c\nd": true});
        let config: Config = serde_json::from_value(config).unwrap();
        assert_eq!(Config::from_iter(parse_as_k3s(&to_yaml(&config)).unwrap()), config);
    }

    #[test]
    fn a_list_is_put_together_in_the_order_of_its_lines() {
        let root = tempfile::tempdir().unwrap();
        let host = Host::new(root.path().into());
        let lines = b"node-taint+: lost\nnode-taint: [a]\nnode-taint+: b\nnode-taint+: [c]\n";
        host.write("/etc/rancher/k3s/config.yaml", lines, 0o644).unwrap();
        host.write("/etc/rancher/k3s/config.yaml.d/more.YAML", b"node-taint+: d\n", 0o644).unwrap();
        host.write("/etc/rancher/k3s/config.yaml.d/old.yaml/unread.yaml", b"node-taint+: e\n", 0o644).unwrap();
        assert_eq!(other_list(&host, "node-taint").unwrap(), ["a", "b", "c", "d"]);
    }

    #[test]
    fn the_last_drop_in_names_the_data_folder() {
        let root = tempfile::tempdir().unwrap();
        let host = Host::new(root.path().into());
        assert_eq!(data_folder(&host).unwrap(), "/var/lib/rancher/k3s");
        host.write("/etc/rancher/k3s/config.yaml", b"data-dir: /zero\r\ndata-dir: /one\r\n", 0o644).unwrap();
        host.write("/etc/rancher/k3s/config.yaml.d/a.yml", b"data-dir: /two/\n", 0o644).unwrap();
        host.write("/etc/rancher/k3s/config.yaml.d/b.yaml", b"", 0o644).unwrap();
        host.write("/etc/rancher/k3s/config.yaml.d/c.yaml.bak", b"data-dir: /three\n", 0o644).unwrap();
        assert_eq!(data_folder(&host).unwrap(), "/two");
    }
}
