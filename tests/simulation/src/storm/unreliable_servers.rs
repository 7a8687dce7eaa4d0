//! Servers that fail their checks, stop while they boot or are hidden by another project's token, and placement groups that people edit.

use fastrand::Rng;
use muster_shared::keys;
use serde_json::{Value, json};

use super::bad_edits::is_unreadable;
use crate::{clock, history, host::Ailment, json::Json, simulation::Simulation};

pub fn set_up(sim: &Simulation, random: &mut Rng) {
    let (mut own, failing) = (random.fork(), random.f64() * 0.7);
    let mut prepare = std::mem::replace(&mut sim.world.lock().before_boot, Box::new(|_| {}));
    sim.before_boot(move |host| {
        prepare(host);
        // Cluster API's machines have no agent.
        if host.server.is_some() {
            host.own_taints.push(json!({"key": keys::UNCHECKED, "effect": "NoSchedule"}));
            host.ready_when = Some(if own.f64() < failing { "Failed" } else { "Passed" });
        }
    });
}

pub fn mishap(sim: &Simulation, random: &mut Rng) {
    let is_booting = |name: &String| sim.get("nodes", name).is_none() && sim.world.lock().host(name).is_some();
    let booting = sim.servers().into_iter().map(|server| server.name).find(is_booting);
    match (random.u8(..16), booting) {
        (0, Some(name)) => sim.afflict(&name, Ailment::Hung),
        (1, Some(name)) => sim.afflict(&name, Ailment::RuntimeDown),
        (2, _) => mend(sim),
        (3, _) => edit_own_group(sim, random),
        (4 | 5, _) => use_other_token(sim, true),
        (6..9, _) => use_other_token(sim, false),
        _ => {}
    }
}

/// With no node alive, nothing would tell another project from one whose servers were all deleted.
pub fn keep_token_recognisable(sim: &Simulation) {
    let is_alive_and_staying = |machine: &Value| {
        let is_up = sim.world.lock().host(machine.name()).is_some_and(|host| host.server.is_some() && host.is_up());
        let is_on = sim.server(machine.name()).is_some_and(|server| server.is_on);
        let is_staying = machine["spec"]["removal"].is_null() && !machine.is_deleting();
        let is_ready = sim.get("nodes", machine.name()).is_some_and(|node| node.is_ready());
        !is_unreadable(machine) && is_up && is_on && is_staying && is_ready && machine["spec"]["readyAt"].is_string()
    };
    if !sim.list("machines").iter().any(is_alive_and_staying) {
        use_other_token(sim, false);
    }
}

fn use_other_token(sim: &Simulation, is_other: bool) {
    let world = &mut *sim.world.lock();
    if world.cloud.has_other_token != is_other {
        history::note(format!("person: sets the token of {} project", if is_other { "another" } else { "the right" }));
        world.cloud.has_other_token = is_other;
        world.edited_at.insert("token".into(), clock::now());
    }
}

/// Whatever made the checks fail is over.
pub fn mend(sim: &Simulation) {
    for host in sim.world.lock().hosts.iter_mut().filter(|host| host.ready_when == Some("Failed")) {
        history::note(format!("{} passes its checks", host.name));
        host.ready_when = Some("Passed");
    }
}

fn edit_own_group(sim: &Simulation, random: &mut Rng) {
    let world = &mut *sim.world.lock();
    let Some(index) = world.cloud.groups.iter().position(|group| world.is_ours(&group.labels)) else { return };
    let id = world.cloud.groups[index].id;
    if random.bool() {
        history::note(format!("person: deletes the placement group {id}"));
        world.cloud.delete_group(id).unwrap();
    } else if !world.cloud.members_of(id).is_empty() {
        // The deletion of an empty one may be on its way.
        history::note(format!("person: removes the labels of the placement group {id}"));
        world.cloud.groups[index].labels.clear();
    }
}
