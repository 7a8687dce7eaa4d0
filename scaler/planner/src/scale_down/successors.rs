//! The ties between machines and those that were bought to take their place.

use std::collections::BTreeMap;

use jiff::Timestamp;
use muster_model::{MachineInfo, Source};
use muster_shared::values::Period;

use crate::{
    cluster_state::ClusterState,
    machines::{MachineId, PlannedMachines},
    outdated,
};

/// A replacement has the time of so many drains.
const DRAIN_TIMEOUTS: u32 = 5;
/// How long a successor that is Ready is given to start its DaemonSets, such as a CSI driver.
const DAEMONS_START: Period = Period::seconds(30);

/// By machine: those that were bought to take its place.
pub type Successors = BTreeMap<MachineId, Vec<MachineId>>;

/// Ends the ties that have served or failed.
pub fn review(machines: &mut PlannedMachines) -> Successors {
    let mut successors = Successors::default();
    for id in machines.ids() {
        let successor = &machines[id];
        let is_tied = |&old: &MachineId| machines[old].last_setback().is_none_or(|it| it.at.0 < successor.created());
        let named = successor.decision.notes.replaces.iter().filter_map(|name| machines.named(name));
        let mut tied: Vec<_> = named.filter(is_tied).collect();
        let (name, is_staying) = (successor.name, successor.is_staying());

        if handover_deadline(successor).is_some_and(|deadline| machines.snapshot.has_passed(deadline)) {
            let late: Vec<_> = tied.extract_if(.., |old| !machines[*old].is_leaving()).collect();
            for old in late {
                machines[old].abandon_removal(format!("it could not hand over to {name}"));
            }
        }
        // Its place is free for another.
        if machines[id].has_failed_checks() {
            tied.clear();
        }
        // The edit that it was bought for has been taken back, and it would only be replaced in its turn.
        if !tied.is_empty() && outdated::why(&machines[id]).is_some() {
            tied.retain(|&old| machines[old].is_leaving() || outdated::why(&machines[old]).is_some());
        }
        if is_staying {
            tied.iter().for_each(|&old| successors.entry(old).or_default().push(id));
        }
        machines[id].decision.notes.replaces = tied.iter().map(|&old| machines[old].name.to_owned()).collect();
    }
    successors
}

/// Whether pods can move to it.
pub fn is_ready(machines: &PlannedMachines, state: &ClusterState, id: MachineId) -> bool {
    let snapshot = machines.snapshot;
    let Some(end) = daemons_deadline(&machines[id]) else { return false };
    let lacks_daemon = state.node_of[id].is_some_and(|node| state.missing_daemons(node).next().is_some());
    !lacks_daemon || snapshot.source == Source::Files || snapshot.has_passed(end)
}

pub fn daemons_deadline(successor: &MachineInfo) -> Option<Timestamp> {
    Some(DAEMONS_START.after(successor.progress.ready_at?))
}

/// When a replacement that has not begun to drain is given up, so that two servers are not paid for good.
pub fn handover_deadline(successor: &MachineInfo) -> Option<Timestamp> {
    let time_for_all = successor.snapshot.settings.drain_timeout.0.saturating_mul(DRAIN_TIMEOUTS);
    match successor.progress.ready_at {
        Some(ready_at) => Some(Period(time_for_all).after(ready_at)),
        // A startup taint may never be lifted. One that does not even join is removed for that.
        None => successor.progress.joined_at.map(|_| successor.join_deadline()),
    }
}
