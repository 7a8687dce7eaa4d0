//! The one way from a snapshot to a plan. The loop acts on it, and `muster plan` prints it.

use muster_model::{Plan, Snapshot};

/// `seed` draws the names of new machines, and nothing else.
pub fn plan(snapshot: &Snapshot, seed: u64) -> Plan {
    if snapshot.api_server.uninstalling {
        return muster_lifecycle::plan_for_uninstall(snapshot.cluster);
    }
    let machines = muster_lifecycle::observe(snapshot);
    let decisions = muster_planner::decide(snapshot, &machines, seed);
    muster_lifecycle::plan(snapshot, &machines, decisions)
}
