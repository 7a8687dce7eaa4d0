//! Puts into words the filter that keeps a pod off every new server.

use muster_model::{PodTerm, Resources, WaitReason, Why, bytes_text, clock, cores_text, extended_text};

use crate::{
    offers::PoolOffer,
    scheduling::{FailedFilter, PodInfo, Refusals},
};

/// `closest` are the offers that got as far as `failed`; there is at least one.
pub fn describe<'a>(
    refusals: &Refusals,
    info: &PodInfo,
    failed: FailedFilter,
    closest: &[&PoolOffer<'a>],
) -> Why<WaitReason> {
    let (needs, pool, node) = (&info.pod.needs, closest[0].pool_name, closest[0].node());
    let all_of = |parts: Vec<String>| parts.join(" and ");
    let term = |term: &PodTerm| match &term.pods.selector {
        Some(selector) => format!("pods with {selector} by {}", term.topology_key),
        None => format!("no pods by {}", term.topology_key),
    };
    match failed {
        FailedFilter::Unschedulable | FailedFilter::Selector => {
            let terms = all_of(needs.node.iter().map(ToString::to_string).collect());
            WaitReason::NoMatchingPool.because(format!("no pool buys servers with {terms}"))
        }
        FailedFilter::Taint => {
            let taint = node.spec.untolerated(needs).map(ToString::to_string).unwrap_or_default();
            WaitReason::UntoleratedTaint.because(format!("it does not tolerate {taint} of pool {pool}"))
        }
        FailedFilter::VolumeLocation => {
            let terms = all_of(info.storage.reach.iter().map(ToString::to_string).collect());
            WaitReason::VolumeLocation
                .because(format!("its volumes need {terms}, and no pool that suits it buys there"))
        }
        FailedFilter::Resources => too_large(&needs.requests, closest),
        FailedFilter::VolumeLimit => {
            let (count, most) = (info.storage.attachments.len(), node.fewest_free_attachments().unwrap_or(0));
            WaitReason::VolumeLimit.because(format!("it has {count} volumes, and a server can attach {most}"))
        }
        FailedFilter::HostPort => {
            let port =
                node.clashing_port(needs).map(|port| format!("{}/{}", port.port, port.protocol)).unwrap_or_default();
            WaitReason::HostPort.because(format!("a DaemonSet takes host port {port} on every server of pool {pool}"))
        }
        FailedFilter::Refused => refused_before(refusals, info, pool),
        FailedFilter::Affinity => {
            let terms = all_of(needs.affinity.iter().map(term).collect());
            WaitReason::PodAffinity.because(format!("it must be near {terms}, and no new server would be"))
        }
        FailedFilter::AntiAffinity => WaitReason::PodAntiAffinity.because(match needs.anti_affinity.as_slice() {
            [] => "other pods' anti-affinity keeps it from every place where its pools buy".into(),
            terms => {
                format!("it must avoid {}, which are wherever its pools buy", all_of(terms.iter().map(term).collect()))
            }
        }),
        FailedFilter::Spread => {
            let rules = needs
                .spread
                .iter()
                .map(|spread| format!("maxSkew {} by {}", spread.max_skew, spread.term.topology_key));
            WaitReason::TopologySpread
                .because(format!("no server that its pools can buy keeps {}", all_of(rules.collect())))
        }
    }
}

fn refused_before(refusals: &Refusals, info: &PodInfo, pool: &str) -> Why<WaitReason> {
    let in_pool =
        refusals.get(info.pod.recurring_workload()).into_iter().flatten().filter(|refused| refused.pool == pool);
    let paused = in_pool.filter_map(|refused| Some((refused.paused_until?, &refused.refusal.detail)));
    let Some((until, what)) = paused.min() else {
        return WaitReason::RefusedBefore.because("a server that was bought for it did not take it");
    };
    let detail = format!("{what}; pool {pool} buys for it again at {}, or once it is edited", clock(until));
    WaitReason::RefusedBefore.because(detail).until(until)
}

fn too_large<'a>(requests: &Resources, closest: &[&PoolOffer<'a>]) -> Why<WaitReason> {
    for (name, &amount) in requests.extended.iter().filter(|(_, amount)| **amount > 0) {
        let offered = closest.iter().filter_map(|offer| offer.node().free.extended.get(name).copied());
        let text = |amount: i64| extended_text(name, amount);
        let needs = format!("needs {} of {name}", text(amount));
        match offered.max().unwrap_or(0) {
            ..=0 => {
                let detail = format!(
                    "{needs}, which no server that Muster buys has: if a pool's nodes offer it, add it to its node.resources"
                );
                return WaitReason::ResourceNotOffered.because(detail);
            }
            most if most < amount => {
                return WaitReason::TooLarge.because(format!("{needs}; a server has at most {}", text(most)));
            }
            _ => {}
        }
    }
    type Dimension = (fn(&Resources) -> i64, fn(i64) -> String);
    let dimensions: [Dimension; 4] = [
        (|resources| resources.memory, bytes_text),
        (|resources| resources.cpu, cores_text),
        (|resources| resources.storage, |bytes| format!("{} of disk", bytes_text(bytes))),
        (|resources| resources.pods, |count| format!("room for {} pods", count.max(0))),
    ];
    let beyond_all = |(amount, text): &Dimension| {
        let free = |offer: &PoolOffer<'a>| amount(&offer.node().free);
        let largest = closest.iter().rev().max_by_key(|offer| free(offer))?;
        let (name, has) = (&largest.template.server_type, free(largest));
        let is_beyond = amount(requests) > has.max(0);
        is_beyond.then(|| format!("needs {}; the largest, {name}, has {}", text(amount(requests)), text(has)))
    };
    let both =
        || format!("needs {} and {}; no one type has both", cores_text(requests.cpu), bytes_text(requests.memory));
    WaitReason::TooLarge.because(dimensions.iter().find_map(beyond_all).unwrap_or_else(both))
}
