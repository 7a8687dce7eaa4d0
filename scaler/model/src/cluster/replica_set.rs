use jiff::Timestamp;
use k8s_openapi::api::apps::v1 as apps;
use muster_shared::values::Quantity;

/// A ReplicaSet, cut down to what the planner reads.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ReplicaSet {
    pub replicas: usize,
    /// Whether it has a `minReadySeconds`, and none of its pods has been Ready for so long.
    pub is_unavailable: bool,
    pub failure: Option<ReplicaFailure>,
}

/// Why the API server does not take its new pods.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ReplicaFailure {
    /// An admission webhook does not answer, and may be asked about other workloads' pods too.
    WebhookDown {
        since: Timestamp,
    },
    Refused,
}

impl ReplicaSet {
    /// `None` for one that is being deleted, which adopts no pod.
    pub fn new(set: apps::ReplicaSet) -> Option<Self> {
        let spec = set.spec.filter(|_| set.metadata.deletion_timestamp.is_none())?;
        let status = set.status.unwrap_or_default();
        Some(Self {
            replicas: usize::try_from(spec.replicas.unwrap_or(1)).unwrap_or(0),
            is_unavailable: spec.min_ready_seconds.unwrap_or(0) > 0 && status.available_replicas.unwrap_or(0) == 0,
            failure: status.conditions.iter().flatten().find_map(ReplicaFailure::of),
        })
    }
}

impl ReplicaFailure {
    fn of(condition: &apps::ReplicaSetCondition) -> Option<Self> {
        let message = condition.message.as_deref().unwrap_or_default();
        let is_failure = condition.status == "True" && condition.reason.as_deref() == Some("FailedCreate");
        if !is_failure || is_only_at_quota(message) {
            return None;
        }
        Some(match &condition.last_transition_time {
            Some(since) if message.contains("failed calling webhook") => Self::WebhookDown { since: since.0 },
            _ => Self::Refused,
        })
    }
}

/// An eviction then frees as much as the successor needs, unlike where a quota was lowered below what is in use.
/// The message ends like `used: cpu=2,pods=4, limited: cpu=2,pods=4`, with the same resources in both lists.
fn is_only_at_quota(message: &str) -> bool {
    let amounts = |list: &str| -> Option<Vec<Quantity>> {
        list.split(',').map(|entry| entry.split_once('=')?.1.trim().parse().ok()).collect()
    };
    let lists = message.split_once(", used: ").and_then(|(_, rest)| rest.split_once(", limited: "));
    let Some((used, limited)) = lists.and_then(|(used, limited)| amounts(used).zip(amounts(limited))) else {
        return false;
    };
    used.iter().zip(&limited).all(|(used, limit)| used <= limit)
}
