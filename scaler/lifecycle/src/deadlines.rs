//! When time alone could next change a machine's phase or its steps. The loop itself notices a Lease that lapses.

use jiff::Timestamp;
use muster_model::{MachineInfo, OrderState, Phase, ServerState};

use crate::{
    drain::Drain,
    transitions::{scheduler_lags_until, taint_holds_at},
    verdicts::invitation_deadline,
    volumes,
};

pub fn next(machine: &MachineInfo) -> Option<Timestamp> {
    let snapshot = machine.snapshot;
    let settings = snapshot.settings;

    // Repair and the other reasons to stay say themselves when they end.
    let mut moments: Vec<_> = machine.keep.iter().filter_map(|why| why.until).collect();
    moments.extend(machine.rebooting_until());
    moments.extend(machine.first_lease_due());
    moments.push(if machine.is_bought() { machine.new_until() } else { invitation_deadline(machine) });
    if let ServerState::Ordering(OrderState::Lost { retry_at, .. }) = machine.server.state {
        moments.push(retry_at);
    }

    match machine.phase {
        Phase::Withdrawn | Phase::Joining | Phase::Starting | Phase::Ready | Phase::Down(_) => {}
        Phase::Ordering => moments.push(settings.last_order_at(machine.created())),
        Phase::Tainted(removal) => moments.extend(taint_holds_at(machine, removal)),
        Phase::Draining(removal) => {
            moments.extend(Drain::of(machine, removal).moments());
            moments.extend(scheduler_lags_until(machine, removal));
        }
        Phase::Deleting { drained_at, .. } | Phase::PoweringOff { drained_at, .. } => {
            moments.push(volumes::detach_deadline(machine, drained_at));
        }
        Phase::Releasing { .. } => {}
    }
    snapshot.next_of(moments)
}
