//! What keeps a machine, however much its removal would save.

use foldhash::HashMap;
use muster_shared::{drain::IgnoresCordon, keys};

use super::MachineInfo;
use crate::{
    cluster::{Controller, NODE_NAME, NamedPod, Operator, Pod, SafeToEvict, possibly_local_volume},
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

    fn data_on_disk(&self) -> Option<String> {
        let (snapshot, name) = (self.snapshot, self.name);
        if !self.has_joined() {
            return None;
        }
        if let Some(volume) = snapshot.local_volume(self.node_name) {
            return Some(format!("the data of volume {volume} is on its own disk"));
        }
        if let Some(detail) = self.data_of_pods() {
            return Some(detail);
        }
        // Somebody may have deleted that pod by force, so that its successor starts.
        if let Some(node) = self.node.filter(|_| self.has_been_ready() && !self.is_ready())
            && let Some(volume) = possibly_local_volume(snapshot.cluster, &node.labels)
        {
            return Some(format!(
                "the data of volume {volume}, which selects its labels, may be on its disk: if not, `kubectl delete mm {name}`"
            ));
        }
        let budget = snapshot.longhorn_budget(self.node_name).filter(|_| !self.runs_instance_manager())?;
        Some(format!(
            "its disk may have a Longhorn volume's last replica, since the budget {budget} guards it: \
             once Longhorn shows those volumes healthy, `kubectl delete mm {name}`"
        ))
    }

    /// A volume that names no node has its data where its pod runs. That pod keeps the node from a scale-down, but
    /// neither repair nor a pool's deletion looks at pods.
    fn data_of_pods(&self) -> Option<String> {
        let is_pool_deleted = self.pool.is_some_and(|pool| pool.metadata.deletion_timestamp.is_some());
        if self.is_ready() && !is_pool_deleted {
            return None;
        }
        let may_keep_it = |pod: &Pod| !pod.serves_its_node() && pod.safe_to_evict != SafeToEvict::Yes;
        self.snapshot.pods_on(self.node_name).filter(|named| may_keep_it(named.pod)).find_map(
            |NamedPod { name, pod }| {
                let path = printable(claimed_path(self.snapshot, pod)?);
                Some(format!(
                    "{name} has claimed {path} on its own disk: if that may be lost, `kubectl delete mm {}`",
                    self.name
                ))
            },
        )
    }

    /// Only then does Longhorn's budget hold a drain. That pod is deleted on a dead node, and comes back after it.
    fn runs_instance_manager(&self) -> bool {
        let is_running = |pod: &Pod| pod.controller == Controller::NodeService && pod.ready && pod.stops_by.is_none();
        self.is_ready() && self.snapshot.pods_on(self.node_name).any(|named| is_running(named.pod))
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
    for &named in snapshot.pods.iter().filter(|named| named.pod.node().is_none() && has_volumes(named.pod)) {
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

fn claimed_path<'a>(snapshot: &Snapshot<'a>, pod: &Pod) -> Option<&'a String> {
    let cluster = snapshot.cluster;
    let of_claim = |claim: &String| cluster.volumes.get(cluster.claims.get(claim)?.volume.as_ref()?)?.path.as_ref();
    pod.claims.iter().filter(|claim| !pod.dispensable_claims.contains(claim)).find_map(of_claim)
}
