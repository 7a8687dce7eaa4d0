//! Beside other tools that cordon, upgrade and taint nodes.

use k8s_openapi::api::core::v1::Node;
use muster_cases::{Case, bought, kept, yaml};
use muster_model::KeepReason::*;
use muster_shared::resources::{Taint, TaintEffect};

/// Lets the scaler look, waits, and lets it look again.
fn pass(case: &mut Case, minutes: u64) {
    case.write(&case.plan());
    case.wait(minutes);
    case.write(&case.plan());
}

fn set_cordon(case: &mut Case, cordoned: bool) {
    case.cluster.nodes.values_mut().for_each(|node| node.cordoned = cordoned);
}

#[test]
fn a_node_that_somebody_else_cordoned_is_left_for_an_hour_each_time() {
    let mut case = Case::with_pool("");
    case.pods("web", 1, "1", "");
    case.settle();
    case.delete_pods("web");
    set_cordon(&mut case, true);
    pass(&mut case, 59);
    assert_eq!(kept(&case.plan()), [Cordoned]);
    assert_eq!(case.plan().deadline, Some("2027-01-01T11:00:00Z".parse().unwrap()));

    set_cordon(&mut case, false);
    pass(&mut case, 1);
    set_cordon(&mut case, true);
    pass(&mut case, 59);
    assert_eq!(kept(&case.plan()), [Cordoned]);

    pass(&mut case, 1);
    assert_eq!(kept(&case.plan()), [NotIdleLongEnough]);
    case.wait(10);
    assert_eq!(case.plan().remove.len(), 1);
}

#[test]
fn a_cordoned_node_that_min_keeps_is_still_warned_of_after_that_hour() {
    let mut case = Case::with_pool("min: 1");
    case.settle();
    set_cordon(&mut case, true);
    pass(&mut case, 120);
    let plan = case.plan();
    assert_eq!(kept(&plan), [PoolAtMin]);
    assert!(plan.warnings.iter().any(|warning| warning.contains("kubectl uncordon")), "{:?}", plan.warnings);
}

#[test]
fn a_cordoned_node_may_reboot_even_above_max() {
    let mut case = Case::with_pool("min: 2");
    case.settle();
    case.wait(5);
    case.pool("workers", "max: 1");
    let node = case.cluster.nodes.values_mut().next().unwrap();
    (node.cordoned, node.ready) = (true, false);
    assert!(case.plan().remove.is_empty());
    set_cordon(&mut case, false);
    assert_eq!(case.plan().remove.len(), 1);
}

fn set_version(case: &mut Case, node: &str, version: &str) {
    case.cluster.nodes.get_mut(node).unwrap().kubelet_version = version.into();
}

#[test]
fn a_node_has_two_hours_to_be_upgraded_in_place() {
    let (old, new) = ("v1.33.4+k3s1", "v1.34.1+k3s1");
    let mut case = Case::with_pool("min: 1");
    case.add::<Node>(yaml("metadata: {name: server, labels: {node-role.kubernetes.io/control-plane: 'true'}}"));
    set_version(&mut case, "server", old);
    case.settle();
    let worker = case.machine_names().remove(0);
    set_version(&mut case, &worker, old);

    // A worker could have forged the server's version, so that alone starts no clock.
    set_version(&mut case, "server", new);
    case.api_server.version = Some(old.into());
    pass(&mut case, 180);
    case.api_server.version = Some(new.into());
    pass(&mut case, 119);
    assert_eq!(case.machine_names(), [worker.as_str()]);
    assert!(case.cluster.pools["workers"].status.as_ref().unwrap().outdated.is_empty());

    case.wait(1);
    assert_eq!(case.plan().create[0].replaces, [worker.as_str()]);
    set_version(&mut case, &worker, new);
    assert!(case.plan().create.is_empty());
}

#[test]
fn a_starting_node_counts_as_room_under_the_taints_of_well_known_add_ons() {
    for (key, passes) in [
        ("node.cilium.io/agent-not-ready", true),
        ("ignore-taint.cluster-autoscaler.kubernetes.io/cilium-agent-not-ready", true),
        ("startup-taint.cluster-autoscaler.kubernetes.io/disks", true),
        ("cni.istio.io/not-ready", true),
        ("readiness.k8s.io/network", true),
        ("example.com/reserved", false),
    ] {
        let mut case = Case::with_pool("");
        case.pods("web", 1, "1", "");
        case.write(&case.plan());
        case.boot();
        let taint = Taint { key: key.into(), value: "true".into(), effect: TaintEffect::NoSchedule };
        case.cluster.nodes.values_mut().for_each(|node| node.taints.push(taint.clone()));
        pass(&mut case, 3);
        let (plan, status) = (case.plan(), case.cluster.pools["workers"].status.clone().unwrap());
        let is_awaited = kept(&plan) == [Starting] && bought(&plan).is_empty() && status.refusals.is_empty();
        assert_eq!(is_awaited, passes, "{key}");
    }
}
