//! Names the rule that keeps a running pod off every other node.

use muster_model::{PodId, PodTerm, bytes_text, cores_text};

use crate::scheduling::{FailedFilter, NodeId, PodInfo, Schedulable, Scheduler};

/// `open` are the nodes that it selects, and whose taints it tolerates.
pub fn explain(scheduler: &Scheduler, pod: PodId, open: &[NodeId]) -> String {
    let info = &scheduler.pods[pod];
    let (name, needs) = (info.name, &info.pod.needs);
    if let Some(what) = &needs.unmodelled {
        return format!("{name} uses {what}, so Muster cannot tell where else it fits");
    }
    if let Some(problem) = &info.storage.problem {
        return format!("{name} could not start elsewhere: {}", problem.detail);
    }
    let nodes = scheduler.nodes();
    let mut others = open.iter().copied().filter(|&node| nodes[node].schedulable == Schedulable::Now).peekable();
    if others.peek().is_none() && !needs.node.is_empty() {
        return format!("{name} needs a node with {}, and no other takes it", all_of(&needs.node));
    }
    if others.peek().is_none() && nodes.iter().any(|node| node.schedulable == Schedulable::Now) {
        return format!("{name} fits on no other node, since each has a taint that it does not tolerate");
    }
    // Any node with room will do: whatever keeps it from there is not its size.
    let roomy = others.find(|&node| needs.requests.fits_in(&nodes[node].free));
    match roomy.and_then(|node| Some((node, rule(info, scheduler.check(pod, node).err()?)?))) {
        Some((node, rule)) => format!("{name} would have room on {}, but {rule}", nodes[node].spec.name),
        None => {
            let (cpu, memory) = (cores_text(needs.requests.cpu), bytes_text(needs.requests.memory));
            format!("{name} ({cpu}, {memory}) fits on no other node")
        }
    }
}

fn rule(info: &PodInfo, failed: FailedFilter) -> Option<String> {
    let needs = &info.pod.needs;
    let keys = |terms: &[PodTerm]| all_of(terms.iter().map(|term| &term.topology_key));
    Some(match failed {
        FailedFilter::Unschedulable | FailedFilter::Selector | FailedFilter::Taint | FailedFilter::Resources => {
            return None;
        }
        FailedFilter::VolumeLocation => format!("its volumes need {}", all_of(&info.storage.reach)),
        FailedFilter::VolumeLimit => "that node lacks the CSI driver of its volumes, or can attach no more".into(),
        FailedFilter::HostPort => {
            format!("its host port is taken there ({})", all_of(needs.ports.iter().map(|it| it.port)))
        }
        FailedFilter::Refused => "servers like that one have not taken its workload before".into(),
        FailedFilter::Affinity => {
            format!("its required pod affinity by {} keeps it where it is", keys(&needs.affinity))
        }
        FailedFilter::AntiAffinity if needs.anti_affinity.is_empty() => {
            "another pod's required anti-affinity keeps it away: make that rule preferred".into()
        }
        FailedFilter::AntiAffinity => {
            format!(
                "its required anti-affinity by {} keeps it away: make that rule preferred",
                keys(&needs.anti_affinity)
            )
        }
        FailedFilter::Spread => {
            let rules = needs.spread.iter().map(|it| format!("maxSkew {} by {}", it.max_skew, it.term.topology_key));
            format!("its topology spread ({}) forbids the move: set whenUnsatisfiable to ScheduleAnyway", all_of(rules))
        }
    })
}

fn all_of(parts: impl IntoIterator<Item = impl ToString>) -> String {
    parts.into_iter().map(|part| part.to_string()).collect::<Vec<_>>().join(" and ")
}
