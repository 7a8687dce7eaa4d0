//! Trouble with the Hetzner project as a whole: its token, its limits, and people who edit labels there.

use fastrand::Rng;
use muster_shared::keys;

use super::bad_edits::is_unreadable;
use crate::{
    cloud::{Restriction, Server},
    history,
    json::Json,
    simulation::Simulation,
};

/// A server that loses its labels is added to `handed_back`, as it was.
pub fn mishap(sim: &Simulation, random: &mut Rng, handed_back: &mut Vec<Server>) {
    use Restriction::*;
    let is_staying = |server: &Server| {
        let machine = sim.get("machines", &server.name);
        let machine = machine.filter(|it| !is_unreadable(it));
        machine.is_some_and(|it| it["spec"]["readyAt"].is_string() && it["spec"]["removal"].is_null())
    };
    match (random.u8(..16), random.choice(sim.servers())) {
        (0 | 1, _) => restrict(sim, random.choice([WrongToken, ReadOnlyToken, Quota, RateLimit])),
        (2..8, _) => restrict(sim, None),
        (8, _) => sim.cloud(|project| project.requests_left = random.bool().then_some(200)),
        (9, _) => {
            let offer = (random.choice(["cx23", "cx33"]).unwrap().into(), "fsn1".into());
            sim.cloud(|project| project.shown_unavailable = vec![offer]);
        }
        (10, Some(server)) if is_staying(&server) => {
            history::note(format!("person: removes the labels of {}", server.name));
            sim.cloud(|project| project.named(&server.name).labels.clear());
            handed_back.push(server);
        }
        _ => {}
    }
}

/// Servers that were handed back get their labels again, or are deleted with what is left of them.
pub fn tidy_up(sim: &Simulation, random: &mut Rng, handed_back: &[Server]) {
    restrict(sim, None);
    sim.cloud(|project| {
        project.requests_left = None;
        project.shown_unavailable.clear();
    });
    for Server { name, labels, .. } in handed_back {
        // Once its Machine has gone it would be a new server, which no scaler can count before its next listing.
        let machine = sim.get("machines", name).filter(|machine| !machine.is_deleting());
        let is_claimed = machine.is_some_and(|machine| machine.uid() == labels[keys::MACHINE_UID]);
        if is_claimed && random.bool() {
            history::note(format!("person: restores the labels of {name}"));
            sim.cloud(|project| project.named(name).labels = labels.clone());
        } else {
            sim.delete_server(name);
            sim.delete("nodes", name);
        }
    }
}

fn restrict(sim: &Simulation, restriction: Option<Restriction>) {
    history::note(format!("mishap: the project's restriction is {restriction:?}"));
    sim.cloud(|project| project.restriction = restriction);
}
