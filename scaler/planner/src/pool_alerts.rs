//! Which of a pool's nodes and servers need a person.

use muster_model::{PoolAlert, Why, clock, day, is_pressure_taint};
use muster_shared::resources::Taint;

use crate::machines::{PlannedMachine, PlannedMachines};

/// The log and `muster plan` name all.
const MOST_NAMED: usize = 5;

/// A server without a Machine has no object of its own to be reported on, so no graver alert may hide it.
pub fn find(machines: &PlannedMachines, pool: &str) -> Option<Why<PoolAlert>> {
    let orphans: Vec<_> = machines.orphans_in(pool).take(MOST_NAMED).map(|orphan| orphan.warning.as_str()).collect();
    match (alert_about_nodes(machines, pool), orphans.join("; ")) {
        (alert, orphans) if orphans.is_empty() => alert,
        (Some(why), orphans) => Some(why.reason.because(format!("{}; {orphans}", why.detail))),
        (None, orphans) => Some(PoolAlert::OrphanedServers.because(orphans)),
    }
}

fn alert_about_nodes(machines: &PlannedMachines, pool: &str) -> Option<Why<PoolAlert>> {
    if let Some(cause) = machines.observed.many_down.get(pool) {
        return Some(PoolAlert::ManyNodesDown.because(cause));
    }
    for machine in machines.in_pool(pool) {
        if let Some(pending) = machine.overdue() {
            return Some(PoolAlert::NodesTakeNoPods.because(format!("on {}, {}", machine.name, pending.explain())));
        }
        if let Some(taint) = lasting_startup_taint(machine) {
            return Some(PoolAlert::NodesTakeNoPods.because(format!(
                "{} is billed, and has never lost the taint {taint}: see to whatever should lift it",
                machine.name
            )));
        }
    }
    let down: Vec<_> = machines.in_pool(pool).filter_map(why_down).take(MOST_NAMED).collect();
    if !down.is_empty() {
        return Some(PoolAlert::NodesNotReady.because(down.join("; ")));
    }
    machines.in_pool(pool).find_map(why_under_pressure).map(|detail| PoolAlert::NodesTakeNoPods.because(detail))
}

/// Such a node is Ready too. Its kubelet keeps the taint for at least five minutes, so this does not flap.
fn why_under_pressure(machine: &PlannedMachine) -> Option<String> {
    let node = machine.node.filter(|node| node.ready && machine.is_bought() && !machine.is_leaving())?;
    let taint = node.taints.iter().find(|taint| is_pressure_taint(taint))?;
    Some(format!(
        "{0} is billed, and has the taint {taint}: `kubectl describe node {0}` shows what it is short of",
        machine.node_name
    ))
}

/// Such a node is Ready, so repair leaves it alone, and it counts towards `min`.
fn lasting_startup_taint<'m>(machine: &PlannedMachine<'m>) -> Option<&'m Taint> {
    let has_had_time = machine.is_bought() && !machine.is_new() && !machine.has_been_ready() && !machine.is_leaving();
    let node = machine.node.filter(|node| has_had_time && node.takes_pods() && !node.cordoned)?;
    node.taints.iter().find(|taint| machine.is_startup_taint(taint))
}

fn why_down(machine: &PlannedMachine) -> Option<String> {
    // A joined machine is its owner's to restart, until the pool has to make up for it.
    let is_of_concern =
        machine.is_dead() && !machine.phase.is_drained() && (machine.is_bought() || machine.has_stopped_counting());
    let outage = machine.progress.outage.filter(|_| is_of_concern)?;
    let state = if machine.node.is_some() { "has not been Ready" } else { "has had no Node" };
    Some(format!("{} {state} since {} {}", machine.name, day(outage.since), clock(outage.since)))
}
