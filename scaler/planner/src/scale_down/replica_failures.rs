//! Pods that would not come back after an eviction, since the API server takes no new ones.
//!
//! Nothing then waits for room, so one node after another would look underused.

use jiff::Timestamp;
use muster_model::{Controller, KeepReason, NamedPod, Pod, ReplicaFailure, SafeToEvict, Snapshot, Why, clock};
use muster_shared::values::Period;

/// After this, the webhook may be one that only a forgotten workload is sent to.
const WEBHOOK_HOLDS_ALL: Period = Period::minutes(60);

#[derive(Clone, Copy)]
pub struct ReplicaFailures<'a> {
    is_any_failing: bool,
    /// The ReplicaSet that found a webhook down last, and until when that holds every workload's pods.
    webhook: Option<(&'a str, Timestamp)>,
}

impl<'a> ReplicaFailures<'a> {
    pub fn find(snapshot: &Snapshot<'a>) -> Self {
        let mut found = Self { is_any_failing: false, webhook: None };
        for (name, set) in &snapshot.cluster.replica_sets {
            found.is_any_failing |= set.failure.is_some();
            if let Some(ReplicaFailure::WebhookDown { since }) = set.failure {
                let until = WEBHOOK_HOLDS_ALL.after(since);
                if !snapshot.has_passed(until) && found.webhook.is_none_or(|(_, other)| other < until) {
                    found.webhook = Some((name, until));
                }
            }
        }
        found
    }

    pub fn keeping(&self, snapshot: &Snapshot, pods: &[NamedPod]) -> Option<Why<KeepReason>> {
        if !self.is_any_failing {
            return None;
        }
        let must_return = |pod: &Pod| {
            let may_go = pod.stops_by.is_some() || pod.is_expendable() || pod.safe_to_evict == SafeToEvict::Yes;
            pod.controller == Controller::Replicas && !may_go
        };
        let mut replicas = pods.iter().filter(|it| must_return(it.pod));
        let is_failing =
            |it: &&NamedPod| snapshot.cluster.replica_set(&it.pod.workload).is_some_and(|set| set.failure.is_some());
        if let Some(NamedPod { name, .. }) = replicas.clone().find(is_failing) {
            return Some(
                KeepReason::ReplicaFailure
                    .because(format!("{name} would not come back: its ReplicaSet cannot create pods")),
            );
        }
        let ((set, until), name) = (self.webhook?, replicas.next()?.name);
        let detail = format!(
            "{name} might not come back: an admission webhook does not answer for the pods of ReplicaSet {set}, \
             which holds other workloads until {}",
            clock(until)
        );
        Some(KeepReason::ReplicaFailure.because(detail).until(until))
    }
}
