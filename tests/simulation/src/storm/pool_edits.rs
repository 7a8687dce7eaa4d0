//! People change what they want of a pool while Muster is still carrying out what they wanted before.

use fastrand::Rng;
use muster_shared::keys;
use serde_json::json;

use crate::{
    clock::{self, minutes},
    json::Json,
    simulation::Simulation,
};

pub fn act(sim: &Simulation, random: &mut Rng) {
    let pool = random.choice(sim.list("nodepools")).unwrap();
    let (name, is_at_hetzner) = (pool.name(), pool["spec"]["hetzner"].is_object());
    let mut one_of = |values: &[&'static str]| random.choice(values).copied().unwrap();
    let change = match one_of(&["min", "spare", "age", "window", "node", "repair", "pace", "place", "other", "other"]) {
        "min" => format!("min: {}", one_of(&["0", "1", "2"])),
        "spare" => format!("spare: {}", one_of(&["null", "{cpu: 1}", "{cpu: 3}"])),
        "age" => format!("maxAge: {}", one_of(&["null", "2m", "4m"])),
        "window" => format!("disruptionWindows: {}", one_of(&["null", "[{start: '*/3 * * * *', duration: 1m}]"])),
        "node" => {
            let taints = one_of(&["null", "null", "[{key: team, value: a, effect: NoSchedule}]"]);
            format!("node: {{labels: {{team: {}}}, taints: {taints}}}", one_of(&["a", "b", "null"]))
        }
        "repair" => format!("repair: {{enabled: {}, holdFailedFor: 2m}}", one_of(&["true", "false"])),
        "pace" => format!("scaleDown: {{maxAtOnce: {}}}", one_of(&["0", "1", "100%"])),
        "place" if name == "a" => format!("hetzner: {{locations: [{}]}}", one_of(&["fsn1", "nbg1", "fsn1, nbg1"])),
        _ if name == "a" && random.bool() => return set_budget(sim, random.u8(6..33)),
        _ if name == "b" && random.bool() => return toggle_member(sim),
        _ if is_at_hetzner => return verify(sim, name),
        _ => return,
    };
    sim.patch("nodepools", name, &format!("spec: {{{change}}}"));
}

/// Takes back all that would rightly keep a pod waiting, or a server idle or broken.
pub fn tidy_up(sim: &Simulation) {
    let wishes = "min: 0, spare: null, maxAge: null, disruptionWindows: null, node: {taints: null}";
    let rules = "repair: {enabled: true}, scaleDown: {maxAtOnce: 2}";
    for pool in sim.list("nodepools") {
        sim.patch("nodepools", pool.name(), &format!("spec: {{{wishes}, {rules}}}"));
    }
    set_budget(sim, 32);
}

fn set_budget(sim: &Simulation, budget: u8) {
    sim.patch("nodepools", "a", &format!("spec: {{monthlyBudget: {budget}}}"));
    sim.world.lock().edited_at.insert("a/monthlyBudget".into(), clock::now());
}

/// A name is never listed again: no scaler could tell that from a list that it has yet to see.
fn toggle_member(sim: &Simulation) {
    let mut members = sim.pool("b")["spec"]["members"].items().to_vec();
    if members.len() > 1 {
        members.pop();
    } else {
        members.push(json!({"name": format!("since-{}", clock::now().as_millisecond())}));
    }
    sim.patch("nodepools", "b", &format!("spec: {{members: {}}}", json!(members)));
}

/// As a `muster verify` that is interrupted.
fn verify(sim: &Simulation, pool: &str) {
    let until = clock::now() + minutes(3);
    sim.patch("nodepools", pool, &format!("metadata: {{annotations: {{{}: '{until}'}}}}", keys::VERIFY_UNTIL));
}
