//! Edits to a NodeProfile, and which of them are worth a server.

use muster_simulation::{Json, Simulation, hours, manifest};
use serde_json::Value;

fn profile(spec: &str) -> Value {
    manifest::object("muster.k3s/v1alpha1", "NodeProfile", "default", spec)
}

/// One server with a pod on it, set up by a profile.
fn in_use() -> (Simulation, String) {
    let sim = Simulation::start();
    sim.apply(profile("beforeJoin: [first]"));
    sim.apply(manifest::pool("workers", "min: 1, max: 3"));
    let [name] = sim.settled("workers");
    sim.apply(manifest::replica_set("web", 1, "100m", ""));
    sim.advance(hours(1));
    (sim, name)
}

fn status(sim: &Simulation) -> String {
    sim.pool("workers")["status"].to_string()
}

#[test]
fn a_server_that_has_yet_to_read_its_profile_is_not_outdated_by_an_edit() {
    let sim = Simulation::start();
    sim.apply(manifest::pool("workers", "min: 1, max: 3"));
    sim.until("a server is ordered", || sim.orders().len() == 1);
    sim.apply(profile("beforeJoin: [first]"));
    let [name] = sim.settled("workers");
    sim.advance(hours(2));
    assert_eq!(sim.host(&name, |host| host.profile["beforeJoin"][0].text().to_owned()), "first");
    assert_eq!(sim.orders().len(), 1);
}

#[test]
fn an_edit_that_is_taken_back_evicts_nothing() {
    let (sim, original) = in_use();
    sim.apply(profile("beforeJoin: [mistake]"));
    let is_set_up = |machine: &Value| machine.name() != original && machine["status"]["stage"].is_string();
    sim.until("a successor has reported", || sim.list("machines").iter().any(is_set_up));
    sim.apply(profile("beforeJoin: [first]"));
    sim.advance(hours(3));
    assert_eq!(sim.settled("workers"), [original]);
    assert_eq!((sim.orders().len(), sim.evictions().len()), (2, 0));
}

#[test]
fn deleting_the_default_profile_replaces_nothing_but_emptying_it_does() {
    let (sim, original) = in_use();
    sim.delete("nodeprofiles", "default");
    sim.advance(hours(2));
    assert_eq!(sim.orders().len(), 1);
    sim.apply(profile(""));
    sim.gone(&original);
}

#[test]
fn nothing_is_bought_for_a_profile_that_the_agent_would_refuse() {
    let (sim, original) = in_use();
    for (spec, words) in [
        ("k3sConfig: {node-label+: [a=b]}", "remove node-label+ from k3sConfig"),
        ("files: [{path: /etc/../x, content: x}]", "in full"),
    ] {
        sim.apply(profile(spec));
        sim.until("the pool says why", || status(&sim).contains("BadProfile") && status(&sim).contains(words));
        sim.advance(hours(1));
    }
    assert_eq!(sim.orders().len(), 1);
    sim.apply(profile("beforeJoin: [second]"));
    sim.gone(&original);
}

#[test]
fn an_argument_that_is_no_text_is_warned_of() {
    let (sim, _) = in_use();
    sim.apply(profile("k3sConfig: {kubelet-arg+: [{max-pods: 200}]}"));
    sim.until("the pool says so", || status(&sim).contains("write it as name=value"));
}
