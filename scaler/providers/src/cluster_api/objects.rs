//! Cluster API's objects, each cut down as it arrives. Both v1beta1 and v1beta2 are read.

use std::collections::BTreeMap;

use jiff::Timestamp;
use muster_shared::resources::{Labels, Taint};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::keys;

/// A provider writes what it likes, and this ends up in events.
const LONGEST_FAILURE: usize = 400;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    MachineDeployment,
    MachineSet,
    Machine,
    Cluster,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::MachineDeployment, Self::MachineSet, Self::Machine, Self::Cluster];

    pub fn name(self) -> &'static str {
        match self {
            Self::MachineDeployment => "MachineDeployment",
            Self::MachineSet => "MachineSet",
            Self::Machine => "Machine",
            Self::Cluster => "Cluster",
        }
    }
}

/// One namespace of the management cluster. Its tables are by name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Namespace {
    /// The API version in use. Empty until it has been read once.
    pub version: String,
    /// Why it is no longer up to date.
    pub stale: Option<String>,
    /// The writes that the scaler has no right to.
    pub forbidden: Vec<String>,
    pub deployments: BTreeMap<String, MachineDeployment>,
    pub sets: BTreeMap<String, MachineSet>,
    pub machines: BTreeMap<String, Machine>,
    pub clusters: BTreeMap<String, Cluster>,
    /// By [`Reference::key`].
    pub templates: BTreeMap<String, InfrastructureTemplate>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct MachineDeployment {
    pub cluster: String,
    pub generation: i64,
    /// Whether its controller has acted on this generation.
    pub is_observed: bool,
    pub replicas: u32,
    pub ready_replicas: u32,
    /// By its own status, which is all that files without MachineSets have.
    pub has_outdated_replicas: bool,
    pub is_paused: bool,
    pub is_deleting: bool,
    /// Its bounds and its capacity.
    pub annotations: Labels,
    pub topology_name: Option<String>,
    pub template: MachineTemplate,
    /// Those of its template that Cluster API puts on Nodes.
    pub node_labels: Labels,
    pub node_taints: Vec<Taint>,
}

/// What decides which kind of server a Machine gets.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct MachineTemplate {
    pub infrastructure: Reference,
    pub bootstrap: String,
    pub failure_domain: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reference {
    pub group: String,
    pub kind: String,
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct MachineSet {
    pub deployment: Option<String>,
    pub revision: u32,
    pub replicas: u32,
    pub present_replicas: u32,
    pub is_paused: bool,
    pub template: MachineTemplate,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Machine {
    pub name: String,
    pub uid: String,
    pub deployment: Option<String>,
    pub set: Option<String>,
    pub created: Option<Timestamp>,
    /// Earlier releases report only `is_deleting`.
    pub deleted: Option<Timestamp>,
    pub is_deleting: bool,
    pub is_paused: bool,
    /// The value of its delete-machine annotation.
    pub mark: Option<String>,
    pub provider_id: Option<String>,
    pub node_ref: Option<String>,
    pub host_name: Option<String>,
    pub failure: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Cluster {
    pub is_paused: bool,
    pub is_deleting: bool,
    /// The MachineDeployments to which its topology gives a count.
    pub fixed_counts: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct InfrastructureTemplate {
    pub capacity: BTreeMap<String, String>,
    pub architecture: Option<String>,
    pub operating_system: Option<String>,
    /// Why it could not be read.
    pub error: Option<String>,
}

impl Namespace {
    /// Says whether anything that matters has changed.
    pub fn apply(&mut self, kind: Kind, object: &Value) -> bool {
        let name = text(&object["metadata"]["name"]).unwrap_or_default();
        match kind {
            Kind::MachineDeployment => put(&mut self.deployments, name, MachineDeployment::new(object)),
            Kind::MachineSet => put(&mut self.sets, name, MachineSet::new(object)),
            Kind::Machine => put(&mut self.machines, name, Machine::new(object)),
            Kind::Cluster => put(&mut self.clusters, name, Cluster::new(object)),
        }
    }

    pub fn remove(&mut self, kind: Kind, name: &str) -> bool {
        match kind {
            Kind::MachineDeployment => self.deployments.remove(name).is_some(),
            Kind::MachineSet => self.sets.remove(name).is_some(),
            Kind::Machine => self.machines.remove(name).is_some(),
            Kind::Cluster => self.clusters.remove(name).is_some(),
        }
    }
}

fn put<T: PartialEq>(table: &mut BTreeMap<String, T>, name: String, new: T) -> bool {
    let is_news = table.get(&name) != Some(&new);
    table.insert(name, new);
    is_news
}

impl MachineDeployment {
    pub fn new(object: &Value) -> Self {
        let (metadata, spec, status) = (&object["metadata"], &object["spec"], &object["status"]);
        let mut annotations = texts(&metadata["annotations"]);
        annotations.retain(|key, _| key.starts_with(keys::CAPACITY) || key == keys::MIN_SIZE || key == keys::MAX_SIZE);
        let mut node_labels = texts(&spec["template"]["metadata"]["labels"]);
        node_labels.retain(|key, _| is_put_on_nodes(key));
        // Only in a file is it missing. This is what the webhook would make of that.
        let min_size = number(&metadata["annotations"][keys::MIN_SIZE]);
        let by_default = min_size.filter(|_| annotations.contains_key(keys::MAX_SIZE)).unwrap_or(1);
        let up_to_date = number(&status["upToDateReplicas"]).or(number(&status["updatedReplicas"]));
        let taints = items(&spec["template"]["spec"]["taints"]).iter();
        Self {
            cluster: text(&spec["clusterName"]).unwrap_or_default(),
            generation: metadata["generation"].as_i64().unwrap_or_default(),
            is_observed: status["observedGeneration"].as_i64() >= metadata["generation"].as_i64(),
            replicas: number(&spec["replicas"]).or(number(&status["replicas"])).unwrap_or(by_default),
            ready_replicas: number(&status["readyReplicas"]).unwrap_or_default(),
            has_outdated_replicas: up_to_date.is_some() && up_to_date < number(&status["replicas"]),
            is_paused: is_paused(object),
            is_deleting: is_deleting(object),
            topology_name: text(&metadata["labels"][keys::TOPOLOGY_NAME]),
            template: MachineTemplate::new(&spec["template"]["spec"]),
            // The others are startup taints.
            node_taints: taints
                .filter(|taint| taint["propagation"] != "OnInitialization")
                .filter_map(|taint| Taint::deserialize(taint).ok())
                .collect(),
            annotations,
            node_labels,
        }
    }

    /// One of the capacity annotations, by the end of its key.
    pub fn capacity(&self, name: &str) -> Option<&str> {
        let value = self.annotations.get(&format!("{}{name}", keys::CAPACITY))?;
        Some(value.trim()).filter(|value| !value.is_empty())
    }

    /// Its min-size and max-size, or what is wrong with them.
    pub fn bounds(&self) -> Result<(u32, Option<u32>), String> {
        let read = |key: &str| match self.annotations.get(key) {
            None => Ok(None),
            Some(text) => match text.trim().parse() {
                Ok(size) => Ok(Some(size)),
                Err(_) => Err(format!(
                    "has {:?} as its annotation {key}: write a whole number",
                    text.chars().take(20).collect::<String>()
                )),
            },
        };
        match (read(keys::MIN_SIZE)?.unwrap_or(0), read(keys::MAX_SIZE)?) {
            (min, Some(max)) if min > max => {
                Err(format!("has a min-size of {min} and a max-size of {max}: lower the one or raise the other"))
            }
            bounds => Ok(bounds),
        }
    }
}

/// Cluster API copies these from a Machine to its Node.
fn is_put_on_nodes(key: &str) -> bool {
    let prefix = key.split('/').next().unwrap_or_default();
    let is_within = |domain: &str| prefix.strip_suffix(domain).is_some_and(|sub| sub.is_empty() || sub.ends_with('.'));
    prefix == "node-role.kubernetes.io"
        || is_within("node-restriction.kubernetes.io")
        || is_within("node.cluster.x-k8s.io")
}

impl MachineTemplate {
    fn new(spec: &Value) -> Self {
        let bootstrap = &spec["bootstrap"];
        Self {
            infrastructure: Reference::new(&spec["infrastructureRef"], &spec["infrastructureRef"]["name"]),
            bootstrap: text(&bootstrap["configRef"]["name"]).or(text(&bootstrap["dataSecretName"])).unwrap_or_default(),
            failure_domain: text(&spec["failureDomain"]),
        }
    }
}

impl Reference {
    /// `typed` is a reference of either version, or the object itself.
    pub fn new(typed: &Value, name: &Value) -> Self {
        let api_version = text(&typed["apiGroup"]).or(text(&typed["apiVersion"])).unwrap_or_default();
        Self {
            group: api_version.split('/').next().unwrap_or_default().into(),
            kind: text(&typed["kind"]).unwrap_or_default(),
            name: text(name).unwrap_or_default(),
        }
    }

    pub fn key(&self) -> String {
        format!("{}/{}", self.kind, self.name)
    }
}

impl MachineSet {
    fn new(object: &Value) -> Self {
        let metadata = &object["metadata"];
        Self {
            deployment: owner(object, Kind::MachineDeployment).or(text(&metadata["labels"][keys::DEPLOYMENT_NAME])),
            revision: number(&metadata["annotations"][keys::REVISION]).unwrap_or_default(),
            replicas: number(&object["spec"]["replicas"]).unwrap_or_default(),
            present_replicas: number(&object["status"]["replicas"]).unwrap_or_default(),
            is_paused: is_paused(object),
            template: MachineTemplate::new(&object["spec"]["template"]["spec"]),
        }
    }
}

impl Machine {
    fn new(object: &Value) -> Self {
        let (metadata, status) = (&object["metadata"], &object["status"]);
        let name = text(&metadata["name"]).unwrap_or_default();
        let host_name = items(&status["addresses"]).iter().find(|address| address["type"] == "Hostname");
        Self {
            uid: text(&metadata["uid"]).unwrap_or_else(|| name.clone()),
            deployment: text(&metadata["labels"][keys::DEPLOYMENT_NAME]),
            set: owner(object, Kind::MachineSet),
            created: metadata["creationTimestamp"].as_str().and_then(|time| time.parse().ok()),
            deleted: metadata["deletionTimestamp"].as_str().and_then(|time| time.parse().ok()),
            is_deleting: is_deleting(object),
            is_paused: is_paused(object),
            mark: texts(&metadata["annotations"]).remove(keys::DELETE_MACHINE),
            provider_id: text(&object["spec"]["providerID"]),
            node_ref: text(&status["nodeRef"]["name"]),
            host_name: host_name.and_then(|address| text(&address["address"])),
            failure: failure(status).map(|cause| cause.chars().take(LONGEST_FAILURE).collect()),
            name,
        }
    }
}

/// One that its provider calls final.
fn failure(status: &Value) -> Option<String> {
    let said = |part: &Value| text(&part["failureMessage"]).or(text(&part["failureReason"]));
    let by_phase = (status["phase"] == "Failed").then(|| "its phase is Failed".to_owned());
    said(status).or(said(&status["deprecated"]["v1beta1"])).or(by_phase)
}

impl Cluster {
    fn new(object: &Value) -> Self {
        let deployments = items(&object["spec"]["topology"]["workers"]["machineDeployments"]).iter();
        let with_count = deployments.filter(|deployment| !deployment["replicas"].is_null());
        Self {
            is_paused: is_paused(object),
            is_deleting: is_deleting(object),
            fixed_counts: with_count.filter_map(|deployment| text(&deployment["name"])).collect(),
        }
    }
}

impl InfrastructureTemplate {
    pub fn new(object: &Value) -> Self {
        let status = &object["status"];
        // Hetzner's provider reports no architecture.
        let server_type = text(&object["spec"]["template"]["spec"]["type"]).unwrap_or_default();
        let is_hetzners_arm = object["kind"] == keys::HETZNER_TEMPLATE && server_type.starts_with("cax");
        Self {
            capacity: texts(&status["capacity"]),
            architecture: text(&status["nodeInfo"]["architecture"]).or(is_hetzners_arm.then(|| "arm64".into())),
            operating_system: text(&status["nodeInfo"]["operatingSystem"]),
            error: None,
        }
    }
}

fn is_paused(object: &Value) -> bool {
    let by_field = text(&object["spec"]["paused"]).is_some_and(|paused| paused.eq_ignore_ascii_case("true"));
    by_field || object["metadata"]["annotations"].get(keys::PAUSED).is_some()
}

fn is_deleting(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

fn owner(object: &Value, kind: Kind) -> Option<String> {
    text(&items(&object["metadata"]["ownerReferences"]).iter().find(|owner| owner["kind"] == kind.name())?["name"])
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// In a file, a number may have quotes that it should not, or lack those that it should have.
fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()).filter(|text| !text.is_empty()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

pub fn number(value: &Value) -> Option<u32> {
    text(value)?.trim().parse().ok()
}

fn texts(map: &Value) -> Labels {
    map.as_object().into_iter().flatten().map(|(key, value)| (key.clone(), text(value).unwrap_or_default())).collect()
}
