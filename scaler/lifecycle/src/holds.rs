//! The steps that hold a node for its planned pods, and release it. The planner's `steering` decides when.

use muster_model::{Hold, MachineInfo, NodeEdit, Steering, Step, hold_taint};
use muster_shared::{drain::CordonCause, keys};

pub fn steps(machine: &MachineInfo, steering: &Steering) -> Vec<Step> {
    let mut steps = Vec::new();
    let then_hold = steering.hold == Hold::FromTheStart;
    if then_hold || !steering.pods.is_empty() {
        steps.push(Step::Steer { pods: steering.pods.clone(), then_hold });
    }
    let Some(node) = machine.node else { return steps };

    // The cordon comes before the taint goes, so that there is no moment in which the node is open.
    if steering.hold == Hold::Cordon && !node.cordoned {
        steps.push(Step::Cordon(CordonCause::DaemonSets));
    }
    let wanted = if steering.hold == Hold::Taint { vec![hold_taint(machine.name)] } else { Vec::new() };
    let actual: Vec<_> = node.taints.iter().filter(|taint| taint.key == keys::HELD).cloned().collect();
    if actual != wanted {
        steps.push(Step::EditNode(NodeEdit { add_taints: wanted, remove_taints: actual, ..NodeEdit::default() }));
    }
    if steering.hold != Hold::Cordon && node.is_cordoned_for(CordonCause::DaemonSets) {
        steps.push(Step::Uncordon(CordonCause::DaemonSets));
    }
    steps
}
