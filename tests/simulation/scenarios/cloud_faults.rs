//! Orders that Hetzner refuses, loses or delays, and how many requests are made.

use std::collections::BTreeSet;

use muster_simulation::{
    Ailment, CONTROL_PLANE, Json, SCALER, Simulation,
    cloud::{Act, Call, Error, Fault, Operation},
    hours, manifest, minutes, seconds,
};

use crate::setup::{set_min, with_workers};

fn requests(calls: &[Call]) -> usize {
    calls.iter().map(|call| call.requests).sum()
}

/// Each order for this type, as its location and its outcome.
fn attempts(sim: &Simulation, wanted: &str) -> Vec<String> {
    let show = |order: Call| match order.operation {
        Operation::Order { server_type, location, .. } if server_type == wanted => {
            Some(format!("{location} {}", order.error.map_or(201, |error| error.status)))
        }
        _ => None,
    };
    sim.orders().into_iter().filter_map(show).collect()
}

#[test]
fn what_is_sold_out_in_one_location_is_bought_in_the_next() {
    let sim = Simulation::start();
    sim.cloud(|project| {
        project.set_stock("cx33", "fsn1", 1);
        project.shown_unavailable.push(("cx43".into(), "fsn1".into()));
    });
    sim.disturb_cloud(|operation| {
        let is_refused = matches!(operation, Operation::Order { server_type, location, .. } if server_type == "cx43" && location == "nbg1");
        is_refused.then_some(Fault::Refuse(Error::UNSUPPORTED_LOCATION))
    });

    sim.apply(manifest::pool("workers", "min: 3, hetzner: {serverTypes: [cx33, cpx32], locations: [fsn1, nbg1]}"));
    sim.settled::<3>("workers");
    let bought: Vec<_> = sim.servers().iter().map(|it| format!("{} {}", it.server_type, it.location)).collect();
    assert_eq!(bought, ["cx33 fsn1", "cx33 nbg1", "cx33 nbg1"]);
    assert!(sim.orders().last().unwrap().at <= sim.orders()[0].at + seconds(2));
    let before = attempts(&sim, "cx33").len();
    set_min(&sim, 4);
    sim.settled::<4>("workers");
    assert_eq!(attempts(&sim, "cx33")[before..], ["nbg1 201"]);

    // After five minutes the first choice is tried again.
    sim.advance(minutes(5));
    set_min(&sim, 5);
    sim.settled::<5>("workers");
    assert_eq!(attempts(&sim, "cx33")[before + 1..], ["fsn1 412", "nbg1 201"]);

    // What is shown as unavailable is tried last, but it is tried.
    sim.apply(manifest::pool("large", "min: 1, hetzner: {serverTypes: [cx43], locations: [fsn1, nbg1]}"));
    sim.settled::<1>("large");
    assert_eq!(attempts(&sim, "cx43"), ["nbg1 422", "fsn1 201"]);
}

#[test]
fn an_order_whose_answer_is_lost_is_neither_repeated_nor_forgotten() {
    let sim = Simulation::start();
    let mut faults =
        vec![Fault::LoseAnswer, Fault::LoseAnswer, Fault::Refuse(Error::new(500, "server_error", "internal error"))];
    sim.disturb_cloud(move |operation| faults.pop_if(|_| operation.is_order()));
    sim.apply(manifest::pool("workers", "min: 3"));
    sim.settled::<3>("workers");

    sim.disturb_cloud(|operation| operation.is_order().then_some(Fault::KillSender));
    set_min(&sim, 4);
    sim.until("the scaler dies while Hetzner's answer is on its way", || !sim.scaler_runs());
    sim.stop_faults();
    sim.start_scaler(SCALER);
    let names = sim.settled::<4>("workers");
    sim.advance(minutes(20));
    assert_eq!(sim.servers().into_iter().map(|server| server.name).collect::<BTreeSet<_>>(), names.into());
    assert!(sim.deleted().is_empty());

    let mut unknown = BTreeSet::new();
    for call in sim.ledger() {
        match call.operation {
            Operation::Order { name, .. } => assert!(unknown.insert(name.clone()), "{name} was ordered again blindly"),
            Operation::FindServer { name } => drop(unknown.remove(&name)),
            _ => {}
        }
    }
}

#[test]
fn slow_answers_hold_back_further_orders() {
    let sim = Simulation::start();
    sim.before_boot(|host| host.boot_takes = None);
    let delay = seconds(40);
    sim.disturb_cloud(move |operation| operation.is_order().then_some(Fault::AnswerLate(delay)));
    sim.advance(seconds(5));
    let before = sim.ledger().len();
    sim.apply(manifest::pool("workers", "min: 25, max: 30"));
    sim.until("every Machine knows its server", || {
        sim.list("machines").iter().filter(|machine| machine["spec"]["server"]["id"].is_number()).count() == 25
    });
    let orders = sim.orders();
    assert_eq!((orders.len(), sim.servers().len()), (25, 25));
    assert!(orders.windows(11).all(|run| run[10].at >= run[0].at + delay), "more than 10 orders were in flight");
    let requests = requests(&sim.ledger()[before..]);
    assert!(requests <= 3 * 25, "25 servers took {requests} requests");
}

#[test]
fn quick_answers_let_a_burst_go_in_two_rounds_and_the_next_begins_with_ten_again() {
    let sim = Simulation::start();
    sim.before_boot(|host| host.boot_takes = None);
    let answer_after = |delay| sim.disturb_cloud(move |it| it.is_order().then_some(Fault::AnswerLate(delay)));
    answer_after(seconds(1));
    sim.apply(manifest::pool("workers", "min: 40, max: 60"));
    sim.until("all are ordered", || sim.orders().len() == 40);
    let orders = sim.orders();
    assert!(orders[10].at >= orders[0].at + seconds(1) && orders[39].at < orders[0].at + seconds(2));

    sim.advance(seconds(10));
    answer_after(seconds(40));
    set_min(&sim, 60);
    sim.advance(seconds(30));
    assert_eq!(sim.orders().len(), 50);
}

#[test]
fn a_failed_or_slow_listing_cancels_what_quick_answers_have_earned() {
    let slow = [2, 14].map(|delay| Fault::AnswerLate(seconds(delay)));
    for listings in [vec![Fault::Refuse(Error::UNAVAILABLE)], slow.to_vec()] {
        let sim = Simulation::start();
        sim.before_boot(|host| host.boot_takes = None);
        sim.apply(manifest::pool("workers", "min: 10, max: 60"));
        sim.until("ten are ordered", || sim.orders().len() == 10);

        let (before, mut listings) = (sim.ledger().len(), listings.into_iter());
        sim.disturb_cloud(move |operation| match operation {
            Operation::ListServers => listings.next(),
            other => other.is_order().then_some(Fault::AnswerLate(seconds(40))),
        });
        sim.until("it lists", || sim.ledger()[before..].iter().any(|call| call.operation == Operation::ListServers));
        set_min(&sim, 60);
        sim.advance(seconds(30));
        assert_eq!(sim.orders().len(), 20);
    }
}

#[test]
fn an_idle_scaler_makes_few_requests_and_leaves_the_last_ones_to_others() {
    let sim = Simulation::start();
    for number in 1..=23 {
        sim.apply(manifest::pool(&format!("p{number}"), if number <= 20 { "min: 2" } else { "" }));
    }
    sim.settled::<2>("p20");
    sim.advance(minutes(2));
    assert_eq!(sim.servers().len(), 40);

    let before = sim.ledger().len();
    sim.advance(hours(1));
    let calls = sim.ledger().split_off(before);
    assert!(calls.iter().any(|call| call.operation == Operation::ReadCatalog));
    assert!((59..=150).contains(&requests(&calls)), "{calls:?}");

    sim.cloud(|project| project.requests_left = Some(200));
    sim.advance(minutes(2));
    let before = sim.ledger().len();
    sim.advance(minutes(7));
    assert_eq!(sim.ledger().len(), before);
}

fn a_pod_is_told(sim: &Simulation, reason: &str) {
    let is_told = |pod: &serde_json::Value| sim.events(pod.name()).iter().any(|event| event.reason == reason);
    sim.until(&format!("a pod is told {reason}"), || sim.pods("web").iter().any(is_told));
}

#[test]
fn a_full_network_stops_purchases_before_hetzner_has_to() {
    let sim = Simulation::start();
    // The control plane's server is the 99th.
    sim.cloud(|project| (0..98).for_each(|index| _ = project.add_server(&format!("other-{index}"), [].into())));
    sim.apply(manifest::pool("workers", ""));
    sim.apply(manifest::replica_set("web", 2, "1500m", ""));
    a_pod_is_told(&sim, "NetworkFull");
    sim.advance(minutes(40));
    assert_eq!(attempts(&sim, "cx23"), ["fsn1 201"]);
}

#[test]
fn the_hourly_cap_stops_purchases_for_an_hour() {
    let (sim, [_]) = with_workers();
    sim.patch("nodepools", "workers", "spec: {purchasesPerHour: 1}");
    sim.apply(manifest::replica_set("web", 2, "1500m", ""));
    a_pod_is_told(&sim, "PurchaseCap");
    sim.advance(minutes(55));
    assert_eq!(attempts(&sim, "cx23"), ["fsn1 201"]);
    sim.within(minutes(10), "both pods run", || sim.pods("web").iter().all(Json::is_ready));
}

#[test]
fn a_late_answer_about_a_members_last_server_does_not_hold_up_its_next() {
    let sim = Simulation::start();
    let is_attachment = |operation: &Operation| matches!(operation, Operation::Act { act: Act::Attach, .. });
    let mut once = Some(Fault::ArriveLate(seconds(50)));
    sim.disturb_cloud(move |operation| once.take_if(|_| is_attachment(operation)));
    sim.apply(manifest::pool("workers", "members: [{name: first}], hetzner: {subnet: 10.0.1.0/24}"));
    sim.until("its server is being attached", || sim.history().iter().any(|line| line.contains("ArriveLate")));
    sim.delete_server("first");
    sim.within(minutes(5), "the member runs", || sim.get("nodes", "first").is_some_and(|node| node.is_ready()));
}

#[test]
fn a_server_without_a_machine_counts_against_max_although_listings_miss_it() {
    let (sim, [name]) = with_workers();
    sim.afflict(&name, Ailment::Hung);
    sim.advance(minutes(2));
    sim.lose("machines", &name);
    sim.patch("nodepools", "workers", "spec: {max: 1}");
    sim.event("workers", "OrphanedServers");

    sim.disturb_cloud(|operation| (*operation == Operation::ListServers).then_some(Fault::SkipRow(0)));
    sim.advance(minutes(5));
    assert_eq!((sim.orders().len(), sim.alarm("workers").as_deref()), (1, Some("OrphanedServers")));

    sim.delete_server(&name);
    assert_ne!(sim.settled("workers"), [name]);
}

#[test]
fn a_new_scaler_counts_a_server_without_a_machine_that_its_first_two_listings_miss() {
    let (sim, [name]) = with_workers();
    sim.patch("nodepools", "workers", "spec: {max: 1}");
    sim.afflict(&name, Ailment::Hung);
    sim.advance(minutes(2));
    sim.kill_scaler();
    sim.lose("machines", &name);

    let mut misses = [Fault::SkipRow(0), Fault::SkipRow(0)].into_iter();
    sim.disturb_cloud(move |operation| if *operation == Operation::ListServers { misses.next() } else { None });
    sim.start_scaler("next");
    sim.event("workers", "OrphanedServers");
    assert_eq!(sim.orders().len(), 1);
}

#[test]
fn a_new_scaler_finds_a_server_by_its_node_if_every_listing_misses_it() {
    let (sim, [name]) = with_workers();
    sim.kill_scaler();
    sim.lose("machines", &name);

    sim.disturb_cloud(|operation| (*operation == Operation::ListServers).then_some(Fault::SkipRow(0)));
    sim.start_scaler("next");
    assert_eq!((sim.settled("workers"), sim.orders().len()), ([name], 1));
}

#[test]
fn a_new_scaler_finds_a_server_by_its_unreadable_machine_if_every_listing_misses_it() {
    let (sim, [name]) = with_workers();
    sim.patch("nodepools", "workers", "spec: {max: 1}");
    sim.kill_scaler();
    sim.patch("machines", &name, "spec: {inProject: perhaps}");
    sim.delete("nodes", &name);

    sim.disturb_cloud(|operation| (*operation == Operation::ListServers).then_some(Fault::SkipRow(0)));
    sim.start_scaler("next");
    sim.event("workers", "OrphanedServers");
    assert_eq!(sim.orders().len(), 1);
}

#[test]
fn the_network_is_still_known_when_a_k3s_server_has_gone_before_its_node() {
    let sim = Simulation::start();
    let role = "metadata: {labels: {node-role.kubernetes.io/control-plane: 'true'}}";
    sim.add_node("a-deleted-server", &format!("{role}, spec: {{providerID: 'hcloud://999'}}"));
    sim.apply(manifest::pool("workers", "min: 1"));
    sim.settled::<1>("workers");

    sim.delete_server(CONTROL_PLANE);
    sim.advance(minutes(40));
    sim.patch("nodepools", "workers", "spec: {min: 2}");
    sim.settled::<2>("workers");
    assert!(sim.servers().iter().all(|server| server.private_address.is_some()));
}

#[test]
fn a_subnet_that_is_added_as_advised_is_used_within_minutes() {
    let sim = Simulation::start();
    sim.cloud(|project| project.missing_subnet = Some("10.0.1.0/24"));
    sim.apply(manifest::pool("workers", "min: 1, hetzner: {subnet: 10.0.1.0/24}"));
    sim.pool_reports("workers", "NotInProject");
    sim.cloud(|project| project.missing_subnet = None);
    sim.within(minutes(4), "a server is ordered", || !sim.orders().is_empty());
}

#[test]
fn a_default_ssh_key_that_is_made_anew_is_found_within_minutes() {
    let sim = Simulation::start();
    sim.apply(manifest::pool("workers", "min: 1"));
    sim.settled::<1>("workers");
    // The defaults are read anew every 30 minutes, and so during the gap.
    sim.advance(minutes(24));
    sim.cloud(|project| project.lacks_ssh_key = true);
    set_min(&sim, 2);
    sim.advance(minutes(10));
    assert_eq!(sim.servers().len(), 1, "a server was bought without a key");

    sim.cloud(|project| (project.lacks_ssh_key, project.ssh_key) = (false, 7));
    sim.within(minutes(4), "a server is made", || sim.servers().len() == 2);
}
