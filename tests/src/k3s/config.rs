//! A k3s agent's settings, from its files, environment and command line.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::host::under;

const LISTS: &str = "node-label node-taint node-ip node-external-ip node-internal-dns node-external-dns kubelet-arg
    kube-proxy-arg airgap-extra-registry";

const SCALARS: &str = "server token token-file data-dir node-name with-node-id flannel-iface flannel-conf
    flannel-cni-conf debug v vmodule log alsologtostderr lb-server-port protect-kernel-defaults selinux snapshotter
    image-credential-provider-bin-dir image-credential-provider-config container-runtime-endpoint default-runtime
    image-service-endpoint pause-image private-registry disable-default-registry-endpoint nonroot-devices
    bind-address resolv-conf enable-pprof rootless prefer-bundled-bin docker vpn-auth vpn-auth-file
    disable-apiserver-lb";

const VARIABLES: [(&str, &str); 4] =
    [("K3S_URL", "server"), ("K3S_TOKEN", "token"), ("K3S_TOKEN_FILE", "token-file"), ("K3S_NODE_NAME", "node-name")];

#[derive(Debug, Default)]
pub struct Config(BTreeMap<String, Vec<String>>);

fn among(names: &str, key: &str) -> bool {
    names.split_whitespace().any(|name| name == key)
}

/// The files in `folder` with one of these extensions, by name.
pub(super) fn drop_ins(folder: &Path, extensions: &[&str]) -> Vec<PathBuf> {
    let mut files: Vec<_> =
        std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    files.retain(|file| file.extension().is_some_and(|found| extensions.iter().any(|wanted| found == *wanted)));
    files.sort();
    files
}

impl Config {
    pub fn load(root: &Path, flags: &[String]) -> Result<Self> {
        let mut config = Self::default();
        for (variable, key) in VARIABLES {
            config.0.extend(std::env::var(variable).ok().map(|value| (key.to_owned(), vec![value])));
        }
        let main = Some(under(root, "/etc/rancher/k3s/config.yaml")).filter(|file| file.exists());
        for file in main.into_iter().chain(drop_ins(&under(root, "/etc/rancher/k3s/config.yaml.d"), &["yaml", "yml"])) {
            config.merge(&std::fs::read_to_string(&file)?).with_context(|| format!("in {}", file.display()))?;
        }
        config.take_flags(flags)?;
        Ok(config)
    }

    /// The last value wins, whole lists too, unless its key ends in `+`.
    fn merge(&mut self, yaml: &str) -> Result<()> {
        let file: Option<BTreeMap<String, Value>> = serde_saphyr::from_str(yaml)?;
        for (key, value) in file.unwrap_or_default() {
            let name = key.trim_end_matches('+');
            let values = value.as_array().cloned().unwrap_or_else(|| vec![value]);
            let values = values.into_iter().map(|value| match value {
                Value::String(text) => Ok(text),
                Value::Bool(_) | Value::Number(_) => Ok(value.to_string()),
                _ => bail!("{key} holds {value}, which is not a flag's value"),
            });
            self.set(name, values.collect::<Result<_>>()?, name != key)?;
        }
        Ok(())
    }

    fn take_flags(&mut self, flags: &[String]) -> Result<()> {
        let mut words = flags.iter().peekable();
        while let Some(word) = words.next() {
            let flag = word.strip_prefix("--").with_context(|| format!("unexpected argument {word}"))?;
            let (key, value) = flag.split_once('=').unwrap_or_else(|| {
                (flag, words.next_if(|next| !next.starts_with("--")).map_or("true", String::as_str))
            });
            self.set(key, vec![value.to_owned()], among(LISTS, key))?;
        }
        Ok(())
    }

    fn set(&mut self, key: &str, values: Vec<String>, append: bool) -> Result<()> {
        ensure!(among(LISTS, key) || among(SCALARS, key), "flag provided but not defined: -{key}");
        let held = self.0.entry(key.to_owned()).or_default();
        if !append {
            held.clear();
        }
        held.extend(values);
        Ok(())
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.list(key).last().map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn list(&self, key: &str) -> &[String] {
        self.0.get(key).map_or(&[], Vec::as_slice)
    }

    /// A list whose entries may themselves be separated by commas.
    pub fn split(&self, key: &str) -> impl Iterator<Item = &str> {
        self.list(key).iter().flat_map(|entry| entry.split(','))
    }

    /// As the annotation `k3s.io/node-args` shows it.
    pub fn arguments(&self) -> Vec<String> {
        let pairs = self.0.iter().flat_map(|(key, values)| {
            values.iter().flat_map(move |value| {
                [format!("--{key}"), if key == "token" { "********".into() } else { value.clone() }]
            })
        });
        std::iter::once("agent".to_owned()).chain(pairs).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn later_values_replace_earlier_ones_unless_they_append() {
        let mut config = Config::default();
        config.merge("node-name: a\nnode-label: [a=1]\nnode-taint: ['a:NoSchedule']").unwrap();
        config.merge("node-name: b\nnode-label+: [b=2]\nnode-taint: ['b:NoSchedule']").unwrap();
        config.take_flags(&["--node-label".into(), "c=3".into(), "--node-name=c".into()]).unwrap();
        assert_eq!(config.get("node-name"), Some("c"));
        assert_eq!(config.list("node-label"), ["a=1", "b=2", "c=3"]);
        assert_eq!(config.list("node-taint"), ["b:NoSchedule"]);
    }

    #[test]
    fn an_unknown_key_is_refused() {
        assert!(Config::default().merge("node-labels: [a=1]").unwrap_err().to_string().contains("node-labels"));
    }
}
