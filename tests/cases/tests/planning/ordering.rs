//! What the project's images and networks rule out, and what a pool is warned of.

use muster_cases::{Case, bought};
use muster_providers::hetzner::{Found, Lookup};
use muster_shared::{
    resources::NodePoolStatus,
    values::{Money, Period},
};
use serde_json::json;

fn live(hetzner: &str) -> Case {
    let mut case = Case::with_pool(&format!("min: 1, hetzner: {{{hetzner}}}"));
    case.go_live();
    case
}

fn found(case: &mut Case, is_it: fn(&Lookup) -> bool) -> &mut Found {
    let lookups = &mut case.hetzner.project.as_mut().unwrap().lookups;
    lookups.iter_mut().find(|(lookup, _)| is_it(lookup)).unwrap().1.found.as_mut().unwrap()
}

fn image(case: &mut Case) -> &mut Found {
    found(case, |lookup| matches!(lookup, Lookup::Image(..)))
}

fn status(case: &Case) -> NodePoolStatus {
    let mut case = case.clone();
    case.write(&case.plan());
    case.cluster.pools["workers"].status.clone().unwrap()
}

fn ready_reason(case: &Case) -> String {
    status(case).conditions.remove(0).reason
}

fn warns(case: &Case, words: &str) -> bool {
    status(case).warnings.iter().any(|warning| warning.contains(words))
}

#[test]
fn a_snapshot_rules_out_the_types_with_a_smaller_disk() {
    let mut case = live("");
    image(&mut case).disk_size = 80.0;
    assert_eq!((bought(&case.plan()), ready_reason(&case).as_str()), (vec!["cx33"], "Ready"));
    assert!(warns(&case, "needs a disk of 80 GB, and a cx23 has 40"));

    let mut sold_out = case.clone();
    for server_type in ["cx33", "cx43", "cx53"] {
        let project = sold_out.hetzner.project.as_mut().unwrap();
        project.sold_out.insert((server_type.into(), "fsn1".into()), Period::minutes(5).after(case.now));
    }
    assert_eq!(ready_reason(&sold_out), "SoldOut");

    image(&mut case).disk_size = 640.0;
    assert_eq!((bought(&case.plan()), ready_reason(&case).as_str()), (vec![], "ImageTooLarge"));
}

#[test]
fn a_deprecated_image_is_ordered_until_it_is_withdrawn() {
    let mut case = live("");
    image(&mut case).retires_at = Some("2027-01-02T00:00:00Z".parse().unwrap());
    assert_eq!((bought(&case.plan()), ready_reason(&case).as_str()), (vec!["cx23"], "Ready"));
    assert!(warns(&case, "cannot be ordered after 2027-01-02"));
    case.wait(24 * 60);
    assert_eq!((bought(&case.plan()), ready_reason(&case).as_str()), (vec![], "NotInProject"));
}

#[test]
fn nothing_is_bought_outside_the_networks_zone() {
    for (hetzner, expected, reason) in [
        ("locations: [fsn1, ash]", vec!["ash"], "Ready"),
        ("locations: [fsn1, ash], subnet: 10.0.1.0/24", vec!["ash"], "Ready"),
        ("locations: [fsn1]", vec![], "OutsideNetworkZone"),
    ] {
        let mut case = live(&format!("serverTypes: [cx23, cpx21], network: abroad, {hetzner}"));
        let locations =
            json!([{"name": "fsn1", "network_zone": "eu-central"}, {"name": "ash", "network_zone": "us-east"}]);
        case.hetzner.catalog.locations = serde_json::from_value(locations).unwrap();
        let network = found(&mut case, |lookup| matches!(lookup, Lookup::Network(_)));
        network.subnets.push("10.0.1.0/24".into());
        network.subnet_zones.insert("10.0.1.0/24".into(), "us-east".into());
        let plan = case.plan();
        let locations: Vec<_> = plan.create.iter().map(|create| create.location.as_str()).collect();
        assert_eq!((locations, ready_reason(&case).as_str()), (expected, reason), "{hetzner}");
    }
}

#[test]
fn a_missing_firewall_or_key_is_a_warning_and_stops_nothing() {
    for (hetzner, expected) in [
        ("", vec!["NoFirewall", "NoSshKey"]),
        ("firewalls: [''], sshKeys: [admin], publicIPv4: false, image: 7", vec!["NoFirewall"]),
        ("firewalls: [nodes], sshKeys: ['']", vec!["NoSshKey"]),
        ("sshKeys: [admin], publicIPv4: false, publicIPv6: false, network: own, image: 7", vec![]),
    ] {
        let status = status(&live(hetzner));
        let reasons: Vec<_> = status.warnings.iter().map(|warning| warning.split(':').next().unwrap()).collect();
        assert_eq!(reasons, expected, "{hetzner}");
        assert!(status.conditions.iter().all(|condition| condition.status == "True"), "{status:?}");
    }
}

#[test]
fn a_server_that_no_budget_can_count_is_named() {
    for (budget, is_named) in [("monthlyBudget: 50", true), ("max: 5", false)] {
        let mut case = Case::with_pool(&format!("min: 1, {budget}"));
        case.settle();
        assert!(!warns(&case, "UnknownCost"));
        let name = case.machine_names().remove(0);
        case.cluster.machines.get_mut(&name).unwrap().spec.server.as_mut().unwrap().monthly_cost = Money::ZERO;
        assert_eq!(warns(&case, &format!("UnknownCost: the price of {name}")), is_named);
    }
}
