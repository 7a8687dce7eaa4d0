//! Servers that a pool wants whether or not a pod is waiting: its members, its `min` and its `spare` room.

use muster_model::{Calendar, Controller, CreateReason, PodId, Resources, bytes_text, clamp, cores_text};
use muster_shared::{
    drain::UNSCHEDULABLE,
    resources::{NodePool, Taint, TaintEffect},
    values::Money,
};

use super::{
    proposal::{NewServer, Proposal},
    simulation::Simulation,
};
use crate::{
    machines::{PlannedMachine, PlannedMachines},
    offers::{self, Offers, PoolOffer, PoolOffers},
    packing::Allowance,
    scheduling::{NodeId, NodeInfo, Schedulable, Scheduler},
};

/// In one pass. A search for savings has no `max` to stop it.
const MOST_FOR_SPARE: usize = 1000;

/// Leaves `allowance` as it was, but for a place kept for each member that cannot be had yet.
pub fn for_members<'o, 'a>(
    offers: &'o Offers<'a>,
    machines: &PlannedMachines,
    allowance: &mut Allowance,
    warnings: &mut Vec<String>,
) -> Vec<NewServer<'o, 'a>> {
    let mut servers = Vec::new();
    let mut left = allowance.clone();
    for pool in offers.by_pool.values().filter(|pool| pool.pool.metadata.deletion_timestamp.is_none()) {
        for (member, own_offers) in pool.pool.spec.members.iter().zip(&pool.member_offers) {
            warnings.extend(doubled(machines, pool.name, &member.name));
            let is_orphan = machines.orphans_in(pool.name).any(|orphan| orphan.member.as_ref() == Some(&member.name));
            match (machines.member(pool.name, &member.name), offers::available(own_offers, &left).first()) {
                (Some(machine), _) if machine.counts() => continue,
                // Its name is free once the old Machine has gone.
                (Some(_), _) => {}
                (None, _) if is_orphan => continue,
                (None, Some(&offer)) => {
                    left.spend(&offer.limits, offer.price);
                    servers.push(NewServer::new(offer, CreateReason::Member));
                    continue;
                }
                (None, None) => {
                    let cause = match own_offers[..] {
                        [] => format!("{} does not offer its type in its location", pool.catalog.provider.name),
                        _ => offers.why_not_bought(pool, own_offers, &left),
                    };
                    warnings.push(format!("member {} of pool {} is not bought: {cause}", member.name, pool.name));
                }
            }
            // In a full pool it can only take another machine's place, which counts against every limit already.
            if !offers.limits.is_pool_full(&pool.limits, &left) {
                left.spend(&pool.limits, Money::ZERO);
                allowance.spend(&pool.limits, Money::ZERO);
            }
        }
    }
    servers
}

/// As after a restore of etcd. Either may have data, so Muster removes neither.
fn doubled(machines: &PlannedMachines, pool: &str, member: &String) -> Option<String> {
    let is_it = |it: &&PlannedMachine| it.spec().member.as_ref() == Some(member) && it.has_joined() && it.is_staying();
    let names: Vec<_> = machines.in_pool(pool).filter(is_it).map(|machine| machine.name).collect();
    (names.len() > 1).then(|| {
        let names = names.join(" and ");
        format!("member {member} of pool {pool} is billed as {names}: remove the spare with `kubectl delete mm NAME`")
    })
}

fn below_own_min(offer: &PoolOffer, proposal: &Proposal) -> usize {
    let Some(bounds) = offer.catalog.bounds.get(&offer.template.server_type) else { return 0 };
    let planned = proposal.servers.iter().filter(|server| std::ptr::eq(server.offer.listed, offer.listed)).count();
    bounds.min.saturating_sub(bounds.count + planned)
}

fn below_min(pool: &PoolOffers, machines: &PlannedMachines, proposal: &Proposal) -> usize {
    if pool.calendar.min == 0 {
        return 0;
    }
    let planned = proposal.servers.iter().filter(|server| server.offer.pool_name == pool.name).count();
    pool.calendar.min.saturating_sub(machines.staying(pool.name) + machines.returning(pool.name) + planned)
}

pub fn for_min<'o, 'a>(
    offers: &'o Offers<'a>,
    machines: &PlannedMachines,
    proposal: &Proposal,
) -> Vec<NewServer<'o, 'a>> {
    let mut servers = Vec::new();
    let mut allowance = proposal.allowance.clone();
    for pool in offers.by_pool.values() {
        let before = servers.len();
        for offer in &pool.offers {
            for _ in 0..below_own_min(offer, proposal) {
                if !offer.is_within(&allowance) {
                    break;
                }
                allowance.spend(&offer.limits, offer.price);
                servers.push(NewServer::new(offer, CreateReason::Min));
            }
        }
        for _ in servers.len() - before..below_min(pool, machines, proposal) {
            let Some(&offer) = offers::available(&pool.offers, &allowance).first() else { break };
            allowance.spend(&offer.limits, offer.price);
            servers.push(NewServer::new(offer, CreateReason::Min));
        }
    }
    servers
}

/// How much CPU and memory these nodes lack of the pool's `spare`, if any.
/// The scheduler chooses where `moving` pods go, so each that could land on these nodes is counted as doing so.
pub fn spare_shortfall(
    pool: &NodePool,
    calendar: &Calendar,
    scheduler: &Scheduler,
    nodes: &[NodeId],
    moving: &[PodId],
) -> Option<Resources> {
    let spare = calendar.spare?;
    let mut lacking =
        Resources { cpu: clamp(spare.cpu.millis()), memory: clamp(spare.memory.units()), ..Resources::default() };
    let mut open: Vec<_> = nodes.iter().map(|&node| &scheduler.nodes()[node]).collect();
    open.retain(|node| is_for_new_pods(pool, node));
    for &pod in moving.iter().filter(|&&pod| open.iter().any(|node| scheduler.admits(pod, node).is_ok())) {
        let Resources { cpu, memory, .. } = scheduler.pods[pod].pod.needs.requests;
        lacking.cpu += if lacking.cpu > 0 { cpu } else { 0 };
        lacking.memory += if lacking.memory > 0 { memory } else { 0 };
    }
    for node in open {
        take_off(&mut lacking, &spare_room(scheduler, node));
    }
    Some(lacking).filter(|lacking| *lacking != Resources::default())
}

/// Whether its room counts as `spare`. Other taints are overlooked, since every server bought instead might get them too.
pub fn is_for_new_pods(pool: &NodePool, node: &NodeInfo) -> bool {
    let is_a_members = |taint: &Taint| {
        !pool.spec.node.taints.contains(taint) && pool.spec.members.iter().any(|member| member.taints.contains(taint))
    };
    let mut hard_taints = node.spec.taints.iter().filter(|taint| taint.effect != TaintEffect::PreferNoSchedule);
    node.schedulable != Schedulable::No && !hard_taints.any(|taint| taint.key == UNSCHEDULABLE || is_a_members(taint))
}

/// No server is bought for an expendable pod, even a protected one, by way of the room that it takes. Nor for a
/// short run, which would be over before that server came.
fn spare_room(scheduler: &Scheduler, node: &NodeInfo) -> Resources {
    let mut free = node.free.clone();
    for &id in node.pods.iter().filter(|&&id| !scheduler.pods[id].yields_its_room) {
        let pod = scheduler.pods[id].pod;
        if (pod.is_expendable() && pod.controller != Controller::Node) || scheduler.pods[id].is_short_run {
            free.add(scheduler.pods.requests(id));
        }
    }
    free
}

fn take_off(lacking: &mut Resources, free: &Resources) {
    lacking.cpu = (lacking.cpu - free.cpu.max(0)).max(0);
    lacking.memory = (lacking.memory - free.memory.max(0)).max(0);
}

fn lacking_spare(simulation: &Simulation, pool: &PoolOffers, proposal: &Proposal) -> Option<Resources> {
    pool.calendar.spare?;
    let mut nodes = simulation.state.nodes_of(simulation.machines, pool.name);
    for (node, server) in (simulation.first_new_node()..).zip(&proposal.servers) {
        if server.offer.pool_name == pool.name {
            nodes.push(node);
        }
    }
    spare_shortfall(pool.pool, pool.calendar, &proposal.scheduler, &nodes, &[])
}

pub fn for_spare<'o, 'a>(
    simulation: &Simulation,
    offers: &'o Offers<'a>,
    proposal: &Proposal,
) -> Vec<NewServer<'o, 'a>> {
    let mut servers = Vec::new();
    let mut allowance = proposal.allowance.clone();
    for pool in offers.by_pool.values() {
        let Some(lacking) = lacking_spare(simulation, pool, proposal) else { continue };
        let chosen = offers_for_spare(lacking, &mut allowance, |left| offers::available(&pool.offers, left));
        servers.extend(chosen.into_iter().map(|offer| NewServer::new(offer, CreateReason::Spare)));
    }
    servers
}

/// One for each server that makes up what is lacking, as far as `allowance` goes. `available` says what it can buy.
pub fn offers_for_spare<'o, 'a>(
    mut lacking: Resources,
    allowance: &mut Allowance,
    available: impl Fn(&Allowance) -> Vec<&'o PoolOffer<'a>>,
) -> Vec<&'o PoolOffer<'a>> {
    let mut chosen = Vec::new();
    while lacking != Resources::default() && chosen.len() < MOST_FOR_SPARE {
        let mut choices = available(allowance);
        choices.retain(|offer| offer.node().free.cpu > 0 && offer.node().free.memory > 0);
        let best = choices.into_iter().min_by_key(|offer| rank_for_spare(offer, &lacking, allowance));
        let Some(offer) = best else { break };
        take_off(&mut lacking, &offer.node().free);
        allowance.spend(&offer.limits, offer.price);
        chosen.push(offer);
    }
    chosen
}

/// If this type alone were to cover what is lacking: how many more it takes than may be had, and what they cost.
fn rank_for_spare(offer: &PoolOffer, lacking: &Resources, allowance: &Allowance) -> (u64, Money) {
    let free = &offer.node().free;
    let servers = |lacking: i64, each: i64| lacking.unsigned_abs().div_ceil(each.unsigned_abs());
    let count = servers(lacking.cpu, free.cpu).max(servers(lacking.memory, free.memory));
    let allowed = offer.limits.iter().map(|&limit| allowance.0[limit].servers as u64).min().unwrap_or(count);
    (count.saturating_sub(allowed), offer.price.percent(count.saturating_mul(100)))
}

/// What all pools together lack of their `min` and `spare`. Less is better.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shortfall {
    servers: usize,
    cpu: i64,
    memory: i64,
}

pub fn shortfall(simulation: &Simulation, proposal: &Proposal) -> Shortfall {
    let mut sum = Shortfall::default();
    for pool in simulation.offers.by_pool.values() {
        let lacking = lacking_spare(simulation, pool, proposal).unwrap_or_default();
        sum.servers = sum.servers.saturating_add(below_min(pool, simulation.machines, proposal));
        sum.cpu = sum.cpu.saturating_add(lacking.cpu);
        sum.memory = sum.memory.saturating_add(lacking.memory);
    }
    sum
}

pub fn warn_of_shortfalls(simulation: &Simulation, proposal: &Proposal, warnings: &mut Vec<String>) {
    let offers = simulation.offers;
    // A pool that can buy nothing at all has a warning of its own.
    for pool in offers.by_pool.values().filter(|pool| pool.why_it_cannot_buy().is_none()) {
        let cause = || offers.why_not_bought(pool, &pool.offers, &proposal.allowance);
        let missing = below_min(pool, simulation.machines, proposal);
        if missing > 0 {
            warnings.push(format!("pool {} stays {missing} below its min: {}", pool.name, cause()));
        } else if let Some(lacking) = lacking_spare(simulation, pool, proposal) {
            let (cpu, memory) = (cores_text(lacking.cpu), bytes_text(lacking.memory));
            warnings.push(format!("pool {} lacks {cpu} and {memory} of its spare room: {}", pool.name, cause()));
        }
    }
}
