//! When time alone could next change a decision. The lifecycle and the provider have deadlines of their own.

use jiff::Timestamp;
use muster_model::{Binding, Decisions, NamedPod};
use muster_shared::drain::OVERDUE;

use crate::{
    history::History, machines::PlannedMachines, offers::Offers, outdated, scale_down, scale_up::VOLUME_IS_LATE,
};

pub fn next(
    offers: &Offers,
    machines: &PlannedMachines,
    history: &History,
    decisions: &Decisions,
) -> Option<Timestamp> {
    let snapshot = machines.snapshot;
    let settings = snapshot.settings;

    // A reason that time will end says when.
    let mut moments: Vec<_> = decisions.unplaceable.iter().filter_map(|waiting| waiting.why.until).collect();
    moments.extend(offers.by_pool.values().filter_map(|pool| pool.obstacle.as_ref()?.until));
    moments.extend(machines.iter().filter_map(|machine| machine.decision.keep.as_ref()?.until));

    moments.extend(history.expiries());
    moments.extend(snapshot.cluster.pools.keys().filter_map(|pool| snapshot.calendar(pool).deadline));
    for machine in machines.iter() {
        let notes = &machine.decision.notes;
        moments.extend(notes.behind_since.as_ref().map(|since| settings.upgrade_patience.after(since.0)));
        moments.extend(machine.progress.joined_at.map(|at| settings.placement_patience.after(at)));
        moments.extend(notes.cordoned_since.as_ref().map(|since| settings.placement_patience.after(since.0)));
        moments.extend(machine.counts_until());
        moments.extend(outdated::expires_at(machine));
        if !notes.replaces.is_empty() {
            moments.extend(scale_down::handover_deadline(machine));
            moments.extend(scale_down::daemons_deadline(machine));
        }
    }
    for NamedPod { pod, .. } in snapshot.pods_among(&snapshot.pod_index.stopping) {
        moments.extend(pod.stops_by.map(|stops_by| OVERDUE.after(stops_by)));
    }
    for NamedPod { pod, .. } in snapshot.pods_among(&snapshot.pod_index.running_once) {
        moments.extend(pod.short_run_until());
    }
    for NamedPod { pod, .. } in snapshot.pods_without_node() {
        if !pod.claims.is_empty() {
            moments.extend(pod.created.map(|created| VOLUME_IS_LATE.after(created)));
        }
        if let Binding::Unschedulable { seen } = pod.binding {
            moments.push(settings.placement_patience.after(seen));
        }
    }
    snapshot.next_of(moments)
}
