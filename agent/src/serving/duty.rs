//! What a joined machine should do and say, given its Machine and its Node.

use k8s_openapi::api::core::v1::{Node, NodeStatus};
use kube::ResourceExt;
use muster_shared::{
    cloud_controller::Pending,
    drain::CordonCause,
    keys,
    resources::{Capacity, Labels, MachineSpec, MachineState, MachineStatus, Stage},
    values::Quantity,
};

#[derive(Debug, PartialEq)]
pub enum Duty {
    Drain,
    Uncordon(CordonCause),
    Rest(Stage),
}

pub fn decide(spec: Option<&MachineSpec>, node: Option<&Node>, boot_id: Option<&str>, stage: Option<Stage>) -> Duty {
    let is_draining = spec.is_some_and(|spec| spec.state == MachineState::Draining);
    let Some(node) = node else { return Duty::Rest(if is_draining { Stage::Drained } else { Stage::Registered }) };
    if is_draining {
        return Duty::Drain;
    }
    let is_ready = is_ready(node, boot_id);
    let is_cordoned = node.spec.as_ref().and_then(|spec| spec.unschedulable) == Some(true);
    let causes = [CordonCause::Removal, CordonCause::Shutdown, CordonCause::Manual];
    let ours =
        causes.into_iter().find(|cause| node.annotations().get(keys::CORDON).is_some_and(|c| c == cause.as_str()));
    match ours {
        // Somebody lifted it. Left in place, the mark would make their next cordon look like ours.
        Some(cause) if !is_cordoned => Duty::Uncordon(cause),
        // Without a Machine it is on its way out, and stays cordoned.
        Some(CordonCause::Removal) if spec.is_some() => Duty::Uncordon(CordonCause::Removal),
        Some(CordonCause::Shutdown) if is_ready => Duty::Uncordon(CordonCause::Shutdown),
        _ if is_ready && Pending::of(node).is_none() => Duty::Rest(Stage::Ready),
        // The planner counts on the node for a while after this stage, so it lasts until the node is back.
        _ if stage == Some(Stage::ShuttingDown) => Duty::Rest(Stage::ShuttingDown),
        _ => Duty::Rest(Stage::Registered),
    }
}

/// After a quick reboot the Node still says Ready, from the boot before.
fn is_ready(node: &Node, boot_id: Option<&str>) -> bool {
    let Some(status) = &node.status else { return false };
    let reported = status.node_info.as_ref().map(|info| info.boot_id.as_str()).filter(|id| !id.is_empty());
    reported.zip(boot_id).is_none_or(|(reported, current)| reported == current.trim())
        && status.conditions.iter().flatten().any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

/// What to tell a person if the Machine or the Node is gone.
pub fn absence(name: &str, spec: Option<&MachineSpec>, node: Option<&Node>) -> Option<String> {
    match (spec, node) {
        (None, _) => Some(format!("Machine {name} was deleted: run `muster-agent leave`, or join with a new ticket")),
        (Some(spec), None) if spec.server.is_some() => Some(format!(
            "Node {name} was deleted, and k3s cannot register again without a new ticket: `kubectl delete machine {name}` returns this server"
        )),
        (Some(spec), None) => Some(format!(
            "Node {name} was deleted, and k3s cannot register again without a new ticket: paste the line from `muster invite --pool {} --name {name}`",
            spec.pool
        )),
        (Some(_), Some(_)) => None,
    }
}

pub fn measure(node: &Node, report: &mut MachineStatus) {
    let short = |text: &String, most| Some(text.clone()).filter(|text| !text.is_empty() && text.len() <= most);
    report.provider_id = node.spec.as_ref().and_then(|spec| short(spec.provider_id.as_ref()?, 512));
    let Some(status) = &node.status else { return };
    report.k3s_version = status.node_info.as_ref().and_then(|info| short(&info.kubelet_version, 64));
    report.capacity = capacity(status).or(report.capacity);
}

/// All of it or nothing: the kubelet learns its disk's size a little after it registers.
fn capacity(status: &NodeStatus) -> Option<Capacity> {
    let amount = |name: &str| status.capacity.as_ref()?.get(name)?.0.parse::<Quantity>().ok();
    Some(Capacity {
        cpu: amount("cpu")?,
        memory: amount("memory")?,
        ephemeral_storage: amount("ephemeral-storage")?,
        pods: amount("pods")?.units().try_into().ok()?,
    })
}

/// The machine's own labels that the Node lacks. The pool's win.
pub fn missing_labels(own: &Labels, spec: &MachineSpec, node: &Node) -> Labels {
    let mut labels = own.clone();
    labels.retain(|key, value| !spec.node.labels.contains_key(key) && node.labels().get(key) != Some(value));
    labels
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn node(cordoned: bool, mark: Option<&str>, boot_id: &str) -> Node {
        let mut node: Node = serde_json::from_value(json!({
            "spec": {"unschedulable": cordoned},
            "status": {"conditions": [{"type": "Ready", "status": "True"}], "nodeInfo": {"bootID": boot_id}},
        }))
        .unwrap();
        node.annotations_mut().extend(mark.map(|mark| (keys::CORDON.into(), mark.into())));
        node
    }

    fn after_reboot(node: &Node) -> Duty {
        decide(Some(&MachineSpec::default()), Some(node), Some("new\n"), Some(Stage::ShuttingDown))
    }

    #[test]
    fn a_shutdown_cordon_is_lifted_only_once_the_kubelet_is_back() {
        assert_eq!(after_reboot(&node(true, Some("shutdown"), "old")), Duty::Rest(Stage::ShuttingDown));
        assert_eq!(after_reboot(&node(true, Some("shutdown"), "new")), Duty::Uncordon(CordonCause::Shutdown));
    }

    #[test]
    fn a_persons_cordon_survives_a_reboot() {
        assert_eq!(after_reboot(&node(true, None, "new")), Duty::Rest(Stage::Ready));
        assert_eq!(after_reboot(&node(true, Some("manual"), "new")), Duty::Rest(Stage::Ready));
    }

    #[test]
    fn the_mark_goes_when_somebody_else_uncordons() {
        assert_eq!(after_reboot(&node(false, Some("manual"), "new")), Duty::Uncordon(CordonCause::Manual));
    }

    #[test]
    fn a_removal_outlasts_a_reboot_and_its_machine() {
        let draining = MachineSpec { state: MachineState::Draining, ..MachineSpec::default() };
        assert_eq!(decide(Some(&draining), Some(&node(true, Some("shutdown"), "")), None, None), Duty::Drain);
        assert_eq!(decide(Some(&draining), None, None, None), Duty::Rest(Stage::Drained));
        assert_eq!(decide(None, Some(&node(true, Some("removal"), "")), None, None), Duty::Rest(Stage::Ready));
        assert_eq!(after_reboot(&node(true, Some("removal"), "")), Duty::Uncordon(CordonCause::Removal));
    }
}
