//! Pools that come, change and go while the scaler runs, and what they buy.

use std::{collections::BTreeSet, time::Duration};

use muster_simulation::{Json, SCALER, Simulation, cloud::Server, manifest, minutes};

use crate::setup::{none_is_being_removed, place};

#[test]
fn sixty_pools_share_one_subnet_and_a_restart_finds_their_servers() {
    let sim = Simulation::start();
    (1..=60).for_each(|number| sim.apply(manifest::pool(&format!("p{number}"), "min: 1, max: 1")));
    sim.until("every pool has a Ready node", || sim.list("nodepools").iter().all(|pool| pool["status"]["ready"] == 1));

    let mut addresses = BTreeSet::new();
    for server in sim.servers() {
        let private = server.private_address.unwrap();
        assert!(
            private.starts_with("10.0.0.") && sim.node(&server.name)["status"]["addresses"][0]["address"] == private
        );
        addresses.insert(private);
    }
    assert_eq!(addresses.len(), 60);

    sim.start_scaler(SCALER);
    sim.advance(minutes(3));
    assert!(sim.scaler_trouble(SCALER).is_none() && none_is_being_removed(&sim));
    assert!(sim.servers().iter().all(|server| sim.events(&server.name).last().unwrap().reason == "PoolAtMin"));
    assert_eq!((sim.orders().len(), sim.deleted().len(), sim.list("nodes").len()), (60, 0, 61));
}

#[test]
fn min_and_max_hold_quoted_or_not_as_pools_are_changed_and_removed() {
    let sim = Simulation::start();
    sim.apply(manifest::pool("quoted", "min: '1', max: '2'"));
    sim.apply(manifest::pool("plain", "min: 1, max: 2"));
    for pool in ["quoted", "plain"] {
        sim.settled::<1>(pool);
    }
    assert_eq!(sim.orders().len(), 2);

    sim.apply(manifest::replica_set("web", 5, "1500m", ""));
    let waiting = sim.until("four pods run and one waits", || {
        let (running, mut waiting): (Vec<_>, Vec<_>) = sim.pods("web").into_iter().partition(Json::is_ready);
        waiting.pop().filter(|_| running.len() == 4)
    });
    assert!(sim.event(waiting.name(), "PoolAtMax").contains('2'));
    assert_eq!(sim.orders().len(), 4);

    sim.patch("nodepools", "quoted", "spec: {max: '3'}");
    sim.running("web", 5);
    sim.scale("web", 0);
    sim.settled::<1>("quoted");
    let [last] = sim.settled("plain");
    assert_eq!(sim.orders().len(), 5);

    sim.delete("nodepools", "plain");
    sim.until("the pool is gone", || sim.get("nodepools", "plain").is_none());
    assert!(sim.server(&last).is_none(), "the pool went before its server");
    sim.patch("nodepools", "quoted", "spec: {min: '0'}");
    sim.nothing_left();
}

#[test]
fn members_have_their_own_labels_and_one_taken_off_the_list_goes_alone() {
    let sim = Simulation::start();
    let a = "{name: customer-a, labels: {customer: a}}";
    let b = "{name: customer-b, labels: {customer: b}, serverType: cx33, location: nbg1}";
    let c = "{name: customer-c, labels: {customer: c}, taints: [{key: own, effect: NoSchedule}]}";
    let pool = |members: &[&str]| {
        manifest::pool("customers", &format!("node: {{labels: {{tier: paid}}}}, members: [{}]", members.join(", ")))
    };
    sim.apply(pool(&[a, b, c]));
    assert_eq!(sim.settled("customers"), ["customer-a", "customer-b", "customer-c"]);
    for customer in ["a", "b", "c"] {
        let node = sim.node(&format!("customer-{customer}"));
        assert_eq!((node.label("customer"), node.label("tier")), (Some(customer), Some("paid")));
        assert_eq!(node.taint("own").is_some(), customer == "c");
    }
    let server = sim.server("customer-b").unwrap();
    assert_eq!((server.server_type.as_str(), server.location.as_str()), ("cx33", "nbg1"));
    place(&sim, "shop", "customer-b", None, "");

    sim.apply(pool(&[a, c]));
    sim.gone("customer-b");
    let eviction = sim.evictions().into_iter().find(|eviction| eviction.code == 201).unwrap().request;
    assert_eq!((eviction.name.as_str(), eviction.user.as_str()), ("shop", "system:node:customer-b"));
    for idle in ["customer-a", "customer-c"] {
        sim.event(idle, "Member");
    }
    sim.advance(minutes(70));
    assert_eq!(sim.settled("customers"), ["customer-a", "customer-c"]);
    assert_eq!((sim.orders().len(), sim.deleted().len()), (3, 1));
}

/// The monthly cost of the servers that are bought for 300 pods, which arrive so many every second.
fn cents_for_pods_arriving(at_a_time: usize) -> u64 {
    let sim = Simulation::start();
    sim.before_boot(|host| host.boot_takes = Some(minutes(1)));
    sim.apply(manifest::pool("workers", "max: 100, hetzner: {serverTypes: ['cx*']}"));
    sim.apply(manifest::replica_set("web", 0, "330m", ""));
    for replicas in (at_a_time..=300).step_by(at_a_time) {
        sim.advance(Duration::from_secs(1));
        sim.scale("web", replicas);
    }
    sim.advance(minutes(1));
    let bought = sim.servers();
    sim.running("web", 300);
    assert_eq!(sim.orders().len(), bought.len());
    bought.iter().map(Server::cents).sum()
}

#[test]
fn pods_that_trickle_in_cost_no_more_than_pods_planned_together() {
    // 20 pods a second is the pace of a controller manager with its default limits.
    let [together, trickling] = [300, 20].map(cents_for_pods_arriving);
    assert!(trickling * 100 <= together * 105, "{trickling} against {together}");
}
