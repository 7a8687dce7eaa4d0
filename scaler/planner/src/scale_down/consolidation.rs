//! Replaces machines by cheaper servers, once the saving has lasted and their paid hour is nearly over.

use std::collections::BTreeMap;

use foldhash::HashSet;
use muster_model::{KeepReason, Memory, Saving, Snapshot, Source, Verdict, Why, counted, pod_protection};
use muster_shared::{resources::RemovalReason, values::Period};

use super::{
    cheaper_servers::{Replaceable, Step, all_at_once, best_step, would_stay},
    simulation::{Candidate, Simulation},
    timing::{self, Change},
};
use crate::{
    machines::{PlannedMachine, PlannedMachines},
    offers::Offers,
    scale_up::{NewServer, Proposal},
};

/// A server that is this much older than its Machine was adopted.
const ADOPTED_AFTER: Period = Period::minutes(10);

/// A search takes time, so none is made while servers are being bought, or soon after the last.
pub fn is_search_due(snapshot: &Snapshot, proposal: &Proposal) -> bool {
    let Memory { last_saving, has_just_searched, .. } = &snapshot.memory;
    let wait_has_ended = last_saving.as_ref().and_then(|it| it.why.until).is_some_and(|at| snapshot.has_passed(at));
    let is_buying = snapshot.source != Source::Files && !proposal.servers.is_empty();
    !is_buying && (wait_has_ended || !has_just_searched)
}

/// Those with a replacement or a drain under way. A pool makes one step at a time.
pub fn pools_in_transition<'a>(machines: &PlannedMachines<'a>) -> HashSet<&'a str> {
    let is_saving = |it: &&PlannedMachine| it.removal_reason().is_some_and(RemovalReason::is_optional);
    let draining =
        machines.iter().filter(is_saving).filter(|it| !it.decision.notes.moves.is_empty() && !it.phase.is_drained());
    let mut pools: HashSet<_> = draining.map(|machine| machine.pool_name()).collect();
    for successor in machines.iter().filter(|machine| !machine.decision.notes.replaces.is_empty()) {
        pools.insert(successor.pool_name());
        let old = successor.decision.notes.replaces.iter().filter_map(|name| machines.named(name));
        pools.extend(old.map(|id| machines[id].pool_name()));
    }
    pools
}

pub fn replaceable<'c, 'a>(
    simulation: &Simulation<'a>,
    machines: &mut PlannedMachines,
    candidates: &'c [Candidate<'a>],
) -> Replaceable<'c, 'a> {
    let mut replaceable = Replaceable { needed: Vec::new(), underused: Vec::new() };
    for candidate in candidates {
        let machine = &mut machines[candidate.machine];
        // The budgets of any other have been checked for its removal.
        if machine.spec().unneeded_since.is_some() && simulation.check_budgets(candidate).is_err() {
            continue;
        }
        if machine.decision.notes.unneeded_since.is_some() && !candidate.pods.is_empty() {
            replaceable.underused.extend(Some(candidate).filter(|_| !machine.is_rescaled()));
        } else if !machine.is_only_needed() {
            continue;
        } else if let Some(cause) = why_not_for_money(machine) {
            if let Some(why) = &mut machine.decision.keep {
                why.detail += &format!("; {cause}, so it is not replaced to save money");
            }
        } else {
            replaceable.needed.push(candidate);
        }
    }
    replaceable
}

fn why_not_for_money(machine: &PlannedMachine) -> Option<&'static str> {
    if machine.is_rescaled() {
        // Its pods may well use more than they request.
        Some("somebody has rescaled it")
    } else if !has_known_cost(machine) {
        Some("it was adopted at an unknown price")
    } else {
        None
    }
}

/// In a pass without a search, what the last one found still holds.
pub fn repeat_last(machines: &mut PlannedMachines, replaceable: &Replaceable) -> Option<Saving> {
    let saving = machines.snapshot.memory.last_saving.clone()?;
    note(machines, &replaceable.needed, &saving);
    Some(saving)
}

/// `before` and `after` are the cluster with and without the underused machines. Returns a saving that has to wait.
pub fn propose<'o, 'a>(
    [before, after]: [&mut Simulation<'a>; 2],
    offers: &'o Offers<'a>,
    machines: &mut PlannedMachines<'a>,
    replaceable: &Replaceable<'_, 'a>,
    proposal: &mut Proposal<'o, 'a>,
) -> Option<Saving> {
    // Where pods are on the move, what is wasteful shows only once they have arrived.
    let receiving: HashSet<_> = after.destinations.values().copied().collect();
    let mut settled = replaceable.needed.clone();
    settled.retain(|candidate| !receiving.contains(&candidate.node));

    // A saving that has to wait for one pool's window must not hold up those in other pools.
    let may_be_disrupted = |it: &&Candidate| timing::no_time_to_replace(&machines[it.machine], &it.pods).is_none();
    let open: Vec<_> = settled.iter().copied().filter(may_be_disrupted).collect();
    let found = if replaceable.needed.iter().chain(&replaceable.underused).all(may_be_disrupted) {
        all_at_once(before, offers, machines, replaceable, &proposal.allowance).map(|step| (step, None))
    } else if open.len() < settled.len() {
        best_step(after, offers, machines, &open, &proposal.allowance)
    } else {
        None
    };
    let (step, obstacle) = found.or_else(|| best_step(after, offers, machines, &settled, &proposal.allowance))?;
    let is_in_the_limits = obstacle.is_none();
    let Some(why) = obstacle.or_else(|| wait(machines, &step)) else {
        begin(machines, step, proposal);
        return None;
    };
    let why = Why { detail: format!("{}{}", describe(&step), why.detail), ..why };
    let saving = Saving { machines: names(machines, &step), why };
    note(machines, &replaceable.needed, &saving);

    // A machine that has only just become wasteful must not hold up those that have been so for long.
    let has_waited = |candidate: &&Candidate| has_waited(&machines[candidate.machine], candidate);
    if is_in_the_limits && !step.old.iter().all(has_waited) {
        settled.retain(|candidate| {
            saving.machines.iter().any(|it| it == machines[candidate.machine].name) && has_waited(candidate)
        });
        if let Some((step, None)) = best_step(after, offers, machines, &settled, &proposal.allowance)
            && wait(machines, &step).is_none()
        {
            begin(machines, step, proposal);
        }
    }
    Some(saving)
}

fn begin<'o, 'a>(machines: &mut PlannedMachines, step: Step<'_, 'o, 'a>, proposal: &mut Proposal<'o, 'a>) {
    let detail = format!("{}; it is drained once its successors are Ready", describe(&step));
    let replaces = names(machines, &step);
    for candidate in &step.old {
        let machine = &mut machines[candidate.machine];
        machine.decision.verdict = Verdict::Continue;
        machine.keep(KeepReason::AwaitingReplacement.because(&detail));
    }
    for server in step.new {
        proposal.add(NewServer { replaces: replaces.clone(), ..server });
    }
}

/// Whether its price is known well enough to replace it for money.
fn has_known_cost(machine: &PlannedMachine) -> bool {
    match machine.purchase().and_then(|purchase| purchase.cost_is_assumed) {
        Some(is_assumed) => !is_assumed,
        // Earlier releases did not note it.
        None => machine.created() < ADOPTED_AFTER.after(machine.bought_at()),
    }
}

fn replaceable_since(machine: &PlannedMachine) -> jiff::Timestamp {
    machine.spec().replaceable_since.clone().unwrap_or_else(|| machine.snapshot.stamp()).0
}

fn has_waited(machine: &PlannedMachine, candidate: &Candidate) -> bool {
    let since = machine.snapshot.watched(replaceable_since(machine));
    machine.snapshot.has_lasted(candidate.pool.spec.scale_down.idle_for, since)
}

/// Each machine must have been wasteful for long enough, and the dearest one's hour decides when.
fn wait(machines: &PlannedMachines, step: &Step) -> Option<Why<KeepReason>> {
    let machine = |candidate: &Candidate| &machines[candidate.machine];
    let old: Vec<_> = step.old.iter().filter(|candidate| would_stay(machines, candidate)).collect();
    let dearest = old.iter().max_by_key(|candidate| machine(candidate).monthly_cost())?;
    let deciding = old.iter().find(|candidate| !has_waited(machine(candidate), candidate)).unwrap_or(dearest);
    let latest = old.iter().map(|candidate| replaceable_since(machine(candidate))).max()?;
    let closed = step.old.iter().find_map(|candidate| timing::no_time_to_replace(machine(candidate), &candidate.pods));
    let short_run = || step.old.iter().find_map(|candidate| pod_protection(machines.snapshot, &candidate.pods));
    let why = closed
        .or_else(|| timing::wait(deciding.pool, machine(deciding), latest, Change::Replacement))
        .or_else(short_run)?;
    Some(Why { detail: format!("; {}", why.detail), ..why })
}

fn names(machines: &PlannedMachines, step: &Step) -> Vec<String> {
    let mut names: Vec<_> = step.old.iter().map(|candidate| machines[candidate.machine].name.to_owned()).collect();
    names.sort();
    names
}

/// Such as `2 cx33 and a cx23 would save 9.00 a month`.
fn describe(step: &Step) -> String {
    let mut by_type = BTreeMap::<_, usize>::new();
    step.new.iter().for_each(|server| *by_type.entry(&server.offer.template.server_type).or_default() += 1);
    let name =
        |(server_type, count)| if count == 1 { format!("a {server_type}") } else { format!("{count} {server_type}") };
    let new: Vec<_> = by_type.into_iter().map(name).collect();
    let company = match step.old.len() - 1 {
        0 => String::new(),
        others => format!(", in place of it and {},", counted(others, "other")),
    };
    format!("{}{company} would save {} a month", new.join(" and "), step.saving)
}

/// Runs the timers of the machines that it is about, and gives them its reason.
fn note(machines: &mut PlannedMachines, needed: &[&Candidate], saving: &Saving) {
    for candidate in needed {
        let machine = &mut machines[candidate.machine];
        if saving.machines.iter().any(|name| name == machine.name) {
            let since = machine.spec().replaceable_since.clone().unwrap_or_else(|| machine.snapshot.stamp());
            machine.decision.notes.replaceable_since = Some(since);
            machine.keep(saving.why.clone());
        }
    }
}
