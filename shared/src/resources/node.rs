use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    str::FromStr,
};

use k8s_openapi::api::core::v1 as core;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize};

use crate::{
    keys,
    values::{BadValue, Quantity},
};

pub type Labels = BTreeMap<String, String>;
/// Huge pages and devices, by name.
pub type ExtendedResources = BTreeMap<String, Quantity>;

const KEY: &str = "^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$";
const VALUE: &str = "^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$";

pub(super) fn labels_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "object",
        "maxProperties": 64,
        "additionalProperties": {"type": "string", "maxLength": 63, "pattern": VALUE},
        "x-kubernetes-validations": [{
            "rule": format!("self.all(key, key.matches('{KEY}'))"),
            "message": "write each key as name or example.com/name, with up to 63 letters, digits, '-', '_' or '.' in the name",
        }],
    })
}

fn resources_schema(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "object",
        "maxProperties": 32,
        "additionalProperties": Quantity::json_schema(generator),
        "x-kubernetes-validations": [{
            "rule": "self.all(name, name.startsWith('hugepages-') || name.contains('/'))",
            "message": "name huge pages, as in hugepages-2Mi, or an extended resource, as in example.com/dongle: the server type decides the rest",
        }],
    })
}

/// Whether it names huge pages or a device, and not something that every node has.
pub fn is_extended_resource(name: &str) -> bool {
    is_huge_pages(name) || name.contains('/')
}

pub fn is_huge_pages(name: &str) -> bool {
    name.starts_with("hugepages-")
}

/// What pods see of a machine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeSettings {
    /// Labels of the Node. Changes apply to running nodes, but for hostname, arch, os and CSI location.
    #[serde(skip_serializing_if = "Labels::is_empty")]
    #[schemars(schema_with = "labels_schema")]
    pub labels: Labels,
    /// Taints of the Node. Changes apply to running nodes.
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "distinct_taints")]
    #[schemars(length(max = 32))]
    pub taints: Vec<Taint>,
    /// Taints that a node registers with and that something else removes, such as a CNI's. Pods need not tolerate them.
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "distinct_taints")]
    #[schemars(length(max = 32))]
    pub startup_taints: Vec<Taint>,
    /// What the kubelet keeps from pods for the system. Changes apply to new machines.
    pub reserved: Reserved,
    /// Huge pages and extended resources that a new node will offer. Muster plans with them, and does not provide them. What real nodes offer replaces this.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "resources_schema")]
    pub resources: ExtendedResources,
    /// The NodeProfile that sets the machine up. The one named `default` need not exist.
    #[schemars(length(min = 1, max = 253))]
    pub profile: String,
}

pub const DEFAULT_PROFILE: &str = "default";

impl Default for NodeSettings {
    fn default() -> Self {
        Self {
            labels: Labels::new(),
            taints: Vec::new(),
            startup_taints: Vec::new(),
            reserved: Reserved::default(),
            resources: ExtendedResources::new(),
            profile: DEFAULT_PROFILE.into(),
        }
    }
}

impl NodeSettings {
    /// These settings with one machine's additions, which win where both name a key.
    pub fn with(&self, labels: &Labels, taints: &[Taint]) -> Self {
        let mut merged = self.clone();
        merged.labels.extend(labels.clone());
        merged.taints.retain(|taint| !taints.iter().any(|own| own.same_slot(taint)));
        merged.taints.extend_from_slice(taints);
        merged
    }
}

/// k3s and the API server refuse two taints with one key and effect, so the later wins.
pub(super) fn distinct_taints<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Taint>, D::Error> {
    let mut taints = Vec::<Taint>::deserialize(deserializer)?;
    let mut seen = BTreeSet::new();
    taints.reverse();
    taints.retain(|taint| seen.insert((taint.key.clone(), taint.effect)));
    taints.reverse();
    Ok(taints)
}

/// CPU and memory kept from pods.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Reserved {
    /// Cores, such as 100m.
    pub cpu: Quantity,
    /// Bytes, such as 256Mi.
    pub memory: Quantity,
}

impl Default for Reserved {
    fn default() -> Self {
        Self { cpu: Quantity::from_millis(100), memory: Quantity::from_units(256 << 20) }
    }
}

/// Keeps away pods that do not tolerate it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Taint {
    /// The key that a toleration names.
    #[schemars(length(max = 316), regex(pattern = KEY))]
    pub key: String,
    /// The value that a toleration may name.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 63), regex(pattern = VALUE))]
    pub value: String,
    /// NoSchedule, PreferNoSchedule or NoExecute.
    pub effect: TaintEffect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub enum TaintEffect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

impl TaintEffect {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::NoSchedule => "NoSchedule",
            Self::PreferNoSchedule => "PreferNoSchedule",
            Self::NoExecute => "NoExecute",
        }
    }

    fn from_name(name: &str) -> Option<Self> {
        [Self::NoSchedule, Self::PreferNoSchedule, Self::NoExecute].into_iter().find(|effect| effect.as_str() == name)
    }
}

impl Taint {
    /// A Node holds one taint for each key and effect.
    pub fn same_slot(&self, other: &Self) -> bool {
        self.key == other.key && self.effect == other.effect
    }

    pub fn from_core(taint: &core::Taint) -> Option<Self> {
        let effect = TaintEffect::from_name(&taint.effect)?;
        Some(Self { key: taint.key.clone(), value: taint.value.clone().unwrap_or_default(), effect })
    }
}

/// `key=value:Effect` or `key:Effect`, as kubectl and k3s write it.
impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{equals}{}:{}", self.key, self.value, self.effect.as_str())
    }
}

impl FromStr for Taint {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let parse = || {
            let (pair, effect) = text.rsplit_once(':')?;
            let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
            let effect = TaintEffect::from_name(effect)?;
            if !keys::is_label_key(key) || !keys::is_label_value(value) {
                return None;
            }
            Some(Self { key: key.into(), value: value.into(), effect })
        };
        parse().ok_or_else(|| BadValue::new(text, "a taint: key=value:NoSchedule, :PreferNoSchedule or :NoExecute"))
    }
}
