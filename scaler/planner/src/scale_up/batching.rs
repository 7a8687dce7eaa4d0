//! Pods that are planned together cost less than pods planned as they trickle in. A lone pod is not held back.

use foldhash::HashMap;
use jiff::Timestamp;
use muster_model::{Binding, NamedPod, PodId, Snapshot, Source, WaitReason, Why, counted};
use muster_shared::values::Period;

use crate::machines::PlannedMachines;

/// How long to wait for the next pod of a workload that is known to want more.
const QUIET_FOR_EXPECTED: Period = Period::seconds(5);
/// The same when pods merely keep coming soon after a purchase.
const QUIET_FOR_STREAK: Period = Period::seconds(2);
const STREAK_PODS: usize = 3;
const LONGEST_BATCH: Period = Period::seconds(30);

/// Those of the waiting pods that nothing is bought for yet.
pub fn held_back(machines: &PlannedMachines, waiting: &[PodId]) -> Vec<(PodId, Why<WaitReason>)> {
    let snapshot = machines.snapshot;
    if !matches!(snapshot.source, Source::Watches { .. }) {
        return Vec::new();
    }
    let mut arrivals = HashMap::<&str, Vec<(Timestamp, PodId)>>::default();
    for &id in waiting {
        let pod = snapshot.pods[id].pod;
        if let Binding::Unschedulable { seen } = pod.binding {
            arrivals.entry(&pod.workload).or_default().push((seen, id));
        }
    }
    let times: Vec<_> = arrivals.values().flatten().map(|(seen, _)| *seen).collect();
    let Some(&first) = times.iter().min() else { return Vec::new() };
    let streak_ends = end_of_streak(machines, &times);
    let tried = tried_by_workload(snapshot, |workload| arrivals.contains_key(workload));

    let mut held = Vec::new();
    for (workload, pods) in &arrivals {
        let to_come = snapshot.cluster.wanted_by(workload).saturating_sub(tried.get(workload).copied().unwrap_or(0));
        let quiet_at = snapshot.next_of(pods.iter().map(|(seen, _)| QUIET_FOR_EXPECTED.after(*seen)).max());
        let (detail, ends) = match (quiet_at.filter(|_| to_come > 0), streak_ends) {
            (Some(ends), _) => {
                let more = counted(to_come, "more pod");
                (format!("{more} of {workload} will follow shortly, and all are planned together"), ends)
            }
            (None, Some(ends)) => ("pods are still arriving, and all are planned together".into(), ends),
            (None, None) => continue,
        };
        for &(seen, id) in pods {
            if let Some(batch_ends) = snapshot.next_of([end_of_batch(first, seen)]) {
                held.push((id, WaitReason::Batching.because(&detail).until(ends.min(batch_ends))));
            }
        }
    }
    held
}

/// How many pods of each of these workloads the scheduler has looked at.
fn tried_by_workload<'a>(snapshot: &Snapshot<'a>, is_asked_for: impl Fn(&str) -> bool) -> HashMap<&'a str, usize> {
    let is_tried = |it: &&NamedPod| it.pod.binding != Binding::Untried && it.pod.stops_by.is_none();
    let mut tried = HashMap::default();
    for alike in &snapshot.pod_index.alike {
        let workload = snapshot.pods[alike.start].pod.workload.as_str();
        if is_asked_for(workload) {
            *tried.entry(workload).or_default() += snapshot.pods[alike.clone()].iter().filter(is_tried).count();
        }
    }
    tried
}

/// A streak's first pods are bought for at once, and the batch of those that follow runs its full length.
fn end_of_streak(machines: &PlannedMachines, arrivals: &[Timestamp]) -> Option<Timestamp> {
    let snapshot = machines.snapshot;
    let has_just_bought = machines.iter().any(|it| it.is_bought() && !snapshot.has_lasted(LONGEST_BATCH, it.created()));
    let recent = arrivals.iter().filter(|seen| !snapshot.has_lasted(QUIET_FOR_EXPECTED, **seen)).count();
    if !has_just_bought || recent < STREAK_PODS {
        return None;
    }
    snapshot.next_of([QUIET_FOR_STREAK.after(*arrivals.iter().max()?)])
}

/// Batches follow one another from the first arrival, so that an endless stream is still bought for in bulk.
fn end_of_batch(first: Timestamp, seen: Timestamp) -> Timestamp {
    let length = LONGEST_BATCH.0.as_secs();
    let batches_before = Period::between(first, seen).0.as_secs() / length;
    Period::seconds((batches_before + 1) * length).after(first)
}
