//! The ties between machines and those that were bought to take their place.

use foldhash::HashMap;
use jiff::Timestamp;
use muster_model::MachineInfo;
use muster_shared::values::Period;

use crate::machines::{MachineId, PlannedMachines};

/// One server replaces at most so many.
pub const MOST_REPLACED: usize = 5;

/// By machine: its successor. Ends the ties that have served or failed.
pub fn review(machines: &mut PlannedMachines) -> HashMap<MachineId, MachineId> {
    let mut successors = HashMap::default();
    for id in machines.ids() {
        let successor = &machines[id];
        let is_tied = |&old: &MachineId| {
            let was_abandoned = machines[old].last_setback().is_some_and(|it| it.at.0 >= successor.created());
            machines[old].pool_name() == successor.pool_name() && !was_abandoned
        };
        let named = successor.decision.notes.replaces.iter().filter_map(|name| machines.named(name));
        let mut tied: Vec<_> = named.filter(is_tied).collect();
        let (name, is_staying) = (successor.name, successor.is_staying());

        if handover_deadline(successor).is_some_and(|deadline| machines.snapshot.has_passed(deadline)) {
            let late: Vec<_> = tied.extract_if(.., |old| !machines[*old].is_leaving()).collect();
            for old in late {
                machines[old].abandon_removal(format!("it could not hand over to {name}"));
            }
        }
        if is_staying {
            successors.extend(tied.iter().map(|&old| (old, id)));
        }
        machines[id].decision.notes.replaces = tied.iter().map(|&old| machines[old].name.to_owned()).collect();
    }
    successors
}

/// When a replacement that has not begun to drain is given up, so that two servers are not paid for good.
pub fn handover_deadline(successor: &MachineInfo) -> Option<Timestamp> {
    let time_for_all = successor.snapshot.settings.drain_timeout.0.saturating_mul(MOST_REPLACED as u32);
    Some(Period(time_for_all).after(successor.progress.ready_at?))
}
