use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Capacity, ClusterApiSettings, ExtendedResources, Labels, MeasuredNode, NodeAddresses, NodeSettings, Schedule,
    Spare, Taint, Window, node::labels_schema, schedule::lasting_period_schema,
};
use crate::values::{Count, Money, NameOrId, Period, Share};

/// How many machines there may be, of which kinds, and what pods see of them.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "muster.k3s",
    version = "v1alpha1",
    kind = "NodePool",
    category = "muster",
    status = "NodePoolStatus",
    derive = "PartialEq",
    doc = "A group of machines with the same labels and taints, which Muster grows and shrinks.",
    validation = Rule::new("self.metadata.name.matches('^[a-z0-9]([-a-z0-9]{0,55}[a-z0-9])?$')")
        .message("the name becomes part of host names: use at most 57 lower-case letters, digits and '-', and no dots"),
    printcolumn = r#"{"name":"Min","type":"string","jsonPath":".spec.min"}"#,
    printcolumn = r#"{"name":"Max","type":"string","jsonPath":".spec.max"}"#,
    printcolumn = r#"{"name":"Machines","type":"integer","jsonPath":".status.machines"}"#,
    printcolumn = r#"{"name":"Ready","type":"integer","jsonPath":".status.ready"}"#,
    printcolumn = r#"{"name":"Monthly","type":"string","jsonPath":".status.monthlyCost"}"#,
    printcolumn = r#"{"name":"Status","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Types","type":"string","jsonPath":".spec.hetzner.serverTypes","priority":1}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "!has(self.max) || int(self.min) <= int(self.max)", "message": "min is above max: lower min or raise max"},
    {"rule": "!has(self.hetzner) || !has(self.clusterAPI)", "message": "a pool has one provider: remove hetzner or clusterAPI"},
    {"rule": "!(has(self.hetzner) || has(self.clusterAPI)) || has(self.max)", "message": "a pool that buys servers needs a limit: set max"},
    {"rule": "!has(self.members) || size(self.members) == 0 || has(self.hetzner)",
     "message": "members are servers that Muster buys: add a hetzner section or remove members"},
    {"rule": "!has(self.members) || !has(self.max) || size(self.members) <= int(self.max)",
     "message": "there are more members than max allows: raise max or remove members"},
    {"rule": "!has(self.schedules) || !has(self.max) || self.schedules.all(it, !has(it.min) || int(it.min) <= int(self.max))",
     "message": "a schedule's min is above max: lower it or raise max"},
]))]
#[serde(rename_all = "camelCase")]
pub struct NodePoolSpec {
    /// The fewest machines, members and joined machines included. `max` and `monthlyBudget` beat it.
    #[serde(default)]
    pub min: Count,
    /// The most machines, members and joined machines included. Required with `hetzner` or `clusterAPI`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max: Option<Count>,
    /// Free room to keep ready in the pool, so that new pods need not wait for a server.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spare: Option<Spare>,
    /// Caps the summed monthly net prices of the pool's servers, in the account's currency. It does not cap the invoice.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub monthly_budget: Option<Money>,
    /// What to buy at Hetzner. Without this or `clusterAPI`, the pool holds joined machines only. Changes apply to new servers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hetzner: Option<HetznerSettings>,
    /// The MachineDeployments to scale, in place of `hetzner`.
    #[serde(default, rename = "clusterAPI", skip_serializing_if = "Option::is_none")]
    pub cluster_api: Option<ClusterApiSettings>,
    /// What pods see of the pool's machines.
    #[serde(default)]
    pub node: NodeSettings,
    /// Named servers that always exist. Taking one off the list drains and deletes it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub members: Vec<Member>,
    /// When servers that are no longer needed go back.
    #[serde(default)]
    pub scale_down: ScaleDown,
    /// What is done about servers that fail.
    #[serde(default)]
    pub repair: Repair,
    /// Whether servers with an older image, profile or cluster version, or of a type or location that is no longer listed, are replaced. True unless set.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replace_outdated: Option<bool>,
    /// The most servers to buy in any hour. Twice `max`, plus 5, unless set.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub purchases_per_hour: Option<Count>,
    /// A server is bought in the heaviest pool that can take the pod, and price decides among equals. 0 unless set.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub weight: Option<Count>,
    /// While true, nothing is bought, drained, reset or deleted. Drains under way are undone.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub paused: bool,
    /// An older server is replaced as an outdated one is, even with `replaceOutdated: false`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "lasting_period_schema")]
    pub max_age: Option<Period>,
    /// While one is on, it raises `min` and `spare`. Its servers are bought early enough to be Ready when it starts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub schedules: Vec<Schedule>,
    /// If there are any, Muster evicts of its own accord only inside these. Empty servers go at any time.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub disruption_windows: Vec<Window>,
    /// While true, the API server refuses to delete the pool.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub deletion_protection: bool,
}

impl NodePoolSpec {
    pub fn buys(&self) -> bool {
        self.hetzner.is_some() || self.cluster_api.is_some()
    }

    pub fn weight(&self) -> u32 {
        self.weight.unwrap_or_default().0
    }
}

/// What a pool buys. A field that is left out takes the scaler's default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HetznerSettings {
    /// Names or globs, such as cax21 or "cx*". The cheapest mix wins.
    #[schemars(length(min = 1, max = 64), inner(length(min = 1, max = 63)))]
    pub server_types: Vec<String>,
    /// Locations, such as fsn1. Their order breaks ties between equal prices.
    #[schemars(length(min = 1, max = 32), inner(length(min = 1, max = 63)))]
    pub locations: Vec<String>,
    /// An image's name or id, or a label selector (with `=`) for the newest matching snapshot. It is looked up for each architecture.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<NameOrId>,
    /// Names or ids of the SSH keys that may log in as root.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ssh_keys: Option<Vec<NameOrId>>,
    /// Name or id of the private network to attach. An empty string attaches none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub network: Option<NameOrId>,
    /// The subnet of that network in which servers get their address, such as 10.0.1.0/24. By default Hetzner chooses.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = r"^([0-9]{1,3}\.){3}[0-9]{1,3}/[0-9]{1,2}$"))]
    pub subnet: Option<String>,
    /// Whether servers go into placement groups, each of which keeps up to ten on different physical hosts.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub spread: bool,
    /// Names or ids of up to five firewalls for the public interface.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 5))]
    pub firewalls: Option<Vec<NameOrId>>,
    /// Whether servers get a public IPv4 address, which costs extra. True unless set.
    #[serde(default, rename = "publicIPv4", skip_serializing_if = "Option::is_none")]
    pub public_ipv4: Option<bool>,
    /// Whether servers get a public IPv6 range. True unless set.
    #[serde(default, rename = "publicIPv6", skip_serializing_if = "Option::is_none")]
    pub public_ipv6: Option<bool>,
    /// Which addresses their nodes use. What is left out is as on the cluster's own nodes. Changes apply to new machines.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub addresses: Option<NodeAddresses>,
    /// Hetzner labels for the servers, beside Muster's own.
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    #[schemars(schema_with = "labels_schema")]
    pub labels: Labels,
    /// How servers are named, from {cluster}, {pool}, {type}, {location} and the random {suffix}, which is required.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 128), extend("x-kubernetes-validations" = [{
        "rule": "self.contains('{suffix}') && self.matches('^([-a-z0-9]|[{](cluster|pool|type|location|suffix)[}])+$')",
        "message": "include {suffix}, and otherwise use only lower-case letters, digits, '-', {cluster}, {pool}, {type} and {location}",
    }]))]
    pub name_template: Option<String>,
}

/// A named server.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Member {
    /// The name of its server and Node. If that is taken, a random suffix is added.
    #[schemars(length(max = 57), extend("x-kubernetes-validations" = [{
        "rule": "self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?$')",
        "message": "the name becomes a host name: use lower-case letters, digits and '-'",
    }]))]
    pub name: String,
    /// Labels of its Node, beside the pool's.
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    #[schemars(schema_with = "labels_schema")]
    pub labels: Labels,
    /// Taints of its Node, beside the pool's.
    #[serde(default, skip_serializing_if = "Vec::is_empty", deserialize_with = "super::node::distinct_taints")]
    #[schemars(length(max = 32))]
    pub taints: Vec<Taint>,
    /// Its server type, if not the pool's cheapest. It applies when the server is bought.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server_type: Option<String>,
    /// Its location, if not one of the pool's. It applies when the server is bought.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub location: Option<String>,
}

/// When servers go back.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ScaleDown {
    /// How long a server must have been unneeded.
    pub idle_for: Period,
    /// Keep an unneeded server until shortly before the hour that has been paid for ends.
    pub use_paid_hour: bool,
    /// How many of the pool's machines may be draining at once: a number or a percentage, rounded up. 0 turns scale-down and replacement off.
    pub max_at_once: Share,
}

impl Default for ScaleDown {
    fn default() -> Self {
        Self { idle_for: Period::minutes(10), use_paid_hour: true, max_at_once: Share::Percent(10) }
    }
}

/// What is done about servers that fail.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Repair {
    /// Whether a node that has gone silent is reset and then replaced.
    pub enabled: bool,
    /// How long it must have been silent before it is reset.
    pub not_ready_for: Period,
    /// How long it has to come back after that.
    pub after_reset: Period,
    /// How long one server that missed its join deadline is kept, so that it can be examined. It is billed meanwhile.
    pub hold_failed_for: Period,
}

impl Default for Repair {
    fn default() -> Self {
        Self {
            enabled: true,
            not_ready_for: Period::minutes(10),
            after_reset: Period::minutes(5),
            hold_failed_for: Period::seconds(0),
        }
    }
}

/// What the scaler sees of the pool.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct NodePoolStatus {
    /// Machines that count against `max`.
    pub machines: u32,
    /// Machines whose Node is Ready.
    pub ready: u32,
    /// The summed monthly net prices of the pool's servers.
    pub monthly_cost: Money,
    /// Capacity that real nodes have reported, by server type. It replaces the planner's estimate.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub measured: BTreeMap<String, Capacity>,
    /// The same for huge pages and extended resources. Editing the pool forgets those of types that it has no node of.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub measured_resources: BTreeMap<String, ExtendedResources>,
    /// By MachineDeployment: what its nodes were like. It grows from zero by this.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub measured_nodes: BTreeMap<String, MeasuredNode>,
    /// The schedules that are on, or about to be.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub active_schedules: Vec<String>,
    /// When the next disruption window opens, while none is open.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_disruption_window: Option<Time>,
    /// Machines whose type or location the pool did not list when Muster was upgraded to a release that replaces such servers. Until the pool is next edited, these are only listed as outdated.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unlisted_at_upgrade: Option<Vec<String>>,
    /// Workloads for which a server was bought in vain. Editing the pool forgets them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub refusals: Vec<Refusal>,
    /// Servers in a row that did not join.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub join_failures: Option<JoinFailures>,
    /// Machines that are outdated, or older than `maxAge`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub outdated: Vec<String>,
    /// What deserves a look, but does not stop the pool from buying.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// By server id: when each server of the last hour was bought.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub recent_purchases: BTreeMap<String, Time>,
    /// The `verifyUntil` of the last server that was bought for `muster verify`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_verification: Option<Time>,
    /// The generation of the spec that this status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// `Ready` says whether the pool can buy servers, and `Healthy` whether it needs no person's attention.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

/// A server that did not take the pod it was bought for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Refusal {
    /// The pod's controller, or the pod itself, as namespace/Kind/name.
    pub workload: String,
    /// The pod, as namespace/name. If the pool takes it after all, this is forgotten.
    pub pod: String,
    /// The type that was too small. If absent, no type of this pool is bought for the workload.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server_type: Option<String>,
    /// When it last happened.
    pub at: Time,
    /// The servers that did not take it, for as long as they exist. None of them counts as room for the workload.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub machines: Vec<String>,
    /// How many pauses there have been in a row. Each is four times as long as the last.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pauses: Option<u32>,
    /// When the pool buys for the workload again. If absent, a day after it happened.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Time>,
    /// What happened.
    pub detail: String,
}

/// Servers in a row that never joined.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct JoinFailures {
    /// How many.
    pub count: u32,
    /// When the last was given up.
    pub at: Time,
    /// The last one's name, and what its agent had reported.
    pub detail: String,
    /// Where they were, the most recent last. Other locations are tried first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub locations: Vec<String>,
    /// Those that the provider could not make, as `type/location`. Other types and locations are tried first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unfinished: Vec<String>,
    /// How many pauses have not helped. Each is twice as long as the last.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pauses: Option<u32>,
}
