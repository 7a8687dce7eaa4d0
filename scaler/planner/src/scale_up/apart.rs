//! The packer puts replicas side by side. Those that prefer to be apart are parted wherever that costs nothing.

use muster_model::PodId;

use super::proposal::NewServer;
use crate::scheduling::{NodeInfo, Scheduler};

/// Each replica looks at only so many other servers.
const MOST_TRIED: usize = 32;

pub fn spread<'a>(scheduler: &Scheduler<'a>, servers: &mut [NewServer<'_, 'a>]) {
    let pods = scheduler.pods;
    // A pod with hard rules is where the packer has made them hold.
    let is_loose = |pod: PodId| pods[pod].links.is_free() && pods[pod].links.counted_in.is_empty();
    let has_replica = |server: &NewServer, pod: PodId| {
        server.pods.iter().any(|&other| other != pod && pods[other].pod.workload == pods[pod].pod.workload)
    };
    for from in 0..servers.len() {
        for pod in servers[from].pods.clone() {
            let is_still_here = servers[from].pods.contains(&pod);
            if !(pods[pod].pod.needs.prefers_apart
                && is_loose(pod)
                && is_still_here
                && has_replica(&servers[from], pod))
            {
                continue;
            }
            for to in (from + 1..servers.len()).chain(0..from).take(MOST_TRIED) {
                if has_replica(&servers[to], pod) {
                    continue;
                }
                // It moves into free room, or changes places with a pod that does not mind.
                let mut partners = servers[to].pods.clone();
                partners.retain(|&other| {
                    is_loose(other) && !(pods[other].pod.needs.prefers_apart && has_replica(&servers[from], other))
                });
                partners.dedup_by_key(|other| scheduler.class_of(*other));
                let mut trades = [None].into_iter().chain(partners.into_iter().map(Some));
                let works = |partner: &Option<PodId>| {
                    takes(scheduler, &servers[to], pod, *partner, &servers[from])
                        && partner
                            .is_none_or(|partner| takes(scheduler, &servers[from], partner, Some(pod), &servers[to]))
                };
                if let Some(partner) = trades.find(works) {
                    servers[from].pods.retain(|&other| other != pod);
                    servers[to].pods.retain(|&other| Some(other) != partner);
                    servers[to].pods.push(pod);
                    servers[from].pods.extend(partner);
                    break;
                }
            }
        }
    }
}

/// Whether the server takes this pod once `leaving` has left, and suits it no less than its `present` one.
fn takes<'a>(
    scheduler: &Scheduler<'a>,
    server: &NewServer<'_, 'a>,
    pod: PodId,
    leaving: Option<PodId>,
    present: &NewServer,
) -> bool {
    let mut node: NodeInfo = server.offer.node().clone();
    for &other in server.pods.iter().filter(|&&other| Some(other) != leaving) {
        node.take(other, scheduler.pods);
    }
    let needs = &scheduler.pods[pod].pod.needs;
    scheduler.admits(pod, &node).is_ok() && node.spec.score(needs) >= present.offer.node().spec.score(needs)
}
