//! Says of each waiting pod where it will go, or why it goes nowhere.

use foldhash::HashMap;

use super::{Basket, Buyer, seating::Usher};
use crate::{
    fit::{Access, Barred, HostId, Misfit, Site, Tenant, TenantId, World},
    market::Offer,
    plan::{Placement, Plan, Target, Waiting},
    reasons::{Obstacle, WaitReason, Why},
    scene::Scene,
    snapshot::{Binding, HETZNER_CSI, PodTerm, Resources, bytes_text, cores_text},
};

pub fn write_outcomes<'a>(buyer: &Buyer<'_, 'a>, basket: &Basket<'_, 'a>, plan: &mut Plan) {
    let (scene, demand) = (buyer.scene, &buyer.demand);
    let is_waiting = |pod: &TenantId| scene.tenants[*pod].pod.node().is_none();
    let waiting = |pod: TenantId, why| Waiting { pod: scene.tenants[pod].name.into(), why };
    let (mut seats, mut reasons) = (basket.seating.seats.clone(), demand.beyond_help.clone());

    if !basket.seating.left.is_empty() || !demand.expendable.is_empty() {
        let (mut world, offers, mut by_class) = (basket.world.clone(), buyer.market.offers(), HashMap::default());
        for &pod in basket.seating.left.iter().filter(|pod| is_waiting(pod)) {
            let mut diagnosis = || diagnose(buyer, basket, &mut world, &offers, pod);
            let why = demand.deferred.get(&pod).cloned();
            let why = why.unwrap_or_else(|| {
                Some(by_class.entry(basket.world.class_of(pod)).or_insert_with(&mut diagnosis).clone())
            });
            reasons.extend(why.map(|why| (pod, why)));
        }
        let mut usher = Usher::new(&world, 0..buyer.first_new_host());
        for &pod in &demand.expendable {
            if let Some(host) = usher.find(&world, pod) {
                world.place(pod, host);
                seats.push((pod, host));
            } else {
                let detail = format!("its priority, {}, is below -10", scene.tenants[pod].pod.priority);
                reasons.insert(pod, WaitReason::Expendable.because(detail));
            }
        }
    }
    plan.unplaceable =
        reasons.into_iter().filter(|(pod, _)| is_waiting(pod)).map(|(pod, why)| waiting(pod, why)).collect();
    for (pod, host) in seats.into_iter().filter(|(pod, _)| is_waiting(pod)) {
        let on = match host.checked_sub(buyer.first_new_host()) {
            Some(wish) => Target::Create(wish),
            None => {
                plan.provided_for.extend(reassurance(buyer, pod, host).map(|why| waiting(pod, why)));
                Target::Node(basket.world.hosts()[host].site.name.clone())
            }
        };
        plan.placements.push(Placement { pod: scene.tenants[pod].name.into(), on });
    }
}

fn reassurance(buyer: &Buyer, pod: TenantId, host: HostId) -> Option<Why<WaitReason>> {
    let (scene, host) = (buyer.scene, &buyer.layout.world.hosts()[host]);
    let Binding::Unschedulable { seen } = scene.tenants[pod].pod.binding else { return None };
    let name = &host.site.name;
    if host.access == Access::Soon {
        let kind = host.site.bought_as.as_ref().map(|(pool, server_type)| format!(", a {server_type} of pool {pool},"));
        return Some(
            WaitReason::ServerComing
                .because(format!("{name}{} is starting, and has room for it", kind.unwrap_or_default())),
        );
    }
    let detail =
        format!("it seems to fit {name}, so nothing is bought; if it stays waiting, see the scheduler's events");
    scene.has_passed(scene.settings.placement_patience.after(seen)).then(|| WaitReason::FitsNode.because(detail))
}

fn diagnose<'a>(
    buyer: &Buyer<'_, 'a>,
    basket: &Basket,
    world: &mut World<'a>,
    offers: &[&Offer<'a>],
    pod: TenantId,
) -> Why<WaitReason> {
    let (scene, tenant) = (buyer.scene, &buyer.scene.tenants[pod]);
    let verdicts: Vec<_> = offers.iter().map(|&offer| (offer, world.check_new(pod, offer.host(scene)))).collect();
    let fitting = || verdicts.iter().filter(|(_, verdict)| verdict.is_ok()).map(|(offer, _)| *offer);
    if fitting().any(|offer| offer.is_within(&basket.allowance)) {
        let reason =
            if tenant.pod.needs.spread.is_empty() { WaitReason::PodAffinity } else { WaitReason::TopologySpread };
        return reason
            .because("a server for it would leave as many other pods without a place, by their rules or its own");
    }
    let mut on_sale = fitting().filter(|offer| offer.obstacle.is_none());
    if let Some(limit) = on_sale.find_map(|offer| buyer.market.limit_on(offer, &basket.allowance)) {
        return limit;
    }
    let obstacles = fitting().filter_map(|offer| Some((offer.pool_name, offer.obstacle.as_ref()?)));
    if let Some((pool, obstacle)) = obstacles.min_by_key(|(_, obstacle)| obstacle.reason.is_mismatch()) {
        return obstructed(pool, obstacle);
    }
    let furthest = verdicts.iter().filter_map(|(_, verdict)| verdict.err()).max();
    if furthest <= Some(Misfit::Taint)
        && let Some(why) = pool_without_offers(buyer, tenant)
    {
        return why;
    }
    let closest: Vec<_> =
        verdicts.iter().filter(|(_, verdict)| verdict.err() == furthest).map(|(offer, _)| *offer).collect();
    match (furthest, closest.first()) {
        (Some(misfit), Some(_)) => describe(scene, &world.barred, tenant, misfit, &closest),
        _ => WaitReason::NoMatchingPool.because("no pool buys servers: create a NodePool with a hetzner section"),
    }
}

fn obstructed(pool: &str, obstacle: &Why<Obstacle>) -> Why<WaitReason> {
    let reason = if obstacle.reason == Obstacle::SoldOut { WaitReason::SoldOut } else { WaitReason::PoolUnusable };
    reason.because(format!("pool {pool}: {}", obstacle.detail))
}

/// The pool that the pod is meant for, if that pool has nothing on offer to compare it with.
fn pool_without_offers(buyer: &Buyer, tenant: &Tenant) -> Option<Why<WaitReason>> {
    buyer.market.stalls.values().filter(|stall| stall.offers.is_empty()).find_map(|stall| {
        let node = stall.pool.spec.node.with(&[(muster_shared::keys::POOL.into(), stall.name.into())].into(), &[]);
        let site = Site { labels: node.labels, taints: node.taints, ..Site::default() };
        Some(obstructed(stall.name, &stall.standstill().filter(|_| site.is_open_to(&tenant.pod.needs))?))
    })
}

/// `closest` are the offers that got as far as `misfit`; there is at least one.
fn describe<'a>(
    scene: &Scene<'a>,
    barred: &Barred,
    tenant: &Tenant,
    misfit: Misfit,
    closest: &[&Offer<'a>],
) -> Why<WaitReason> {
    let (needs, pool, host) = (&tenant.pod.needs, closest[0].pool_name, closest[0].host(scene));
    let all_of = |parts: Vec<String>| parts.join(" and ");
    let term = |term: &PodTerm| match &term.pods.selector {
        Some(selector) => format!("pods with {selector} by {}", term.topology_key),
        None => format!("no pods by {}", term.topology_key),
    };
    match misfit {
        Misfit::Closed | Misfit::Selector => {
            let terms = all_of(needs.node.iter().map(ToString::to_string).collect());
            WaitReason::NoMatchingPool.because(format!("no pool buys servers with {terms}"))
        }
        Misfit::Taint => {
            let taint = host.site.untolerated(needs).map(ToString::to_string).unwrap_or_default();
            WaitReason::UntoleratedTaint.because(format!("it does not tolerate {taint} of pool {pool}"))
        }
        Misfit::VolumeLocation => {
            let terms = all_of(tenant.storage.reach.iter().map(ToString::to_string).collect());
            WaitReason::VolumeLocation
                .because(format!("its volumes need {terms}, and no pool that suits it buys there"))
        }
        Misfit::Resources => too_large(scene, &needs.requests, closest),
        Misfit::VolumeLimit => {
            let (count, most) = (tenant.storage.attachments.len(), host.free_attachments(HETZNER_CSI).unwrap_or(0));
            WaitReason::VolumeLimit.because(format!("it has {count} volumes, and a server can attach {most}"))
        }
        Misfit::HostPort => {
            let port =
                host.clashing_port(needs).map(|port| format!("{}/{}", port.port, port.protocol)).unwrap_or_default();
            WaitReason::HostPort.because(format!("a DaemonSet takes host port {port} on every server of pool {pool}"))
        }
        Misfit::Refused => refused_before(barred, tenant, pool),
        Misfit::Affinity => {
            let terms = all_of(needs.affinity.iter().map(term).collect());
            WaitReason::PodAffinity.because(format!("it must be near {terms}, and no new server would be"))
        }
        Misfit::AntiAffinity => WaitReason::PodAntiAffinity.because(match needs.anti_affinity.as_slice() {
            [] => "other pods' anti-affinity keeps it from every place where its pools buy".into(),
            terms => {
                format!("it must avoid {}, which are wherever its pools buy", all_of(terms.iter().map(term).collect()))
            }
        }),
        Misfit::Spread => {
            let rules = needs
                .spread
                .iter()
                .map(|spread| format!("maxSkew {} by {}", spread.max_skew, spread.term.topology_key));
            WaitReason::TopologySpread
                .because(format!("no server that its pools can buy keeps {}", all_of(rules.collect())))
        }
    }
}

fn refused_before(barred: &Barred, tenant: &Tenant, pool: &str) -> Why<WaitReason> {
    let refusal = barred.get(&*tenant.pod.workload).into_iter().flatten().find(|(refuser, _)| refuser == pool);
    let what = refusal.map_or("a server that was bought for it did not take it", |(_, refusal)| &refusal.detail);
    WaitReason::RefusedBefore
        .because(format!("{what}; pool {pool} buys for it again after a day, or once it is edited"))
}

fn too_large<'a>(scene: &Scene<'a>, requests: &Resources, closest: &[&Offer<'a>]) -> Why<WaitReason> {
    if let Some((name, amount)) = requests.extended.iter().find(|(_, amount)| **amount > 0) {
        return WaitReason::ResourceNotOffered
            .because(format!("needs {amount} of {name}, which no server that Muster buys has"));
    }
    type Dimension = (fn(&Resources) -> i64, fn(i64) -> String);
    let dimensions: [Dimension; 4] = [
        (|resources| resources.memory, bytes_text),
        (|resources| resources.cpu, cores_text),
        (|resources| resources.storage, |bytes| format!("{} of disk", bytes_text(bytes))),
        (|resources| resources.pods, |count| format!("room for {} pods", count.max(0))),
    ];
    let beyond_all = |(amount, text): &Dimension| {
        let free = |offer: &Offer<'a>| amount(&offer.host(scene).free);
        let largest = closest.iter().rev().max_by_key(|offer| free(offer))?;
        let (name, has) = (&largest.server_type.name, free(largest));
        (amount(requests) > has.max(0))
            .then(|| format!("needs {}; the largest, {name}, has {}", text(amount(requests)), text(has)))
    };
    let both =
        || format!("needs {} and {}; no one type has both", cores_text(requests.cpu), bytes_text(requests.memory));
    WaitReason::TooLarge.because(dimensions.iter().find_map(beyond_all).unwrap_or_else(both))
}
