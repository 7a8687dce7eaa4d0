//! What the machine's owner says about it: in a file of their own, and on the command line of `join`.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use anyhow::{Context, Result, bail, ensure};
use muster_shared::{
    keys,
    resources::{Labels, Taint},
    values::Quantity,
};
use serde::{Deserialize, Deserializer, Serialize};

use crate::{host::Host, yaml::parse_yaml};

/// The owner's. The agent never writes it.
pub const OWN: &str = "/etc/muster/agent.yaml";
/// The arguments of the last `join`, which win.
pub const JOINED: &str = "/etc/muster/join.yaml";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Settings {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server: Option<String>,
    /// Further addresses of the same cluster.
    #[serde(deserialize_with = "or_empty", skip_serializing_if = "Vec::is_empty")]
    pub servers: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    #[serde(rename = "providerID", alias = "providerId", skip_serializing_if = "Option::is_none")]
    pub provider_id: Option<String>,
    #[serde(deserialize_with = "or_empty", skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    #[serde(with = "as_text", skip_serializing_if = "Vec::is_empty")]
    pub taints: Vec<Taint>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mirror: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gateway: Option<Ipv4Addr>,
    #[serde(deserialize_with = "or_empty", skip_serializing_if = "Vec::is_empty")]
    pub nameservers: Vec<IpAddr>,
    #[serde(deserialize_with = "or_empty", skip_serializing_if = "Vec::is_empty")]
    pub peers: Vec<SocketAddr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capacity: Option<CapacityOverride>,
}

/// Takes the place of what the agent would measure, as in a container that sees its host's hardware.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct CapacityOverride {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu: Option<Quantity>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<Quantity>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ephemeral_storage: Option<Quantity>,
}

impl std::str::FromStr for CapacityOverride {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut stated = Self::default();
        for pair in text.split(',').filter(|pair| !pair.is_empty()) {
            match pair.trim().split_once('=') {
                Some(("cpu", amount)) => stated.cpu = Some(amount.parse()?),
                Some(("memory", amount)) => stated.memory = Some(amount.parse()?),
                Some(("ephemeral-storage", amount)) => stated.ephemeral_storage = Some(amount.parse()?),
                _ => bail!("write it as cpu=2,memory=4Gi,ephemeral-storage=40G, or any part of that"),
            }
        }
        Ok(stated)
    }
}

impl Settings {
    pub fn load(host: &Host) -> Result<Self> {
        Ok(Self::read(host, JOINED)?.over(Self::read(host, OWN)?))
    }

    pub fn read(host: &Host, path: &str) -> Result<Self> {
        let read = || {
            let settings: Self = parse_yaml(&host.read_text(path)?.unwrap_or_default())?;
            settings.check()?;
            anyhow::Ok(settings)
        };
        read().with_context(|| format!("in {path}"))
    }

    /// These settings, with the gaps filled from `base`.
    pub fn over(self, mut base: Self) -> Self {
        base.labels.extend(self.labels);
        base.taints.retain(|taint| !self.taints.iter().any(|newer| newer.same_slot(taint)));
        base.taints.extend(self.taints);
        Self {
            server: self.server.or(base.server),
            servers: if self.servers.is_empty() { base.servers } else { self.servers },
            name: self.name.or(base.name),
            pool: self.pool.or(base.pool),
            provider_id: self.provider_id.or(base.provider_id),
            labels: base.labels,
            taints: base.taints,
            mirror: self.mirror.or(base.mirror),
            gateway: self.gateway.or(base.gateway),
            nameservers: if self.nameservers.is_empty() { base.nameservers } else { self.nameservers },
            peers: if self.peers.is_empty() { base.peers } else { self.peers },
            capacity: self.capacity.or(base.capacity),
        }
    }

    pub fn check(&self) -> Result<()> {
        // The value is not quoted, since a URL may hold a password.
        for (setting, servers) in [("server", self.server.as_slice()), ("servers", &self.servers)] {
            ensure!(
                servers.iter().all(|server| muster_shared::k3s::is_server_url(server)),
                "an address in `{setting}` is not of the form https://HOST:6443"
            );
        }
        if let Some(mirror) = &self.mirror {
            let is_web = reqwest::Url::parse(mirror).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
            ensure!(is_web, "the mirror is not an http:// or https:// URL");
        }
        for name in self.name.iter().chain(&self.pool) {
            ensure!(
                keys::is_node_name(name),
                "{name:?} is no valid name: use up to 63 lower-case letters, digits and '-'"
            );
        }
        if let Some(id) = &self.provider_id {
            ensure!(keys::is_provider_id(id), "the providerID {id:?} is not of the form hrobot://321");
        }
        for (key, value) in &self.labels {
            ensure!(
                keys::is_label_key(key) && keys::is_label_value(value),
                "the label {key:?}={value:?} is not valid: use up to 63 letters, digits, '-', '_' or '.' on each side"
            );
            ensure!(
                keys::kubelet_may_set(key) && !key.starts_with("muster.k3s/"),
                "a machine may not give itself the label {key}: put it on the pool, or pass it to `muster invite --label`"
            );
        }
        ensure!(self.labels.len() <= 64 && self.taints.len() <= 32, "a machine may have 64 labels and 32 taints");
        for (index, taint) in self.taints.iter().enumerate() {
            let repeated = self.taints.iter().take(index).any(|earlier| earlier.same_slot(taint));
            ensure!(!repeated, "the taint {taint} repeats a key and effect: keep one of them");
        }
        Ok(())
    }
}

/// A key whose entries have all been commented out is null.
fn or_empty<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(deserializer: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

/// Taints are written as kubectl and k3s write them.
mod as_text {
    use serde::{Deserializer, Serializer, de::Error};

    use super::Taint;

    pub fn serialize<S: Serializer>(taints: &[Taint], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(taints.iter().map(Taint::to_string))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Taint>, D::Error> {
        let texts: Vec<String> = super::or_empty(deserializer)?;
        texts.iter().map(|text| text.parse().map_err(D::Error::custom)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "labels:\n  rack: \"012\"\n  gpu: \"true\"\ntaints:\n  - gpu=yes:NoSchedule\n";

    fn parse(text: &str) -> Result<Settings> {
        parse_yaml::<Settings>(text).and_then(|settings| settings.check().map(|()| settings))
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let clean = parse(CLEAN).unwrap();
        assert_eq!(clean.labels["rack"], "012");
        for text in [CLEAN.replace('\n', "\r\n"), format!("\u{feff}{CLEAN}"), CLEAN.replace('"', "")] {
            assert_eq!(parse(&text).unwrap(), clean, "{text:?}");
        }
        for text in ["", "\n", "# nothing yet\n", "---\n", "labels:\ntaints:\n"] {
            assert_eq!(parse(text).unwrap(), Settings::default(), "{text:?}");
        }
        assert_eq!(parse(&serde_json::to_string_pretty(&clean).unwrap()).unwrap(), clean);
    }

    #[test]
    fn mistakes_are_named_and_secrets_are_not_quoted() {
        for (text, cause) in [
            ("Labels: {}", "unknown field `Labels`"),
            ("token: hunter2", "unknown field `token`"),
            ("taints: [gpu]", "NoSchedule"),
            ("taints: ['a=1:NoSchedule', 'a=2:NoSchedule']", "repeats"),
            ("labels: {node-role.kubernetes.io/db: x}", "put it on the pool"),
            ("labels: {muster.k3s/pool: other}", "put it on the pool"),
            ("labels: {a: 'b,c=d'}", "not valid"),
            ("server: 10.0.0.2:6443", "https://HOST:6443"),
            ("server: https://me:hunter2@host", "https://HOST:6443"),
            ("servers: ['https://a:6443', b]", "https://HOST:6443"),
            ("capacity: {memory: 4GB}", "not a quantity"),
            ("providerID: 42", "hrobot://321"),
            ("name: Edge_1", "lower-case"),
        ] {
            let message = format!("{:#}", parse(text).unwrap_err());
            assert!(message.contains(cause) && !message.contains("hunter2"), "{text}: {message}");
        }
    }

    #[test]
    fn arguments_win_over_the_file_and_add_to_it() {
        let arguments = parse("labels: {rack: b}\ntaints: ['gpu=no:NoSchedule']").unwrap();
        let expected = parse("labels: {rack: b, gpu: 'true'}\ntaints: ['gpu=no:NoSchedule']").unwrap();
        assert_eq!(arguments.over(parse(CLEAN).unwrap()), expected);
    }
}
