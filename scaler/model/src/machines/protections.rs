//! What keeps a machine, however much its removal would save.

use foldhash::HashMap;
use muster_shared::{drain::IgnoresCordon, keys};

use super::{MachineInfo, data_on_disk::claimed_path};
use crate::{
    cluster::{Controller, NODE_NAME, NamedPod, Operator, Pod, SafeToEvict},
    reasons::{KeepReason, Why, clock, printable},
    snapshot::Snapshot,
};

impl MachineInfo<'_> {
    /// A new server passes through `off`, and one that stays there has never run. Any other was powered off.
    pub fn has_run(&self) -> bool {
        self.has_joined() || self.own_server().is_some_and(|server| self.stored.has_heard_from(server.id))
    }

    /// What only `kubectl delete mm` overrides. Data may be lost with such a machine, or a person wants it as it is.
    pub fn protection(&self) -> Option<Why<KeepReason>> {
        let name = self.name;
        if self.is_powered_off() && self.has_run() {
            let detail =
                format!("somebody powered it off; it is billed all the same, until `kubectl delete mm {name}`");
            return Some(KeepReason::PoweredOff.because(detail));
        }
        if self.own_server().is_some_and(|server| server.delete_protection.is_some()) {
            let detail = format!("its server has delete protection at {}", self.provider().name);
            return Some(KeepReason::Protected.because(detail));
        }
        if let Some(annotation) = self.node.and_then(|node| node.protected_by) {
            return Some(KeepReason::Protected.because(format!("its Node has the annotation {annotation}")));
        }
        self.data_on_disk().map(|detail| KeepReason::LocalVolumes.because(detail))
    }
}

/// Why the first of these pods that is not moved to save money stays.
pub fn pod_protection(snapshot: &Snapshot, pods: &[NamedPod]) -> Option<Why<KeepReason>> {
    pods.iter().find_map(|&pod| protection_of(snapshot, pod))
}

/// By node. An evicted pod that may run nowhere else can take a while to return to its files.
pub fn awaited_host_paths<'a>(snapshot: &Snapshot<'a>) -> HashMap<&'a str, Why<KeepReason>> {
    let mut by_node = HashMap::default();
    let has_volumes = |pod: &Pod| pod.host_path.is_some() || !pod.claims.is_empty();
    for named in snapshot.pods_without_node().filter(|named| has_volumes(named.pod)) {
        if named.pod.controller == Controller::Node || named.pod.safe_to_evict == SafeToEvict::Yes {
            continue;
        }
        let requirements = named.pod.needs.node.iter().flat_map(|any| &any.0).flat_map(|all| &all.0);
        for requirement in
            requirements.filter(|it| it.operator == Operator::In && [keys::HOSTNAME, NODE_NAME].contains(&&*it.key))
        {
            if let [node] = &requirement.values[..] {
                by_node.extend(host_path(snapshot, named).map(|why| (node.as_str(), why)));
            }
        }
    }
    by_node
}

fn protection_of(snapshot: &Snapshot, NamedPod { name, pod }: NamedPod) -> Option<Why<KeepReason>> {
    if pod.stops_by.is_some() || pod.safe_to_evict == SafeToEvict::Yes {
        return None;
    }
    if let SafeToEvict::No { annotation, until } = pod.safe_to_evict {
        let detail = format!("{name} is protected by the annotation {annotation}");
        match until {
            None => return Some(KeepReason::DoNotDisrupt.because(detail)),
            Some(end) if snapshot.has_passed(end) => {}
            Some(end) => {
                return Some(KeepReason::DoNotDisrupt.because(format!("{detail} until {}", clock(end))).until(end));
            }
        }
    }
    // Its successors would land on the draining node again, where the budget would then hold them.
    if let Some(cause @ IgnoresCordon::ToleratesEveryTaint) = pod.ignores_cordon
        && let Some(budget) = snapshot.budgets.of(pod)
    {
        return Some(KeepReason::ToleratesEveryTaint.because(format!(
            "{name} {}, so a drain cannot keep it away, and {budget} covers it: give that toleration a key",
            cause.explain()
        )));
    }
    if pod.is_pinned {
        return Some(KeepReason::PodsDoNotFit.because(format!("{name} has this node as the nodeName of its template")));
    }
    match pod.controller {
        Controller::Node | Controller::NodeService => None,
        // Preemption would leave its files where they are.
        _ if pod.is_expendable() => host_path(snapshot, NamedPod { name, pod }),
        Controller::None => {
            Some(KeepReason::NoController.because(format!("{name} has no controller to bring it back")))
        }
        Controller::Job => Some(KeepReason::RunningJob.because(match pod.start_failure {
            // Its eviction could fail a Job that would run once somebody has mended the cause.
            Some(failure) => format!(
                "{name} runs once, and cannot start since {}: mend that, or delete {}",
                failure.explain(),
                pod.workload
            ),
            None => format!("{name} runs once, and is left to finish"),
        })),
        Controller::Replicas => host_path(snapshot, NamedPod { name, pod }),
    }
}

/// Its own, or that of a volume that it has claimed.
fn host_path(snapshot: &Snapshot, NamedPod { name, pod }: NamedPod) -> Option<Why<KeepReason>> {
    let path = printable(pod.host_path.as_deref().or_else(|| claimed_path(snapshot, pod))?);
    Some(KeepReason::HostPath.because(format!("{name} may keep data in the hostPath {path}, which would be lost")))
}
