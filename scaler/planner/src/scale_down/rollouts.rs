//! Deployments in the middle of a rollout. They are short of pods already, and the old ones go by themselves.

use foldhash::{HashMap, HashSet};
use muster_model::{KeepReason, NamedPod, Pod, SafeToEvict, Snapshot, Why};
use muster_shared::keys;

/// As `namespace/ReplicaSet/name`, without the hash.
#[derive(Clone)]
pub struct Rollouts<'a>(HashSet<&'a str>);

impl<'a> Rollouts<'a> {
    /// A Deployment is rolling out while two of its ReplicaSets have pods.
    pub fn find(snapshot: &Snapshot<'a>) -> Self {
        let mut first_seen = HashMap::default();
        let mut rolling = HashSet::default();
        for alike in &snapshot.pod_index.alike {
            let running = snapshot.pods[alike.clone()].iter().find(|named| named.pod.stops_by.is_none());
            if let Some(NamedPod { pod, .. }) = running
                && let Some(deployment) = deployment_of(pod)
                && *first_seen.entry(deployment).or_insert(&pod.workload) != &pod.workload
            {
                rolling.insert(deployment);
            }
        }
        Self(rolling)
    }

    pub fn keeping(&self, pods: &[NamedPod]) -> Option<Why<KeepReason>> {
        if self.0.is_empty() {
            return None;
        }
        let is_rolling = |named: &&NamedPod| {
            let may_move = named.pod.stops_by.is_some() || named.pod.safe_to_evict == SafeToEvict::Yes;
            !may_move && deployment_of(named.pod).is_some_and(|deployment| self.0.contains(deployment))
        };
        let name = pods.iter().find(is_rolling)?.name;
        Some(KeepReason::RollingOut.because(format!(
            "the Deployment of {name} is in the middle of a rollout: if that is stuck, mend it or undo it"
        )))
    }
}

/// A Deployment names each ReplicaSet after itself and its pods' hash.
fn deployment_of(pod: &Pod) -> Option<&str> {
    let hash = pod.labels.get(keys::TEMPLATE_HASH)?;
    pod.workload.strip_suffix(hash.as_str())?.strip_suffix('-')
}
