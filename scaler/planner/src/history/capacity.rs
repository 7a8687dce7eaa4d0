//! What a type's nodes really have.

use std::collections::BTreeMap;

use muster_model::{MachineInfo, NodeTemplate};
use muster_shared::{resources::Capacity, values::Quantity};

use crate::{machines::PlannedMachine, template};

const MOST_PODS: u32 = 512;

/// By type: the median report, so that one machine cannot move it.
pub fn measured<'m>(
    machines: impl Iterator<Item = &'m PlannedMachine<'m>>,
) -> impl Iterator<Item = (String, Capacity)> {
    let mut by_type = BTreeMap::<_, Vec<_>>::new();
    for machine in machines {
        if let Some(template) = &machine.server.template
            && let Some(capacity) = report(machine, template)
        {
            by_type.entry(template.server_type.clone()).or_default().push(capacity);
        }
    }
    by_type.into_iter().map(|(server_type, reports)| (server_type, typical(&reports)))
}

fn report(machine: &MachineInfo, template: &NodeTemplate) -> Option<Capacity> {
    let mut capacity = machine.stored.status.as_ref()?.capacity?;
    // Without pods it is the agent's own measurement, from before there was a kubelet.
    if machine.node.is_none() || capacity.pods == 0 {
        return None;
    }
    if may_have_own_pod_limit(machine, &capacity) {
        capacity.pods = template.advertised.pods;
    }
    Some(capacity).filter(|capacity| is_plausible(capacity, &template.advertised))
}

/// A limit from a profile says nothing about the type: other pools borrow what is learnt, and profiles change.
fn may_have_own_pod_limit(machine: &MachineInfo, capacity: &Capacity) -> bool {
    let node = &machine.spec().node;
    let bought_with = machine.purchase().and_then(|purchase| purchase.profile_hash.as_ref());
    let has_changed = bought_with.is_some_and(|hash| hash != machine.snapshot.profile_hash(&node.profile));
    has_changed || template::reservations(machine.snapshot, node, capacity).is_ok_and(|kept| kept.max_pods.is_some())
}

/// Whether such a server could have reported that. It bounds the harm that a false report can do.
fn is_plausible(reported: &Capacity, advertised: &Capacity) -> bool {
    let share = |part: Quantity, whole: Quantity| part.units() as f64 / whole.units() as f64;
    reported.cpu == advertised.cpu
        && (0.88..=0.99).contains(&share(reported.memory, advertised.memory))
        && (0.75..=1.1).contains(&share(reported.ephemeral_storage, advertised.ephemeral_storage))
        && (advertised.pods..=MOST_PODS).contains(&reported.pods)
}

/// There is at least one report.
fn typical(reports: &[Capacity]) -> Capacity {
    Capacity {
        cpu: median(reports, |report| report.cpu),
        memory: median(reports, |report| report.memory),
        ephemeral_storage: median(reports, |report| report.ephemeral_storage),
        pods: median(reports, |report| report.pods),
    }
}

fn median<T: Ord + Copy>(reports: &[Capacity], part: impl Fn(&Capacity) -> T) -> T {
    let mut values: Vec<_> = reports.iter().map(part).collect();
    values.sort_unstable();
    values[(values.len() - 1) / 2]
}
