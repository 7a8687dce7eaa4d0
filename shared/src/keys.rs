//! Label, annotation and taint keys, and the rules that Kubernetes has for them.

/// On Nodes, Machines and servers: the pool's name.
pub const POOL: &str = "muster.k3s/pool";
/// On servers: the name given by `--cluster-name`.
pub const CLUSTER: &str = "muster.k3s/cluster";
/// On servers: the UID of the `kube-system` namespace, which tells apart two clusters of one name.
pub const CLUSTER_UID: &str = "muster.k3s/cluster-uid";
/// On servers: the UID of the Machine that ordered it.
pub const MACHINE_UID: &str = "muster.k3s/machine-uid";
/// On servers: the name of the pool's member that it is, which its own name need not be.
pub const MEMBER: &str = "muster.k3s/member";
/// On the scaler's Service: `false` if its pods have no agent to serve.
pub const SERVES_AGENT: &str = "muster.k3s/serves-agent";
/// On Nodes: why Muster cordoned it. A cordon without this annotation is somebody else's.
pub const CORDON: &str = "muster.k3s/cordon";
/// On Machines: when `muster invite` last gave it a ticket.
pub const INVITED_AT: &str = "muster.k3s/invited-at";
/// On Machines: since when the scaler evicts in place of the agent.
pub const DRAIN_TAKEN_OVER_AT: &str = "muster.k3s/drain-taken-over-at";
/// On the scaler's Lease: when the API server was last away.
pub const API_OUTAGE: &str = "muster.k3s/api-outage";
/// On NodePools: `muster verify` wants one server, until this time.
pub const VERIFY_UNTIL: &str = "muster.k3s/verify-until";
/// On a pod that has been taken from its ReplicaSet until its successor is Ready: that ReplicaSet's name.
pub const RELEASED_FROM: &str = "muster.k3s/released-from";
/// By this a Deployment's ReplicaSet knows its pods. Its value ends the ReplicaSet's name.
pub const TEMPLATE_HASH: &str = "pod-template-hash";
/// The taint that holds a node for its planned pods. Its value, and that of their toleration, is the node's name.
pub const HELD: &str = "muster.k3s/held";
/// The startup taint of the Node of a server for `muster verify`, and the label of the pods that check it.
pub const VERIFYING: &str = "muster.k3s/verifying";
/// The startup taint of a Node whose profile's `readyWhen` has yet to succeed.
pub const UNCHECKED: &str = "muster.k3s/unchecked";
/// On Machines and NodePools: holds the object until its servers and Nodes are gone.
pub const FINALIZER: &str = "muster.k3s/server";

pub const HOSTNAME: &str = "kubernetes.io/hostname";
pub const ARCH: &str = "kubernetes.io/arch";
pub const OS: &str = "kubernetes.io/os";
pub const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
pub const REGION: &str = "topology.kubernetes.io/region";
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const CSI_LOCATION: &str = "csi.hetzner.cloud/location";
/// Cluster Autoscaler labels its servers with this, and lets pods select it.
pub const NODE_GROUP: &str = "hcloud/node-group";
pub const NO_LOAD_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
pub const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

/// Deprecated labels that kubelets and cloud controllers keep equal to the stable ones.
pub const BETA_TWINS: [(&str, &str); 5] = [
    (ARCH, "beta.kubernetes.io/arch"),
    (OS, "beta.kubernetes.io/os"),
    (INSTANCE_TYPE, "beta.kubernetes.io/instance-type"),
    (REGION, "failure-domain.beta.kubernetes.io/region"),
    (ZONE, "failure-domain.beta.kubernetes.io/zone"),
];

/// Whether a kubelet may register with this label. Any other makes it exit, so the scaler applies those.
pub fn kubelet_may_set(key: &str) -> bool {
    let Some((prefix, _)) = key.split_once('/') else { return true };
    let within = |domain: &str| prefix.strip_suffix(domain).is_some_and(|sub| sub.is_empty() || sub.ends_with('.'));
    !(within("kubernetes.io") || within("k8s.io"))
        || within("node.kubernetes.io")
        || within("kubelet.kubernetes.io")
        || key == HOSTNAME
        || BETA_TWINS.iter().any(|(stable, beta)| key == *stable || key == *beta)
}

fn is_word(text: &str, inner: impl Fn(char) -> bool) -> bool {
    let edge = |c: char| c.is_ascii_alphanumeric();
    text.len() <= 63 && text.starts_with(edge) && text.ends_with(edge) && text.chars().all(inner)
}

/// One lower-case part of a host name. Machines, servers and Nodes are named by these.
pub fn is_host_label(text: &str) -> bool {
    is_word(text, |c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
}

/// A Node's name is also the value of its hostname label, which limits the length.
pub fn is_node_name(text: &str) -> bool {
    text.len() <= 63 && text.split('.').all(is_host_label)
}

/// Of the form `scheme://id`.
pub fn is_provider_id(text: &str) -> bool {
    let has_parts = text.split_once("://").is_some_and(|(scheme, id)| !scheme.is_empty() && !id.is_empty());
    has_parts && text.len() <= 512 && text.chars().all(|c| c.is_ascii_graphic())
}

/// The Hetzner Cloud server that a providerID names.
pub fn cloud_server(provider_id: &str) -> Option<i64> {
    provider_id.strip_prefix("hcloud://")?.parse().ok()
}

/// A valid label or taint value, in Kubernetes and at Hetzner alike.
pub fn is_label_value(text: &str) -> bool {
    text.is_empty() || is_word(text, |c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

/// A valid label or taint key, in Kubernetes and at Hetzner alike.
pub fn is_label_key(text: &str) -> bool {
    let (prefix_is_valid, name) = match text.split_once('/') {
        Some((prefix, name)) => (prefix.len() <= 253 && prefix.split('.').all(is_host_label), name),
        None => (true, text),
    };
    prefix_is_valid && !name.is_empty() && is_label_value(name)
}

/// The zone of a location, as Hetzner's cloud controller spells it.
pub fn hetzner_zone(location: &str) -> String {
    let datacenter = match location {
        "fsn1" => 14,
        "nbg1" => 3,
        "hel1" => 2,
        _ => 1,
    };
    format!("{location}-dc{datacenter}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kubelet_is_kept_from_reserved_labels() {
        for key in ["team", POOL, ZONE, "a.node.kubernetes.io/x", "notkubernetes.io/x", "beta.kubernetes.io/os"] {
            assert!(kubelet_may_set(key), "{key}");
        }
        for key in ["node-role.kubernetes.io/db", "kubernetes.io/role", "x.k8s.io/y", "anode.kubernetes.io/x"] {
            assert!(!kubelet_may_set(key), "{key}");
        }
    }

    #[test]
    fn keys_cannot_smuggle_a_second_argument() {
        assert!(is_label_key("example.com/Team_1"));
        for key in ["", "a,b", "a=b", "/a", "a/", "A.com/b", "a/b/c", "a b", "-a"] {
            assert!(!is_label_key(key), "{key}");
        }
    }
}
