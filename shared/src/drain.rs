//! Cordoning and evicting, for the agent and the scaler alike.
//!
//! Everything here works with a node's own identity, which may not read DaemonSets or disruption
//! budgets, and gets 403 rather than 404 for a pod that has left. So pods are only ever listed by node
//! name, and DaemonSet pods are known by their owner. Unlike `kubectl drain`, critical pods go last.
//!
//! A pod that ignores the cordon may be placed on the node again as soon as it is evicted. So a drain evicts such a
//! pod only if it is older than the drain.
//!
//! The client must have `default_retry` off, or a refused eviction stalls for minutes.

use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{Node, Pod},
    apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry,
};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, Patch, PatchParams, PostParams},
};
use serde_json::{Value, json};

use crate::{
    keys,
    resources::{DrainProgress, Machine},
    values::Period,
};

/// The priority of `system-cluster-critical`.
pub const CRITICAL_PRIORITY: i32 = 2_000_000_000;
/// A pod this long past its deletion deadline is on a node that will never confirm that it stopped.
pub const OVERDUE: Period = Period::seconds(30);
const EVICTIONS_AT_ONCE: usize = 5;
/// The taint that stands for a cordon.
pub const UNSCHEDULABLE: &str = "node.kubernetes.io/unschedulable";

/// Why Muster cordoned a node. Each cause undoes only its own cordon.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CordonCause {
    Removal,
    Shutdown,
    Manual,
    /// Its hold has ended, and its DaemonSets come before other pods.
    DaemonSets,
}

impl CordonCause {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Removal => "removal",
            Self::Shutdown => "shutdown",
            Self::Manual => "manual",
            Self::DaemonSets => "daemonsets",
        }
    }
}

/// Cordons the node, unless it is cordoned already.
pub async fn cordon(client: &Client, name: &str, cause: CordonCause) -> kube::Result<()> {
    let node = Api::<Node>::all(client.clone()).get(name).await?;
    if node.spec.as_ref().and_then(|spec| spec.unschedulable) == Some(true) {
        return Ok(());
    }
    set_cordon(client, &node, Some(cause)).await
}

/// Undoes a cordon that was set for `cause`, and no other.
pub async fn uncordon(client: &Client, name: &str, cause: CordonCause) -> kube::Result<()> {
    let node = Api::<Node>::all(client.clone()).get(name).await?;
    if node.annotations().get(keys::CORDON).map(String::as_str) != Some(cause.as_str()) {
        return Ok(());
    }
    set_cordon(client, &node, None).await
}

/// Fails with a conflict if the Node changed since it was read; callers repeat their step.
async fn set_cordon(client: &Client, node: &Node, cause: Option<CordonCause>) -> kube::Result<()> {
    let patch = json!({
        "metadata": {"resourceVersion": node.resource_version(), "annotations": {keys::CORDON: cause.map(CordonCause::as_str)}},
        "spec": {"unschedulable": cause.map(|_| true)},
    });
    Api::<Node>::all(client.clone()).patch(&node.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await?;
    Ok(())
}

/// Whether the pod belongs to its node, as DaemonSet and static pods do, and so is never evicted.
pub fn stays_with_node(pod: &Pod) -> bool {
    pod.annotations().contains_key("kubernetes.io/config.mirror")
        || pod.owner_references().iter().any(|owner| owner.controller == Some(true) && owner.kind == "DaemonSet")
}

pub fn has_finished(pod: &Pod) -> bool {
    matches!(pod.status.as_ref().and_then(|status| status.phase.as_deref()), Some("Succeeded" | "Failed"))
}

fn must_leave(pod: &Pod, now: Timestamp) -> bool {
    let overdue = pod.metadata.deletion_timestamp.as_ref().is_some_and(|deadline| OVERDUE.after(deadline.0) <= now);
    !(stays_with_node(pod) || has_finished(pod) || overdue)
}

/// When the scaler took the drain for this removal over from the agent, which from then on evicts nothing.
pub fn taken_over_at(machine: &Machine) -> Option<Timestamp> {
    let at: Timestamp = machine.annotations().get(keys::DRAIN_TAKEN_OVER_AT)?.parse().ok()?;
    let removal = machine.spec.removal.as_ref()?;
    // The annotation outlasts a removal that is called off.
    if at >= removal.since.0 { Some(at) } else { None }
}

/// Why a cordon does not keep pods like this one off a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IgnoresCordon {
    ToleratesIt,
    ToleratesEveryTaint,
    NamesItsNode,
}

/// A node that the scheduler chose is in nobody's managed fields.
pub fn sets_node_name(entry: &ManagedFieldsEntry) -> bool {
    entry.fields_v1.as_ref().is_some_and(|fields| fields.0["f:spec"].get("f:nodeName").is_some())
}

impl IgnoresCordon {
    pub fn of(pod: &Pod) -> Option<Self> {
        let tolerates = |key: &str| {
            let mut tolerations = pod.spec.iter().flat_map(|spec| spec.tolerations.iter().flatten());
            tolerations.any(|toleration| {
                let effect = toleration.effect.as_deref().unwrap_or_default();
                toleration.key.as_deref().unwrap_or_default() == key && ["", "NoSchedule"].contains(&effect)
            })
        };
        if tolerates("") {
            Some(Self::ToleratesEveryTaint)
        } else if pod.managed_fields().iter().any(sets_node_name) {
            Some(Self::NamesItsNode)
        } else if tolerates(UNSCHEDULABLE) {
            Some(Self::ToleratesIt)
        } else {
            None
        }
    }

    /// What follows the pod's name in a sentence.
    pub fn explain(self) -> &'static str {
        match self {
            Self::ToleratesIt => "has a toleration for node.kubernetes.io/unschedulable",
            Self::ToleratesEveryTaint => "has a toleration for every taint (operator: Exists, with no key)",
            Self::NamesItsNode => "has this node as its nodeName",
        }
    }
}

/// Why the pod could be placed on the node although its drain had begun.
fn came_back(pod: &Pod, began: Timestamp) -> Option<IgnoresCordon> {
    let is_new = pod.creation_timestamp().is_some_and(|created| created.0 > began);
    if is_new { IgnoresCordon::of(pod) } else { None }
}

fn is_critical(pod: &Pod) -> bool {
    pod.spec.as_ref().and_then(|spec| spec.priority).is_some_and(|priority| priority >= CRITICAL_PRIORITY)
}

/// Longhorn lets it go only once every volume has detached, also a critical pod's.
fn is_instance_manager(pod: &Pod) -> bool {
    pod.owner_references().iter().any(|owner| owner.kind == "InstanceManager")
}

/// The pods to evict now: ordinary ones, and critical ones once no ordinary one is left to depend on them.
fn next_wave(remaining: &[Pod]) -> Vec<&Pod> {
    let critical_turn = remaining.iter().all(|pod| is_critical(pod) || is_instance_manager(pod));
    let due = |pod: &&Pod| (critical_turn || !is_critical(pod)) && pod.metadata.deletion_timestamp.is_none();
    remaining.iter().filter(due).collect()
}

/// The pods that keep the node from being drained, fresh from the API server.
pub async fn remaining_pods(client: &Client, node: &str, now: Timestamp) -> kube::Result<Vec<Pod>> {
    let on_node = ListParams::default().fields(&format!("spec.nodeName={node}"));
    let mut pods = Api::<Pod>::all(client.clone()).list(&on_node).await?.items;
    pods.retain(|pod| must_leave(pod, now));
    Ok(pods)
}

/// Evicts what can be evicted now, and says what was there. Repeat it until nothing remains.
/// Pods that have come back since the drain `began` do not count as remaining, and one of them is named.
/// Those with a UID in `not_yet` remain, and are left alone.
pub async fn evict_step(
    client: &Client,
    node: &str,
    began: Timestamp,
    now: Timestamp,
    not_yet: &[String],
) -> kube::Result<DrainProgress> {
    let mut remaining = remaining_pods(client, node, now).await?;
    let returned = remaining.iter().find_map(|pod| {
        let cause = came_back(pod, began)?.explain();
        let namespace = pod.namespace().unwrap_or_default();
        Some(format!("{namespace}/{} came back and stays, since it {cause}", pod.name_any()))
    });
    remaining.retain(|pod| came_back(pod, began).is_none());

    let mut wave = next_wave(&remaining);
    wave.retain(|pod| pod.uid().is_none_or(|uid| !not_yet.contains(&uid)));
    let evictions: Vec<_> = wave
        .into_iter()
        .map(|pod| evict(client, pod.namespace().unwrap_or_default(), pod.name_any(), pod.uid()))
        .collect();
    let answers: Vec<_> = stream::iter(evictions).buffered(EVICTIONS_AT_ONCE).collect().await;
    let mut refusal = None;
    for answer in answers {
        refusal = refusal.or(answer?);
    }
    Ok(DrainProgress { remaining: remaining.len().try_into().unwrap_or(u32::MAX), blocked_by: refusal.or(returned) })
}

/// Returns the API server's reason if it refused.
pub async fn evict(
    client: &Client,
    namespace: String,
    name: String,
    uid: Option<String>,
) -> kube::Result<Option<String>> {
    // `Api::evict` would lose the precondition, and with it could evict a successor of the same name.
    let eviction = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": name, "namespace": namespace},
        "deleteOptions": {"preconditions": {"uid": uid}},
    });
    let pods = Api::<Pod>::namespaced(client.clone(), &namespace);
    match pods.create_subresource::<_, Value>("eviction", &name, &PostParams::default(), &eviction).await {
        Ok(_) => Ok(None),
        Err(kube::Error::Api(status)) => match status.code {
            404 | 409 => Ok(None),
            // A disruption budget, several of them, or a namespace that is being deleted.
            403 | 429 | 500 => Ok(Some(format!("{namespace}/{name}: {}", status.message))),
            _ => Err(kube::Error::Api(status)),
        },
        Err(error) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pod(name: &str, priority: i32, mut metadata: Value) -> Pod {
        metadata["name"] = name.into();
        serde_json::from_value(json!({"metadata": metadata, "spec": {"containers": [], "priority": priority}})).unwrap()
    }

    fn names(pods: Vec<&Pod>) -> Vec<String> {
        pods.into_iter().map(Pod::name_any).collect()
    }

    #[test]
    fn critical_pods_wait_until_ordinary_ones_have_stopped() {
        let dns = pod("dns", CRITICAL_PRIORITY, json!({}));
        let stopping = pod("web", 0, json!({"deletionTimestamp": "2026-01-01T00:00:00Z"}));
        assert_eq!(names(next_wave(&[dns.clone(), pod("web", 0, json!({}))])), ["web"]);
        assert!(next_wave(&[dns.clone(), stopping]).is_empty());
        assert_eq!(names(next_wave(&[dns])), ["dns"]);
    }

    #[test]
    fn a_critical_pod_does_not_wait_for_the_instance_manager_that_waits_for_its_volume() {
        let owner = json!({"apiVersion": "longhorn.io/v1beta2", "kind": "InstanceManager", "name": "m", "uid": "1"});
        let manager = pod("manager", 1_000_000_000, json!({"ownerReferences": [owner]}));
        let pods = [manager, pod("traefik", CRITICAL_PRIORITY, json!({})), pod("web", 0, json!({}))];
        assert_eq!(names(next_wave(&pods)), ["manager", "web"]);
        assert_eq!(names(next_wave(&pods[..2])), ["manager", "traefik"]);
    }

    #[test]
    fn only_a_new_pod_that_ignores_the_cordon_has_come_back() {
        let began = "2026-01-01T00:00:00Z".parse().unwrap();
        let with = |created: &str, toleration: Value| {
            let mut pod = pod("web", 0, json!({"creationTimestamp": format!("2026-01-01T{created}Z")}));
            pod.spec.as_mut().unwrap().tolerations = Some(vec![serde_json::from_value(toleration).unwrap()]);
            came_back(&pod, began)
        };
        assert_eq!(with("00:00:01", json!({"operator": "Exists"})), Some(IgnoresCordon::ToleratesEveryTaint));
        assert_eq!(
            with("00:00:01", json!({"key": UNSCHEDULABLE, "effect": "NoSchedule"})),
            Some(IgnoresCordon::ToleratesIt)
        );
        assert_eq!(with("00:00:00", json!({"operator": "Exists"})), None);
        assert_eq!(with("00:00:01", json!({"operator": "Exists", "effect": "NoExecute"})), None);
        assert_eq!(with("00:00:01", json!({"key": "team", "operator": "Exists"})), None);

        let fields = json!([{"manager": "kube-controller-manager", "fieldsV1": {"f:spec": {"f:nodeName": {}}}}]);
        let pinned = pod("web", 0, json!({"creationTimestamp": "2026-01-01T00:00:01Z", "managedFields": fields}));
        assert_eq!(came_back(&pinned, began), Some(IgnoresCordon::NamesItsNode));
    }

    #[test]
    fn daemons_static_pods_and_overdue_pods_do_not_hold_a_drain() {
        let at = |time: &str| format!("2026-01-01T{time}Z").parse().unwrap();
        let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "1", "controller": true});
        let stopping = pod("web", 0, json!({"deletionTimestamp": "2026-01-01T00:00:00Z"}));
        assert!(must_leave(&stopping, at("00:00:29")));
        assert!(!must_leave(&stopping, at("00:00:30")));
        assert!(!must_leave(&pod("d", 0, json!({"ownerReferences": [owner]})), at("00:00:00")));
        assert!(!must_leave(
            &pod("s", 0, json!({"annotations": {"kubernetes.io/config.mirror": "x"}})),
            at("00:00:00")
        ));
    }
}
