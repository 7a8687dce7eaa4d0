//! The volumes that a drained machine's deletion waits for.

use jiff::Timestamp;
use muster_model::{MachineInfo, Power};

/// How many have yet to detach.
pub fn attached(machine: &MachineInfo) -> usize {
    let cluster = machine.snapshot.cluster;
    // A server goes on unmounting after somebody has deleted its Node.
    let has_lost_its_node = machine.has_joined() && !cluster.nodes.contains_key(machine.node_name);
    if machine.node.is_none() && !has_lost_its_node {
        return 0;
    }
    // A DaemonSet's volume stays attached for as long as the server runs.
    let running = machine.snapshot.pods_on(machine.node_name).filter(|named| named.pod.stops_by.is_none());
    let claims = running.flat_map(|named| &named.pod.claims);
    let in_use: Vec<_> = claims.filter_map(|claim| cluster.claims.get(claim)?.volume.as_ref()).collect();

    let here = cluster.attachments.values().filter(|attachment| attachment.node == machine.node_name);
    here.filter(|attachment| !attachment.volume.as_ref().is_some_and(|volume| in_use.contains(&volume))).count()
}

pub fn detach_deadline(machine: &MachineInfo, drained_at: Timestamp) -> Timestamp {
    machine.snapshot.settings.detach_timeout.after(drained_at)
}

/// Deleting the Node releases its volumes by force, which is safe only once nothing can write to them.
pub fn are_stuck(machine: &MachineInfo, drained_at: Timestamp) -> bool {
    let Some(server) = machine.own_server() else { return false };
    // A provider that deletes the Node itself also waits for the volumes itself.
    machine.has_agent()
        && server.power != Power::Off
        && server.delete_protection.is_none()
        && machine.snapshot.has_passed(detach_deadline(machine, drained_at))
        && attached(machine) > 0
}
