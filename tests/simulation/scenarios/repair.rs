//! Machines that hang, never join or fall out of date, and where mending them stops.

use muster_simulation::{
    Ailment::{Hung, RuntimeDown},
    Json, Simulation, cloud, hours, manifest, minutes, now, seconds, since,
};

use crate::setup::{none_is_being_removed, set_min, with_workers};

#[test]
fn a_hung_node_is_reset_once_and_then_replaced_unless_all_fail_together() {
    let (sim, [revived, wrecked, deleted]) = with_workers();

    sim.afflict(&revived, Hung);
    sim.advance(minutes(10));
    assert!(sim.resets(&revived).is_empty() && !sim.node(&revived).is_ready());
    sim.within(minutes(3), "a reset brings it back", || sim.node(&revived).is_ready());
    sim.wreck(&wrecked, Hung);
    sim.gone(&wrecked);
    assert_eq!([sim.resets(&revived).len(), sim.resets(&wrecked).len()], [1, 1]);
    assert!((minutes(5)..minutes(7)).contains(&since(sim.resets(&wrecked)[0].at)));
    sim.settled::<3>("workers");

    // Its ticket is long dead, so it cannot register again, and would only be paid for.
    sim.delete("nodes", &deleted);
    sim.gone(&deleted);
    let names = sim.settled::<3>("workers");
    assert!(names.contains(&revived));

    names.iter().for_each(|name| sim.wreck(name, Hung));
    sim.until("the pool raises an alert", || sim.alarm("workers").as_deref() == Some("ManyNodesDown"));
    for name in &names {
        sim.event(name, "ManyNodesDown");
    }
    sim.advance(minutes(30));
    assert!(names.iter().all(|name| sim.server(name).is_some()) && none_is_being_removed(&sim));
    assert_eq!(names.iter().map(|name| sim.resets(name).len()).sum::<usize>(), 1);
}

#[test]
fn nothing_is_reset_while_repair_is_turned_off() {
    let (sim, [name, ..]) = with_workers::<3>();
    sim.patch("nodepools", "workers", "spec: {repair: {enabled: false}}");
    sim.afflict(&name, Hung);
    sim.advance(minutes(30));
    assert!(sim.resets(&name).is_empty() && none_is_being_removed(&sim));
    sim.event(&name, "NotReady");
}

#[test]
fn a_node_that_is_not_ready_but_renews_its_lease_is_reset_and_replaced_and_its_pool_says_so() {
    let (sim, [revived, wrecked, _]) = with_workers();
    sim.afflict(&revived, RuntimeDown);
    sim.advance(minutes(9));
    assert!(sim.resets(&revived).is_empty());
    sim.within(minutes(5), "a reset brings it back", || sim.node(&revived).is_ready());

    sim.wreck(&wrecked, RuntimeDown);
    sim.within(minutes(12), "the pool is not Healthy", || sim.alarm("workers"));
    sim.within(minutes(25), "its server goes", || sim.server(&wrecked).is_none());
    assert_eq!([sim.resets(&revived).len(), sim.resets(&wrecked).len()], [1, 1]);
    assert!(sim.settled::<3>("workers").contains(&revived));
    sim.within(minutes(1), "the pool is Healthy", || sim.alarm("workers").is_none());
}

#[test]
fn a_node_whose_status_another_worker_forges_is_not_reset() {
    let (sim, [victim, ..]) = with_workers::<3>();
    let long_dead =
        "status: {conditions: [{type: Ready, status: 'False', lastTransitionTime: '2020-01-01T00:00:00Z'}]}";
    let began = now();
    while since(began) < minutes(20) {
        sim.patch("nodes", &victim, long_dead);
        sim.advance(seconds(10));
    }
    assert!(sim.resets(&victim).is_empty() && none_is_being_removed(&sim));
    assert_eq!(sim.orders().len(), 3);
}

#[test]
fn a_dead_joined_machine_stops_counting_towards_min_and_max_but_is_never_deleted() {
    let sim = Simulation::start();
    sim.apply(manifest::pool("workers", "max: 1"));
    sim.join_machine("own", "workers");
    set_min(&sim, 1);
    sim.settled::<1>("workers");

    sim.wreck("own", Hung);
    sim.advance(minutes(9));
    assert!(sim.orders().is_empty());
    sim.within(minutes(5), "a server takes its place", || sim.servers().len() == 1);
    sim.advance(hours(2));
    assert_eq!((sim.orders().len(), sim.servers().len()), (1, 1));
    assert!(sim.get("nodes", "own").is_some() && none_is_being_removed(&sim) && !sim.machine("own").is_deleting());
}

/// A pool with a member, a protected node, a node with local data, a server that is off, and two plain ones.
fn pool_of_exceptions() -> (Simulation, [String; 6]) {
    let sim = Simulation::start();
    sim.apply(manifest::pool("workers", "min: 6, members: [{name: a-member}]"));
    let names = sim.settled::<6>("workers");
    let [_, annotated, stateful, off, ..] = &names;
    sim.patch("nodes", annotated, "metadata: {annotations: {karpenter.sh/do-not-disrupt: 'true'}}");
    sim.apply(manifest::local_volume("data", stateful));
    sim.event(stateful, "LocalVolumes");
    sim.switch(off, false);
    sim.event(off, "PoweredOff");
    (sim, names)
}

#[test]
fn repair_deletes_no_member_no_protected_or_stateful_node_and_nothing_that_a_person_powered_off() {
    let (sim, [member, annotated, stateful, off, plain, _]) = pool_of_exceptions();
    // With enough healthy company, these failures do not look like one outage.
    sim.patch("nodepools", "workers", "spec: {min: 14, max: 16}");
    sim.until("the pool has grown", || sim.pool("workers")["status"]["ready"] == 13);

    for name in [&member, &annotated, &stateful, &plain] {
        sim.wreck(name, Hung);
    }
    sim.gone(&plain);
    sim.advance(minutes(20));
    assert_eq!(sim.deleted().len(), 1);
    assert_eq!([&member, &annotated, &stateful, &plain].map(|name| sim.resets(name).len()), [1; 4]);
    assert!(sim.resets(&off).is_empty() && !sim.server(&off).unwrap().is_on);
    assert!(none_is_being_removed(&sim));
}

#[test]
fn repair_resets_but_keeps_a_dead_node_that_may_have_a_longhorn_volumes_last_replica() {
    let sim = Simulation::start();
    sim.apply(manifest::pool("workers", "min: 8"));
    let [guarded, plain, ..] = sim.settled::<8>("workers");
    let mut budget = manifest::budget("instance-manager", "minAvailable: 1");
    budget["spec"]["selector"]["matchLabels"] =
        serde_json::json!({"longhorn.io/component": "instance-manager", "longhorn.io/node": guarded});
    sim.apply(budget);

    sim.wreck(&guarded, Hung);
    sim.wreck(&plain, Hung);
    sim.gone(&plain);
    assert!(sim.event(&guarded, "LocalVolumes").contains("last replica"));
    sim.advance(hours(1));
    assert_eq!((sim.deleted().len(), sim.resets(&guarded).len()), (1, 1));
    assert_eq!(sim.pool("workers")["status"]["ready"], 8);
    sim.patch("nodepools", "workers", "spec: {max: 8}");
    sim.advance(hours(1));
    assert_eq!(sim.deleted().len(), 1, "a node that works went in its place");

    sim.delete("machines", &guarded);
    sim.gone(&guarded);
}

#[test]
fn a_dead_node_stays_when_another_gets_the_label_that_its_volume_selects() {
    let sim = Simulation::start();
    sim.apply(manifest::pool("workers", "min: 1, node: {labels: {role: db}}"));
    let [stateful] = sim.settled::<1>("workers");
    let mut volume = manifest::local_volume("data", &stateful);
    volume["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"][0]["matchExpressions"] =
        serde_json::json!([{"key": "role", "operator": "In", "values": ["db"]}]);
    sim.apply(volume);

    sim.wreck(&stateful, Hung);
    sim.advance(hours(2));
    assert_eq!((sim.orders().len(), sim.deleted().len()), (2, 0));

    sim.delete("nodes", &stateful);
    sim.advance(hours(2));
    assert!(sim.deleted().is_empty());
}

#[test]
fn a_dead_node_that_is_kept_does_not_make_the_next_failure_an_outage() {
    let sim = Simulation::start();
    sim.apply(manifest::pool("workers", "min: 3"));
    let [stateful, plain, _] = sim.settled::<3>("workers");
    sim.apply(manifest::local_volume("data", &stateful));
    sim.wreck(&stateful, Hung);
    sim.advance(hours(1));

    sim.wreck(&plain, Hung);
    sim.gone(&plain);
    sim.advance(hours(1));
    assert_eq!((sim.deleted().len(), &sim.pool("workers")["status"]["ready"]), (1, &3.into()));
}

#[test]
fn kept_nodes_that_die_together_or_one_after_another_are_an_outage() {
    let sim = Simulation::start();
    sim.apply(manifest::pool("workers", "min: 3"));
    let [stateful, plain, _] = sim.settled::<3>("workers");
    sim.apply(manifest::local_volume("data", &stateful));
    sim.wreck(&stateful, Hung);
    sim.advance(minutes(12));
    sim.wreck(&plain, Hung);
    sim.advance(hours(2));
    assert!(sim.deleted().is_empty() && sim.resets(&plain).is_empty());

    let sim = Simulation::start();
    sim.apply(manifest::pool("workers", "min: 1, max: 10"));
    sim.settled::<1>("workers");
    for _ in 0..6 {
        let newest = sim.servers().pop().unwrap().name;
        sim.apply(manifest::local_volume(&newest, &newest));
        sim.wreck(&newest, Hung);
        sim.advance(hours(1));
    }
    assert_eq!(sim.orders().len(), 3);
}

#[test]
fn outdated_machines_are_replaced_new_before_old_and_the_same_exceptions_stay() {
    let (sim, names) = pool_of_exceptions();
    let outdated = || sim.pool("workers")["status"]["outdated"].items().len();
    sim.patch("nodepools", "workers", "spec: {replaceOutdated: false}");
    sim.apply(manifest::object(
        "muster.k3s/v1alpha1",
        "NodeProfile",
        "default",
        "files: [{path: /etc/motd, content: new}]",
    ));
    sim.until("all are listed as outdated", || outdated() == 6);
    sim.advance(hours(1));
    assert_eq!(sim.orders().len(), 6);

    sim.patch("nodepools", "workers", "spec: {replaceOutdated: true}");
    names[4..].iter().for_each(|plain| sim.gone(plain));
    sim.until("only the exceptions are outdated", || outdated() == 4);
    sim.advance(hours(1));
    let (old, new) = (sim.deleted(), sim.servers().split_off(4));
    assert_eq!((old.len(), new.len()), (2, 2));
    let audit = sim.audit();
    for (old, new) in old.iter().zip(&new) {
        let (profile, ready_at) = sim.host(&new.name, |host| (host.profile.clone(), host.ready_at.unwrap()));
        assert_eq!(profile["files"][0]["content"], "new");
        let leaving =
            audit.iter().find(|it| it.request.name == old.name && it.request.body["spec"]["removal"].is_object());
        assert!(ready_at <= leaving.unwrap().at, "{} began to go before {} was Ready", old.name, new.name);
    }
}

#[test]
fn servers_that_never_join_back_the_pool_off_and_one_is_held_for_debugging() {
    let sim = Simulation::start();
    sim.before_boot(|host| host.boot_takes = None);
    sim.apply(manifest::pool("workers", "min: 1, repair: {holdFailedFor: 2h}"));
    assert!(sim.pool_reports("workers", "JoinsFailing").contains("never heard from"));
    sim.until("one server is left", || sim.servers().len() == 1);
    let held = sim.servers().remove(0).name;
    sim.event(&held, "HeldForDebugging");
    sim.advance(minutes(3));
    assert_eq!(sim.orders().len(), 4, "three failures, beside the one that is held");

    sim.delete("machines", &held);
    sim.nothing_left();
}

#[test]
fn a_replacement_is_not_called_off_for_what_it_does_to_the_share_of_nodes_that_are_down() {
    let (sim, [deleted, first, second, ..]) = with_workers::<6>();
    sim.delete("nodes", &deleted);
    sim.advance(minutes(5));
    // Two of six are not over a third, but two of five are.
    sim.wreck(&first, Hung);
    sim.wreck(&second, Hung);
    sim.within(minutes(6), "its server is deleted", || sim.server(&deleted).is_none());
}

#[test]
fn servers_that_fail_together_are_one_try() {
    let sim = Simulation::start();
    sim.before_boot(|host| host.boot_takes = None);
    sim.apply(manifest::pool("workers", "min: 7, max: 7, purchasesPerHour: 100"));
    for (round, pause) in [(1, 5), (2, 10)] {
        sim.until("a round is ordered", || sim.orders().len() == 7 * round);
        sim.until("it is given up", || sim.servers().is_empty());
        let since_then = now();
        sim.until("the pause ends", || sim.orders().len() > 7 * round);
        assert!((minutes(pause - 1)..minutes(pause + 1)).contains(&since(since_then)), "round {round}");
    }
}

#[test]
fn deleted_nodes_are_not_blamed_on_the_network() {
    let (sim, [first, second, _]) = with_workers();
    [&first, &second].into_iter().for_each(|name| sim.delete("nodes", name));
    sim.until("the pool raises an alert", || sim.alarm("workers").as_deref() == Some("ManyNodesDown"));
    sim.until("it says why", || sim.events(&first).iter().any(|it| it.message.contains("have lost their Node")));
    [&first, &second].into_iter().for_each(|name| sim.delete("machines", name));
    sim.gone(&first);
    sim.settled::<3>("workers");
}

#[test]
fn the_pause_grows_although_two_rounds_of_servers_fail_out_of_step() {
    let sim = Simulation::start();
    sim.before_boot(|host| host.boot_takes = None);
    sim.apply(manifest::pool("workers", "min: 3, max: 6, purchasesPerHour: 100"));
    sim.advance(minutes(7));
    set_min(&sim, 6);
    sim.advance(hours(6));
    assert!(sim.orders().len() <= 42, "{} orders", sim.orders().len());
}

#[test]
fn a_dead_node_whose_server_is_neither_on_nor_off_is_reported_and_left_to_a_person() {
    let (sim, [name, ..]) = with_workers::<3>();
    sim.cloud(|project| project.named(&name).locked_until += hours(2));
    sim.advance(minutes(2));
    sim.wreck(&name, Hung);
    sim.advance(minutes(40));
    assert!(sim.event("workers", "NodesNotReady").contains(&name));
    assert!(sim.event(&name, "NotReady").contains("neither running nor off"));
    assert!(sim.resets(&name).is_empty() && sim.server(&name).is_some());

    // Once it runs, it has the usual time to boot.
    sim.cloud(|project| project.named(&name).locked_until = now());
    sim.advance(minutes(8));
    assert!(sim.resets(&name).is_empty());
    sim.within(minutes(4), "it is reset", || sim.resets(&name).len() == 1);
}

#[test]
fn a_refusal_of_long_ago_does_not_make_a_deletion_look_blocked() {
    let (sim, [name, ..]) = with_workers::<3>();
    let refusal = cloud::Fault::Refuse(cloud::Error::LOCKED);
    sim.disturb_cloud(move |operation| matches!(operation, cloud::Operation::Act { .. }).then_some(refusal));
    sim.afflict(&name, Hung);
    sim.advance(minutes(15));
    sim.host(&name, |host| host.ailment = None);
    sim.advance(minutes(20));
    sim.stop_faults();
    sim.delete("machines", &name);
    sim.gone(&name);
    assert!(sim.events(&name).iter().all(|event| event.reason != "DeletionBlocked"));
}

#[test]
fn a_reset_or_deletion_that_hetzner_keeps_refusing_says_so() {
    let (sim, [dead, unwanted, _]) = with_workers();
    let refusal = cloud::Fault::Refuse(cloud::Error::LOCKED);
    sim.disturb_cloud(move |operation| matches!(operation, cloud::Operation::Act { .. }).then_some(refusal));
    sim.wreck(&dead, Hung);
    sim.delete("machines", &unwanted);
    // An event whose reason stays is renewed only so often.
    sim.advance(minutes(35));
    assert!(sim.event(&unwanted, "DeletionBlocked").contains("still billed, but Hetzner answered locked"));
    assert!(sim.event(&dead, "NotReady").contains("it is to be reset, but Hetzner answered locked"));

    sim.stop_faults();
    sim.within(minutes(20), "both go", || sim.server(&dead).is_none() && sim.server(&unwanted).is_none());
}
