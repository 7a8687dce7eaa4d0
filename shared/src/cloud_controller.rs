//! How a cloud controller keeps pods off a Node that is otherwise Ready.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, NodeCondition, Pod};

use crate::{keys, values::Period};

pub const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";

/// Every new Node waits a moment for its cloud controller, which is not worth a word.
const USUAL_WAIT: Period = Period::seconds(15);

/// What lets nodes that get no route take pods.
pub const WITHOUT_ROUTES: &str = "set HCLOUD_NETWORK_ROUTES_ENABLED=false on Hetzner's cloud controller, and carry pod \
                                  traffic over an overlay such as flannel's VXLAN or WireGuard";

/// What a Node still lacks from the cloud controller. Either leaves a taint on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pending {
    Initialization,
    Route,
}

impl Pending {
    pub fn of(node: &Node) -> Option<Self> {
        let mut taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
        if taints.any(|taint| taint.key == UNINITIALIZED) {
            return Some(Self::Initialization);
        }
        let condition = network_unavailable(node)?;
        let lacks_route = condition.status == "True" && condition.reason.as_deref() == Some("NoRouteCreated");
        if lacks_route { Some(Self::Route) } else { None }
    }

    /// The cause, and after a colon the remedy.
    pub fn explain(self) -> String {
        match self {
            Self::Initialization => "the cloud controller has not initialised the node, so it takes no pods: check that \
                                     one runs, and read its log; Hetzner's accepts a private node-ip only in its own network"
                .into(),
            Self::Route => format!(
                "Hetzner's cloud controller makes no route for the node, so it takes no pods: {WITHOUT_ROUTES}; then join it afresh"
            ),
        }
    }
}

/// How much longer it is usual for this Node to wait. `None` once that time is over.
pub fn usual_wait(node: &Node, now: Timestamp) -> Option<Duration> {
    let created = node.metadata.creation_timestamp.as_ref()?.0;
    let left = Period::between(now, USUAL_WAIT.after(created)).0;
    let clock_is_wrong = left > USUAL_WAIT.0 * 2;
    if left.is_zero() || clock_is_wrong { None } else { Some(left) }
}

fn network_unavailable(node: &Node) -> Option<&NodeCondition> {
    let conditions = node.status.as_ref()?.conditions.as_ref()?;
    conditions.iter().find(|condition| condition.type_ == "NetworkUnavailable")
}

/// The condition stays when routes are turned off, so [`makes_routes`] is the better witness.
pub fn was_given_route(node: &Node) -> bool {
    network_unavailable(node).is_some_and(|condition| condition.reason.as_deref() == Some("RouteCreated"))
}

/// Whether this pod, if it is Hetzner's cloud controller, makes a route for each node. It does once it has a network.
pub fn makes_routes(pod: &Pod) -> Option<bool> {
    // Anybody who may run a pod could otherwise speak for the controller.
    if pod.metadata.namespace.as_deref() != Some("kube-system") || pod.metadata.deletion_timestamp.is_some() {
        return None;
    }
    let is_controller = |image: &String| image.contains("hcloud-cloud-controller-manager");
    let container = pod.spec.as_ref()?.containers.iter().find(|it| it.image.as_ref().is_some_and(is_controller))?;
    let variable = |name: &str| container.env.iter().flatten().rfind(|variable| variable.name == name);

    let mut arguments = container.command.iter().chain(&container.args).flatten();
    if arguments.any(|argument| argument == "--configure-cloud-routes=false") {
        return Some(false);
    }
    if let Some(switch) = variable("HCLOUD_NETWORK_ROUTES_ENABLED") {
        // A value from a Secret cannot be read, and leaves the question open.
        let value = switch.value.as_deref()?.to_lowercase();
        if ["false", "f", "0"].contains(&value.as_str()) {
            return Some(false);
        }
    }
    match variable("HCLOUD_NETWORK") {
        Some(network) => Some(network.value_from.is_some() || network.value.as_ref().is_some_and(|it| !it.is_empty())),
        None if container.env_from.is_some() => None,
        None => Some(false),
    }
}

/// Whether routes are on, given the pods of `kube-system` and the cluster's Nodes.
pub fn routes_are_on(pods: &[Pod], nodes: &[Node]) -> bool {
    let is_routed = |node: &Node| {
        let provider_id = node.spec.as_ref().and_then(|spec| spec.provider_id.as_deref());
        provider_id.and_then(keys::cloud_server).is_some() && was_given_route(node)
    };
    pods.iter().find_map(makes_routes).unwrap_or_else(|| nodes.iter().any(is_routed))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn controller(namespace: &str, env: Value) -> Option<bool> {
        let container = json!({"name": "c", "image": "hetznercloud/hcloud-cloud-controller-manager:v1", "env": env});
        let pod = json!({"metadata": {"namespace": namespace}, "spec": {"containers": [container]}});
        makes_routes(&serde_json::from_value(pod).unwrap())
    }

    #[test]
    fn routes_come_with_a_network_unless_they_are_turned_off() {
        let secret = json!({"secretKeyRef": {"name": "hcloud", "key": "network"}});
        let network = json!({"name": "HCLOUD_NETWORK", "valueFrom": secret});
        let switch = "HCLOUD_NETWORK_ROUTES_ENABLED";
        assert_eq!(controller("kube-system", json!([])), Some(false));
        assert_eq!(controller("kube-system", json!([network])), Some(true));
        assert_eq!(controller("kube-system", json!([network, {"name": switch, "value": "False"}])), Some(false));
        assert_eq!(controller("kube-system", json!([network, {"name": switch, "valueFrom": secret}])), None);
        assert_eq!(controller("default", json!([network])), None);
    }
}
