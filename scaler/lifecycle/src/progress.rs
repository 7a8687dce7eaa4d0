//! How far a machine has come.

use muster_model::{MachineInfo, Node, Progress, is_pressure_taint};
use muster_shared::{keys, resources::Taint};

pub fn of(machine: &MachineInfo) -> Progress {
    let now = machine.snapshot.stamp().0;
    let mut progress = machine.progress;
    if let Some(server) = machine.own_server() {
        progress.server_id = Some(server.id);
    }
    if let Some(node) = machine.node {
        progress.joined_at.get_or_insert(now);
        if has_started(machine, node) {
            progress.ready_at.get_or_insert(now);
        }
    }
    progress
}

fn has_started(machine: &MachineInfo, node: &Node) -> bool {
    // A hold, a cordon or a later pressure does not make a node any less started.
    let comes_later =
        |taint: &Taint| taint.key == keys::HELD || taint.key.ends_with("/unschedulable") || is_pressure_taint(taint);
    node.ready && node.taints.iter().all(|taint| !machine.is_startup_taint(taint) || comes_later(taint))
}
