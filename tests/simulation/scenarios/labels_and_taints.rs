//! Labels and taints that a pool gains, and soon loses again.

use muster_simulation::{Json, Simulation, api::Fault, manifest, minutes, seconds};

fn try_out_a_label_and_a_taint(disturb: impl Fn(&Simulation)) {
    let sim = Simulation::start();
    sim.apply(manifest::pool("workers", "min: 1"));
    let [name] = sim.settled("workers");
    disturb(&sim);
    sim.patch("nodepools", "workers", "spec: {node: {labels: {team: a}, taints: [{key: team, effect: NoSchedule}]}}");
    sim.advance(seconds(5));
    sim.patch("nodepools", "workers", "spec: {node: {labels: null, taints: null}}");
    sim.advance(seconds(5));

    sim.stop_faults();
    sim.advance(minutes(2));
    let node = sim.node(&name);
    assert_eq!((node.label("team"), node.taint("team")), (None, None));
}

#[test]
fn they_go_although_the_watch_has_yet_to_show_them() {
    try_out_a_label_and_a_taint(|sim| sim.lag("nodes", seconds(30)));
}

#[test]
fn they_go_although_the_machine_could_not_be_saved() {
    try_out_a_label_and_a_taint(|sim| {
        sim.disturb_api(|request| (request.resource == "machines" && request.is_write()).then_some(Fault::Refuse(500)));
    });
}

#[test]
fn of_two_taints_with_one_key_and_effect_the_later_holds() {
    let sim = Simulation::start();
    let taints = "[{key: team, value: a, effect: NoSchedule}, {key: team, value: b, effect: NoSchedule}]";
    sim.apply(manifest::pool("workers", &format!("min: 1, node: {{taints: {taints}}}")));
    let [name] = sim.settled("workers");
    let only = serde_json::json!([{"key": "team", "value": "b", "effect": "NoSchedule"}]);
    assert_eq!((&sim.machine(&name)["spec"]["node"]["taints"], &sim.node(&name)["spec"]["taints"]), (&only, &only));
}

#[test]
fn a_pool_neither_changes_nor_takes_away_what_a_node_says_of_itself() {
    let sim = Simulation::start();
    sim.apply(manifest::pool("workers", "min: 1"));
    let [name] = sim.settled("workers");
    for labels in ["{kubernetes.io/hostname: worker, kubernetes.io/arch: amd64}", "{kubernetes.io/arch: arm64}", "null"]
    {
        sim.patch("nodepools", "workers", &format!("spec: {{node: {{labels: {labels}}}}}"));
        sim.advance(minutes(1));
        let node = sim.node(&name);
        assert_eq!(
            [node.label("kubernetes.io/hostname"), node.label("kubernetes.io/arch")],
            [Some(&*name), Some("amd64")]
        );
    }
}
